// Package schedule decides which of a runner's jobs start when.
package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	// MaxWaiting bounds the jobs that wait.
	MaxWaiting = 64
	// overdueAfter is the wait after which a job goes ahead of every class.
	overdueAfter = 4 * time.Minute
	// passableFor is how long smaller jobs may start ahead of one that does not fit.
	passableFor = time.Minute
	// memoryRecheck is how often a shortage of memory is looked at again.
	memoryRecheck = time.Second
)

// Resources is what a job claims, or what a runner has.
type Resources struct {
	VCPUs  uint32
	Memory uint64
}

func (r Resources) plus(o Resources) Resources {
	return Resources{r.VCPUs + o.VCPUs, r.Memory + o.Memory}
}

func (r Resources) within(limit Resources) bool {
	return r.VCPUs <= limit.VCPUs && r.Memory <= limit.Memory
}

// Job is what the policy knows of a job.
type Job struct {
	ID string
	// Workspace is any string that is equal for jobs that must not run together.
	Workspace string
	Class     wire.Class
	Claim     Resources
	// Limit bounds the wait for capacity. Fills have none.
	Limit time.Duration
}

// Host is the machine as it is now.
type Host struct {
	Capacity Resources
	// MemoryShort is asked only when the answer matters.
	MemoryShort func() bool
}

// Admits refuses a claim that the host could never grant.
func (h Host) Admits(claim Resources) error {
	var detail string
	switch {
	case claim.VCPUs == 0 || claim.VCPUs > h.Capacity.VCPUs:
		detail = fmt.Sprintf("the job claims %d vCPUs; claim from 1 to %d", claim.VCPUs, h.Capacity.VCPUs)
	case claim.Memory > h.Capacity.Memory:
		detail = fmt.Sprintf("the job claims %s of memory; claim at most %s",
			config.Size(claim.Memory), config.Size(h.Capacity.Memory))
	default:
		return nil
	}
	return &contract.Refusal{Reason: contract.RunnerFull, Detail: detail}
}

// Cause names what a job waits for.
type Cause string

// The causes. The queue clock runs for all but the first.
const (
	OwnWorkspace Cause = "workspace"
	VCPUs        Cause = "permits"
	Memory       Cause = "memory"
	Turn         Cause = "turn"
)

// Verdict is what a step decided for a job.
type Verdict uint8

// The verdicts. An expired job has left the queue; one told to yield holds its workspace until it is removed.
const (
	Wait Verdict = iota
	Start
	Expire
	Yield
)

// Decision is the news for one job.
type Decision struct {
	ID      string
	Verdict Verdict
	// Cause and Text say what a job waits for, or waited for when it expired.
	Cause Cause
	Text  string
	// Waited is the reading of the job's queue clock.
	Waited time.Duration
}

type entry struct {
	Job
	arrived time.Time
	// turn orders a class: a workspace's jobs go to the back when one of them ends.
	turn     uint64
	running  bool
	yielding bool
	// blocked is when the job first did not fit; zero while it waits for its workspace.
	blocked time.Time
	waited  time.Duration
}

// Queue is the policy. It has no clock, lock or goroutine; the zero value is empty.
type Queue struct {
	entries  []*entry
	turns    uint64
	lastStep time.Time
}

// Waiting counts the jobs, fills aside, that have not started.
func (q *Queue) Waiting() int {
	n := 0
	for _, e := range q.entries {
		if !e.running && e.Class != wire.ClassFill {
			n++
		}
	}
	return n
}

// Claimed is what the running jobs, fills aside, hold.
func (q *Queue) Claimed() (sum Resources) {
	for _, e := range q.entries {
		if e.running && e.Class != wire.ClassFill {
			sum = sum.plus(e.Claim)
		}
	}
	return sum
}

// Add queues a job or, with running, takes over one that has started already.
func (q *Queue) Add(job Job, running bool, now time.Time) {
	q.turns++
	q.entries = append(q.entries, &entry{Job: job, arrived: now, turn: q.turns, running: running})
}

// Remove takes out a job that ended or gave up. An unknown ID is ignored.
func (q *Queue) Remove(id string) {
	i := slices.IndexFunc(q.entries, func(e *entry) bool { return e.ID == id })
	if i < 0 {
		return
	}
	gone := q.entries[i]
	q.entries = slices.Delete(q.entries, i, i+1)
	if !gone.running {
		return
	}
	q.turns++
	for _, e := range q.entries {
		if e.Workspace == gone.Workspace {
			e.turn = q.turns
		}
	}
}

// Step returns a decision for each waiting job, in queue order, and for each fill that must yield.
// Unless a job comes or goes, nothing changes before the returned time; zero means never.
func (q *Queue) Step(now time.Time, host Host) ([]Decision, time.Time) {
	s := step{now: now, host: host, busy: map[string]*entry{}}
	var waiting []*entry
	for _, e := range q.entries {
		if e.running {
			s.hold(e)
			continue
		}
		if !e.blocked.IsZero() {
			e.waited += now.Sub(q.lastStep)
		}
		waiting = append(waiting, e)
	}
	q.lastStep = now
	slices.SortFunc(waiting, s.compare)

	var decisions []Decision
	for _, e := range waiting {
		d := s.decide(e)
		if d.Verdict == Expire {
			q.Remove(e.ID)
		}
		decisions = append(decisions, d)
	}
	for _, e := range q.entries {
		if e.running && e.Class == wire.ClassFill && !e.yielding && s.crowded() {
			e.yielding = true
			decisions = append(decisions, Decision{ID: e.ID, Verdict: Yield})
		}
	}
	return decisions, s.next
}

// step is the state of one pass over the queue.
type step struct {
	now  time.Time
	host Host
	// busy has the job that holds each workspace, or is next in it.
	busy map[string]*entry
	// A fill's claim never keeps a real job waiting, so the two are counted apart.
	used, filling Resources
	// ahead counts the jobs so far that wait for capacity; closed says that one may be passed no more.
	ahead  int
	closed bool
	next   time.Time
}

func (s *step) hold(e *entry) {
	s.busy[e.Workspace] = e
	if e.Class == wire.ClassFill {
		s.filling = s.filling.plus(e.Claim)
	} else {
		s.used = s.used.plus(e.Claim)
	}
}

func (s *step) crowded() bool {
	return s.ahead > 0 || s.used.VCPUs > 0 && (!s.used.plus(s.filling).within(s.host.Capacity) || s.host.MemoryShort())
}

func (s *step) overdue(e *entry) bool {
	return e.Class != wire.ClassFill && s.now.Sub(e.arrived) >= overdueAfter
}

func (s *step) compare(a, b *entry) int {
	switch overdueA, overdueB := s.overdue(a), s.overdue(b); {
	case overdueA && overdueB:
		return a.arrived.Compare(b.arrived)
	case overdueA:
		return -1
	case overdueB:
		return 1
	}
	return cmp.Or(cmp.Compare(a.Class, b.Class), cmp.Compare(a.turn, b.turn), a.arrived.Compare(b.arrived))
}

func (s *step) wake(at time.Time) {
	if at.After(s.now) && (s.next.IsZero() || at.Before(s.next)) {
		s.next = at
	}
}

func (s *step) decide(e *entry) Decision {
	d := Decision{ID: e.ID, Waited: e.waited}
	d.Cause, d.Text = s.obstacle(e)
	switch {
	case d.Cause == "":
		d.Verdict, e.running = Start, true
		s.hold(e)
		return d
	case e.Class == wire.ClassFill:
		return d
	case d.Cause == OwnWorkspace:
		e.blocked = time.Time{}
	case e.waited >= e.Limit:
		d.Verdict = Expire
		return d
	default:
		if e.blocked.IsZero() {
			e.blocked = s.now
		}
		s.busy[e.Workspace] = e
		s.ahead++
		s.closed = s.closed || s.now.Sub(e.blocked) >= passableFor
		s.wake(s.now.Add(e.Limit - e.waited))
	}
	s.wake(e.arrived.Add(overdueAfter))
	return d
}

func (s *step) obstacle(e *entry) (Cause, string) {
	used, capacity := s.used, s.host.Capacity
	if e.Class == wire.ClassFill {
		used = used.plus(s.filling)
	}
	// A job alone always starts, even if the runner's capacity was lowered under its claim while it waited.
	shared := used.VCPUs > 0
	switch want, earlier := used.plus(e.Claim), s.busy[e.Workspace]; {
	case earlier != nil && earlier.Claim == Resources{}:
		return OwnWorkspace, "waiting for other work in this workspace"
	case earlier != nil:
		return OwnWorkspace, "waiting for an earlier job in this workspace: " + earlier.ID
	case e.Claim == Resources{}:
		// Work that claims nothing wants only the workspace.
	case shared && want.VCPUs > capacity.VCPUs:
		return VCPUs, fmt.Sprintf("waiting for %d vCPUs: %d of %d are claimed, %d jobs ahead",
			e.Claim.VCPUs, used.VCPUs, capacity.VCPUs, s.ahead)
	case shared && want.Memory > capacity.Memory:
		return Memory, fmt.Sprintf("waiting for %s of memory: %s of %s is claimed, %d jobs ahead",
			config.Size(e.Claim.Memory), config.Size(used.Memory), config.Size(capacity.Memory), s.ahead)
	case s.closed || e.Class == wire.ClassFill && s.ahead > 0:
		return Turn, fmt.Sprintf("waiting behind a larger job, %d jobs ahead", s.ahead)
	case shared && s.host.MemoryShort():
		s.wake(s.now.Add(memoryRecheck))
		return Memory, "waiting for memory: the runner is short of it"
	}
	return "", ""
}
