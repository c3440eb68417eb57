package client

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/client/state"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// follower gives one caller a job's events, each once and in order, over any number of connections.
type follower struct {
	whereabouts
	c      *Client
	to     Listener
	feeder *feeder // nil without input

	// wantAccepted says that the caller is still owed Accepted. While it does, stored waits for the job's record
	// to be written, and accepted is told of the runner's acceptance.
	wantAccepted     bool
	stored, accepted func()
	detach           bool
	// unrecorded marks a prepare, which neither side stores and so cannot be resumed.
	unrecorded bool
	// abandoned is why the client itself broke off the upload.
	abandoned *contract.Refusal

	next    uint64 // the sequence number that the caller needs next
	contact bool   // whether the runner has spoken on the latest connection, and to some purpose
	// failed says that the runner has answered with a Failure since the last output.
	failed bool
	result Result

	emitting sync.Mutex
	detached error
}

func (c *Client) newFollower(jobID string, fromSeq uint64, to Listener) *follower {
	return &follower{whereabouts: whereabouts{jobID: jobID}, c: c, to: to, feeder: newFeeder(to), next: fromSeq}
}

// Attach replays a job's records from a sequence number on, and follows it to its Result. It never starts anything.
func (c *Client) Attach(ctx context.Context, ticket Ticket, fromSeq uint64, to Listener) (err error) {
	f := c.newFollower(ticket.JobID, fromSeq, to)
	defer c.state.Hold(ticket.JobID)()
	if job, _ := c.state.Job(ticket.JobID); job.LocalTerminal != nil {
		return f.deliver(Result{Finished: wire.Finished{Terminal: *job.LocalTerminal}})
	}
	if f.whereabouts, err = c.find(ticket); err != nil {
		return err
	}
	c.remember(ticket, (*state.Job).Retain)
	err = f.attach(ctx)
	// A person who asks is told at once of a fault that waiting will not mend.
	if permanent(err) && to.Patience > 0 && ticket.Ledger == "" {
		return errors.New(err.Error())
	}
	return f.follow(ctx, err)
}

// follow takes over from a connection that ended with broken, and attaches again until the job's end is delivered.
func (f *follower) follow(ctx context.Context, broken error) error {
	var pause backoff
	var lost time.Time
	for broken != nil {
		switch detached := f.gone(); {
		case detached != nil:
			return detached
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case f.unrecorded:
			f.result.Terminal = contract.AsRefusal(broken, contract.TransferInterrupted).Terminal(f.jobID)
			return f.deliver(f.result)
		case lost.IsZero() || f.contact && time.Since(lost) > time.Second:
			lost, pause = time.Now(), backoff{100 * time.Millisecond, 30 * time.Second}
			if f.to.Patience > 0 {
				pause.limit = 2 * time.Second
			}
		case f.to.Patience > 0 && time.Since(lost) >= f.to.Patience:
			// Not wrapped: a refusal of the link is no refusal of the job.
			return fmt.Errorf("no contact with the runner for %v: %s", f.to.Patience, broken.Error())
		default:
			if err := pause.wait(ctx); err != nil {
				return err
			}
		}
		f.c.opts.Log.Info("attaching again", "job", f.jobID, "after", broken)
		if f.abandoned == nil {
			f.notify(wire.Notice{Phase: wire.PhaseConnect, Text: "lost the runner; reconnecting"})
		}
		broken = f.attach(ctx)
	}
	return nil
}

// attach makes one attempt to resume the job's stream.
func (f *follower) attach(ctx context.Context) error {
	f.contact = false
	if job, _ := f.c.state.Job(f.jobID); job.PendingCancel {
		if err := f.c.sendCancel(ctx, f.whereabouts); err != nil {
			return err
		}
	}
	s, err := f.open(ctx, func(string) {})
	if err != nil {
		return err
	}
	if err := s.Send(wire.Attach{JobID: f.jobID, FromSeq: f.next, Origin: f.origin(), Input: f.feeder != nil}); err != nil {
		s.close()
		return err
	}
	return f.relay(ctx, s, nil)
}

// relay passes on what s carries, beginning with first if that has been read already, and closes s.
// It returns nil once the caller has all that it asked for.
func (f *follower) relay(ctx context.Context, s *stream, first *wire.Frame) error {
	ctx, stop := context.WithCancel(ctx)
	var pumping sync.WaitGroup
	defer pumping.Wait()
	defer s.close()
	defer stop()
	f.result.RunnerOS, f.result.RunnerArch = s.hello.OS, s.hello.Arch

	for idle := f.feeder != nil; ; first = nil {
		if first == nil {
			frame, err := s.Read()
			if err != nil {
				return err
			}
			first = &frame
		}
		if over, err := f.handle(*first); over || err != nil {
			return err
		}
		f.contact = true
		if idle {
			idle = false
			pumping.Go(func() { f.feeder.pump(ctx, s.Conn) })
		}
	}
}

func (f *follower) handle(frame wire.Frame) (over bool, err error) {
	switch frame.Kind {
	case wire.KindOutput:
		chunk, err := frame.Output()
		if err != nil || chunk.Seq < f.next {
			return false, err
		}
		f.next, f.failed = chunk.Seq+1, false
		return false, f.emit(Event{Output: &chunk})
	case wire.KindAccepted:
		var accepted wire.Accepted
		if err := frame.Decode(&accepted); err != nil || !f.wantAccepted {
			return false, err
		}
		return f.detach, f.accept(accepted)
	case wire.KindStarted:
		var started wire.Started
		if err := frame.Decode(&started); err != nil || f.next > 0 {
			return false, err
		}
		f.next = 1
		return false, f.emit(Event{Started: (*contract.Started)(&started)})
	case wire.KindNotice:
		var notice wire.Notice
		if err := frame.Decode(&notice); err != nil {
			return false, err
		}
		return false, f.emit(Event{Notice: &notice})
	case wire.KindInput:
		var ack wire.Input
		if err := frame.Decode(&ack); err != nil || f.feeder == nil {
			return false, err
		}
		f.feeder.acknowledge(ack.Offset)
		return false, nil
	case wire.KindFailure:
		// A runner that fails at the same place each time must use up the caller's patience, as a silent one does.
		f.contact, f.failed = f.contact && !f.failed, true
		fallthrough
	default:
		if err := frame.Decode(&f.result.Finished); err != nil {
			return false, err
		}
		return true, f.finish()
	}
}

func (f *follower) accept(accepted wire.Accepted) error {
	f.wantAccepted = false
	f.stored()
	f.accepted()
	return f.emit(Event{Accepted: &contract.Accepted{
		JobID: f.jobID, QueuePosition: accepted.QueuePosition, EnvNotForwarded: []string{},
		Network: accepted.Network, Platform: accepted.Platform,
	}})
}

func (f *follower) finish() error {
	terminal := &f.result.Terminal
	if f.wantAccepted {
		f.stored()
		if f.abandoned != nil && terminal.Outcome.Reason == contract.TransferInterrupted {
			// The runner has the proof, and the client the cause.
			*terminal = f.abandoned.Terminal(f.jobID)
		}
		if terminal.Outcome.Type == contract.RefusedBeforeStart {
			f.record(func(job *state.Job) { job.LocalTerminal = new(*terminal) })
		}
	}
	f.note((*state.Job).Observe)
	return f.deliver(f.result)
}

func (f *follower) deliver(result Result) error {
	if err := f.emit(Event{Result: &result}); err != nil {
		return err
	}
	f.note((*state.Job).Deliver)
	return nil
}

// emit passes an event on, unless the caller has gone.
func (f *follower) emit(event Event) error {
	f.emitting.Lock()
	defer f.emitting.Unlock()
	if f.detached == nil {
		f.detached = f.to.Emit(event)
	}
	return f.detached
}

// gone returns the error with which the caller left, if it has.
func (f *follower) gone() error {
	f.emitting.Lock()
	defer f.emitting.Unlock()
	return f.detached
}

// notify is emit for a notice. That the caller has gone comes out at the next event.
func (f *follower) notify(notice wire.Notice) {
	if f.to.Emit != nil {
		_ = f.emit(Event{Notice: &notice})
	}
}

// note changes the job's record in a way that a crash may lose.
func (f *follower) note(change func(*state.Job)) {
	if !f.unrecorded {
		f.c.state.Touch(f.jobID, change)
	}
}

// record changes the job's record, and reports whether that is durable. If the disk refuses, the job's outcome is no
// less true, so the change waits in memory for the next write.
func (f *follower) record(change func(*state.Job)) bool {
	if f.unrecorded {
		return false
	}
	err := f.c.state.Update(f.jobID, change)
	if err != nil {
		f.c.opts.Log.Error("cannot store a job", "job", f.jobID, "error", err)
		f.note(change)
		f.notify(wire.Notice{Text: "the job is not on record here, so a restart of motor may lose track of it: " + err.Error()})
	}
	return err == nil
}
