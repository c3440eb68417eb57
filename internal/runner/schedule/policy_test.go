package schedule

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// box is a queue on a fake clock.
type box struct {
	t     *testing.T
	queue Queue
	now   time.Time
	has   Resources
	short bool
	next  time.Time
}

func newBox(t *testing.T, vcpus uint32) *box {
	return &box{t: t, now: time.Unix(1e9, 0), has: Resources{vcpus, 8 << 30}}
}

func job(id, workspace string, class wire.Class, vcpus uint32) Job {
	return Job{ID: id, Workspace: workspace, Class: class, Claim: Resources{VCPUs: vcpus}, Limit: time.Hour}
}

func (b *box) add(jobs ...Job) *box {
	for _, j := range jobs {
		b.now = b.now.Add(time.Nanosecond)
		b.queue.Add(j, false, b.now)
	}
	return b
}

func (b *box) end(id string) *box { b.queue.Remove(id); return b }

func (b *box) after(d time.Duration) *box { b.now = b.now.Add(d); return b }

func (b *box) step() (decisions []Decision) {
	decisions, b.next = b.queue.Step(b.now, Host{b.has, func() bool { return b.short }})
	return decisions
}

// expect steps, and checks that exactly these jobs get the verdict.
func (b *box) expect(verdict Verdict, want ...string) []Decision {
	b.t.Helper()
	var got []string
	decisions := b.step()
	for _, d := range decisions {
		if d.Verdict == verdict {
			got = append(got, d.ID)
		}
	}
	if !slices.Equal(got, want) {
		b.t.Fatalf("verdict %d for %v, want %v; all: %+v", verdict, got, want, decisions)
	}
	return decisions
}

func TestClassesGoInOrderUntilAJobIsOverdue(t *testing.T) {
	b := newBox(t, 1)
	b.add(job("first", "a", wire.ClassAgent, 1)).expect(Start, "first")
	b.add(job("fill", "f", wire.ClassFill, 1), job("agent", "b", wire.ClassAgent, 1), job("person", "c", wire.ClassDirect, 1)).expect(Start)
	b.end("first").expect(Start, "person")
	b.after(overdueAfter).add(job("person2", "d", wire.ClassDirect, 1)).end("person").expect(Start, "agent")
	b.end("agent").expect(Start, "person2")
	b.end("person2").expect(Start, "fill")
}

func TestWorkspacesTakeTurns(t *testing.T) {
	b := newBox(t, 1)
	for _, id := range []string{"a1", "a2", "a3", "b1", "b2", "c1"} {
		b.add(job(id, id[:1], wire.ClassAgent, 1))
	}
	for _, id := range []string{"a1", "b1", "c1", "a2", "b2", "a3"} {
		b.expect(Start, id)
		b.end(id)
	}
}

func TestSmallJobsPassALargeOneForAMinute(t *testing.T) {
	b := newBox(t, 4)
	b.add(job("long", "a", wire.ClassAgent, 1)).expect(Start, "long")
	b.add(job("large", "b", wire.ClassAgent, 4)).expect(Start)
	b.after(passableFor-time.Second).add(job("small", "c", wire.ClassAgent, 1)).expect(Start, "small")
	if d := b.after(time.Second).end("small").add(job("late", "d", wire.ClassAgent, 1)).expect(Start); d[1].Cause != Turn {
		t.Fatalf("the late job waits for %q", d[1].Cause)
	}
	b.end("long").expect(Start, "large")
	b.end("large").expect(Start, "late")
}

func TestQueueClockRunsOnlyForCapacity(t *testing.T) {
	b := newBox(t, 1)
	second := job("second", "a", wire.ClassAgent, 1)
	second.Limit = 10 * time.Second
	b.add(job("first", "a", wire.ClassAgent, 1), second, job("other", "b", wire.ClassDirect, 1)).expect(Start, "other")
	b.after(time.Minute).end("other").add(job("third", "c", wire.ClassAgent, 1)).expect(Start, "first")
	b.after(time.Minute).end("first").expect(Start, "third")
	if want := b.now.Add(second.Limit); !b.next.Equal(want) {
		t.Fatalf("next step at %v, want %v", b.next, want)
	}
	b.after(9 * time.Second).expect(Expire)
	if d := b.after(time.Second).expect(Expire, "second")[0]; d.Waited != second.Limit || d.Cause != VCPUs {
		t.Fatalf("expired as %+v", d)
	}
	if b.expect(Wait); !b.next.IsZero() {
		t.Fatalf("an empty queue wants a step at %v", b.next)
	}
}

func TestZeroLimitDoesNotWait(t *testing.T) {
	b := newBox(t, 1)
	hasty := func(id string) Job { return Job{ID: id, Workspace: id, Claim: Resources{VCPUs: 1}} }
	b.add(hasty("a")).expect(Start, "a")
	b.add(hasty("b")).expect(Expire, "b")
}

func TestMemoryClaimsAndShortage(t *testing.T) {
	b := newBox(t, 4)
	big := func(id string) Job {
		j := job(id, id, wire.ClassAgent, 1)
		j.Claim.Memory = 5 << 30
		return j
	}
	b.short = true
	b.add(big("a"), big("b"), job("c", "c", wire.ClassAgent, 1)).expect(Start, "a")
	if !b.next.Equal(b.now.Add(memoryRecheck)) {
		t.Fatalf("the shortage is looked at again at %v", b.next)
	}
	b.short = false
	b.expect(Start, "c")
	b.end("a").expect(Start, "b")
}

func TestAFillYieldsAndKeepsNobodyWaiting(t *testing.T) {
	b := newBox(t, 2)
	b.add(job("fill", "f", wire.ClassFill, 1)).expect(Start, "fill")
	b.add(job("a", "a", wire.ClassAgent, 1)).expect(Yield)
	if d := b.add(job("b", "b", wire.ClassAgent, 1)).expect(Yield, "fill"); d[0].Verdict != Start {
		t.Fatalf("the real job got %+v", d[0])
	}
	b.expect(Yield)
}

func TestImpossibleClaims(t *testing.T) {
	host := Host{Capacity: Resources{4, 1 << 30}}
	for claim, ok := range map[Resources]bool{{0, 0}: false, {5, 0}: false, {1, 1<<30 + 1}: false, {4, 1 << 30}: true} {
		if err := host.Admits(claim); (err == nil) != ok {
			t.Errorf("claim %+v: %v", claim, err)
		}
	}
}

// Whatever keeps arriving, claims and workspaces are respected and every job starts within a bounded time.
func TestNoClaimIsExceededAndNoJobStarves(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		const longest, backlog = 30 * time.Second, 8
		b := newBox(t, 4)
		jobs, arrived, ends := map[string]Job{}, map[string]time.Time{}, map[string]time.Time{}
		for i := range 300 {
			if len(arrived) < backlog {
				j := job(fmt.Sprint(i), rapid.SampledFrom([]string{"a", "b", "c", "d", "e"}).Draw(rt, "workspace"),
					wire.Class(rapid.IntRange(0, 1).Draw(rt, "class")), rapid.Uint32Range(1, 4).Draw(rt, "vcpus"))
				jobs[j.ID], arrived[j.ID] = j, b.add(j).now
			}
			for _, d := range b.step() {
				if d.Verdict == Start {
					delete(arrived, d.ID)
					ends[d.ID] = b.now.Add(time.Duration(rapid.IntRange(1, 25).Draw(rt, "seconds")) * time.Second)
				}
			}
			b.after(5 * time.Second)
			claimed, inUse := uint32(0), map[string]bool{}
			for id, end := range ends {
				if claimed += jobs[id].Claim.VCPUs; claimed > 4 || inUse[jobs[id].Workspace] {
					rt.Fatalf("running together: %v of %v", ends, jobs)
				}
				inUse[jobs[id].Workspace] = true
				if !end.After(b.now) {
					b.end(id)
					delete(ends, id)
				}
			}
			for id, since := range arrived {
				if b.now.Sub(since) > overdueAfter+backlog*(passableFor+2*longest) {
					rt.Fatalf("job %s starves", id)
				}
			}
		}
	})
}

func TestSchedulerBoundsTheQueueAndExpiresOnItsTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(func() Host { return Host{Resources{VCPUs: 1}, func() bool { return false }} })
		var tickets []*Ticket
		for i := range MaxWaiting + 1 {
			ticket, err := s.Enqueue(job(fmt.Sprint(i), fmt.Sprint(i), wire.ClassAgent, 1))
			if err != nil || ticket.Position != max(i-1, 0) {
				t.Fatalf("job %d: %+v, %v", i, ticket, err)
			}
			tickets = append(tickets, ticket)
		}
		if _, err := s.Enqueue(job("over", "over", wire.ClassDirect, 1)); err == nil || contract.AsRefusal(err, "").Reason != contract.RunnerFull {
			t.Fatalf("one job too many: %v", err)
		}
		tickets[0].Release()
		if err := tickets[1].Wait(context.Background(), nil); err != nil {
			t.Fatal(err)
		}
		var told []string
		start := time.Now()
		err := tickets[2].Wait(context.Background(), func(text string) { told = append(told, text) })
		if contract.AsRefusal(err, "").Reason != contract.QueueWaitExceeded || time.Since(start) != time.Hour || len(told) != 1 {
			t.Fatalf("after %v, told %q: %v", time.Since(start), told, err)
		}
	})
}
