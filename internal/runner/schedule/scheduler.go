package schedule

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Scheduler runs a Queue on the real clock. It is safe for concurrent use, and sets no timer while nothing waits.
type Scheduler struct {
	host func() Host

	mu      sync.Mutex
	queue   Queue
	tickets map[string]*Ticket
	timer   *time.Timer
}

// New makes a scheduler that asks for the host's state at each step.
func New(host func() Host) *Scheduler {
	return &Scheduler{host: host, tickets: map[string]*Ticket{}}
}

// Ticket is a job's place, in the queue and then among the running jobs, until Release.
type Ticket struct {
	// Position is how many jobs were waiting when this one came.
	Position int

	s       *Scheduler
	id      string
	changed chan struct{}
	yield   chan struct{}
	// Guarded by s.mu.
	latest  Decision
	decided time.Time
	rank    int
}

// Enqueue queues a job, or refuses it if it would have to wait in a full queue.
func (s *Scheduler) Enqueue(job Job) (*Ticket, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.add(job, false)
	if t.latest.Verdict == Wait && t.Position >= MaxWaiting && job.Class != wire.ClassFill && job.Claim != (Resources{}) {
		s.remove(job.ID)
		return nil, &contract.Refusal{
			Reason: contract.RunnerFull,
			Detail: fmt.Sprintf("%d jobs are waiting already; try again when some have run", t.Position),
		}
	}
	return t, nil
}

// Adopt takes over a job that is running already.
func (s *Scheduler) Adopt(job Job) *Ticket {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.add(job, true)
	t.latest.Verdict = Start
	return t
}

// Claimed is what the running jobs, fills aside, hold.
func (s *Scheduler) Claimed() Resources {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queue.Claimed()
}

func (s *Scheduler) add(job Job, running bool) *Ticket {
	t := &Ticket{Position: s.queue.Waiting(), s: s, id: job.ID, changed: make(chan struct{}, 1), yield: make(chan struct{})}
	s.tickets[job.ID] = t
	s.queue.Add(job, running, time.Now())
	s.step()
	return t
}

func (s *Scheduler) remove(id string) {
	delete(s.tickets, id)
	s.queue.Remove(id)
	s.step()
}

func (s *Scheduler) step() {
	now := time.Now()
	decisions, next := s.queue.Step(now, s.host())
	for rank, d := range decisions {
		t := s.tickets[d.ID]
		if d.Verdict == Yield {
			close(t.yield)
			continue
		}
		news := d.Verdict != Wait || d.Text != t.latest.Text
		t.latest, t.decided, t.rank = d, now, rank
		if news {
			select {
			case t.changed <- struct{}{}:
			default:
			}
		}
	}
	if s.timer != nil {
		s.timer.Stop()
	}
	if !next.IsZero() {
		s.timer = time.AfterFunc(next.Sub(now), func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.step()
		})
	}
}

// State returns the latest decision for the job, with its queue clock as it reads now, and its rank among those that wait.
func (t *Ticket) State() (Decision, int) {
	t.s.mu.Lock()
	defer t.s.mu.Unlock()
	d := t.latest
	if d.Verdict == Wait && d.Cause != OwnWorkspace {
		d.Waited += time.Since(t.decided)
	}
	return d, t.rank
}

// Wait returns nil when the job may start, a refusal when its queue clock runs out, or the cause of ctx's end.
// It calls waiting whenever what the job waits for changes.
func (t *Ticket) Wait(ctx context.Context, waiting func(text string)) error {
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-t.changed:
		}
		switch d, _ := t.State(); d.Verdict {
		case Start:
			// A runner that leaves gives up the tickets of jobs that run on, so their workspaces only seem free.
			return context.Cause(ctx)
		case Expire:
			return &contract.Refusal{Reason: contract.QueueWaitExceeded, Detail: fmt.Sprintf("waiting_on=%s; %s", d.Cause, d.Text)}
		default:
			waiting(d.Text)
		}
	}
}

// Yield is closed when a running fill must make way.
func (t *Ticket) Yield() <-chan struct{} { return t.yield }

// Release gives up the job's place, claim and workspace.
func (t *Ticket) Release() {
	t.s.mu.Lock()
	defer t.s.mu.Unlock()
	t.s.remove(t.id)
}
