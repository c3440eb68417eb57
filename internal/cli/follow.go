package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door"
	"github.com/cortexkit/ck-motor/internal/door/service"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// A follower sees one job through: it prints the job's events, and turns signals into a cancel or a detach.
type follower struct {
	*session
	detach bool
	began  time.Time

	// named closes once job is set, started once the command runs.
	named, started chan struct{}
	job            door.Job
	terminalOut    bool
	widening       sync.Once
	last           heardSignal

	// next is the sequence number after the last that was printed. Only the current stream uses it.
	next     uint64
	accepted atomic.Bool
	result   atomic.Pointer[client.Result]

	// returned is what became of the files that the job was asked to return.
	returned *service.Fetched

	// mu guards keyboard, since the stream may be abandoned while it runs.
	mu       sync.Mutex
	keyboard *keyboard
}

// A stream is a door's Run or Attach.
type stream func(context.Context, client.Listener) error

// newFollower takes the job if it is known already.
func (s *session) newFollower(job door.Job) *follower {
	f := &follower{session: s, began: time.Now(), named: make(chan struct{}), started: make(chan struct{}), job: job}
	f.terminalOut = s.console.terminal && isTerminal(s.stdout)
	if job.JobID != "" {
		close(f.named)
	}
	return f
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// jobID is empty until the job has been named.
func (f *follower) jobID() string {
	if !closed(f.named) {
		return ""
	}
	return f.job.JobID
}

func nothingRan() ending { return endf(exitCancelled, "interrupted before submission; nothing ran") }

func (f *follower) run(ctx context.Context, req client.Request) ending {
	f.console.showProgress(wire.Notice{Phase: wire.PhaseConnect, Text: "starting"})
	err := f.follow(ctx, func(ctx context.Context, to client.Listener) error { return f.door.Run(ctx, req, to) })
	if errors.Is(err, errWithdrawn) && f.jobID() != "" {
		// The interrupt came too late to hold the job back, so it is cancelled like any other.
		f.detach = false
		err = f.follow(ctx, f.attach)
	}
	if _, proven := errors.AsType[*contract.Refusal](err); proven && errors.Is(err, errWithdrawn) {
		return nothingRan()
	} else if proven {
		return refused(err)
	}
	return f.conclude(ctx, err)
}

func (f *follower) attach(ctx context.Context, to client.Listener) error {
	return f.door.Attach(ctx, f.job, f.next, to)
}

// conclude gives the ending of a stream that returned err, once the job's files are back.
func (f *follower) conclude(ctx context.Context, err error) ending {
	if end, ok := errors.AsType[ending](err); ok {
		return end
	}
	switch {
	case err != nil:
		return unknown(fmt.Sprintf("outcome unknown: %v", err), f.jobID())
	case f.result.Load() != nil:
		f.collect(ctx, f.result.Load())
		return endingOf(f.result.Load().Terminal)
	case f.detach && f.accepted.Load():
		if _, err := fmt.Fprintln(f.stdout, f.job.JobID); err != nil {
			return unknown(fmt.Sprintf("could not print the job ID: %v", err), f.jobID())
		}
		return ending{}
	}
	return unknown("outcome unknown: the stream ended without an outcome", f.jobID())
}

// errWithdrawn marks the error of a run that an interrupt took back before its job was named.
var errWithdrawn = errors.New("withdrawn")

// follow waits for a stream. If it returns an ending, the stream may still be blocked on stdout,
// and is left to the end of the process.
func (f *follower) follow(ctx context.Context, open stream) error {
	var helpers sync.WaitGroup
	defer helpers.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer f.console.clearProgress()

	listener := client.Listener{Emit: f.emit, Patience: door.Patience, Input: f.openInput(ctx)}
	defer f.closeInput()
	for _, port := range f.ports {
		helpers.Go(func() { f.forward(ctx, port) })
	}
	streamCtx, withdraw := context.WithCancel(ctx)
	defer withdraw()
	done := make(chan error, 1)
	go func() { done <- open(streamCtx, listener) }()
	f.catchSignals()

	// cancelWhen is nil, and so never ready, until a cancel is wanted.
	var cancelWhen <-chan struct{}
	if f.interrupted {
		cancelWhen = f.named
	}
	// Most jobs are short, so stdout is watched only once one has proved slow.
	settled := time.After(slow)
	var readerGone <-chan struct{}
	var graceOver <-chan time.Time
	for {
		select {
		case err := <-done:
			if err != nil && streamCtx.Err() != nil {
				return errors.Join(errWithdrawn, err)
			}
			if err == nil && f.interrupted && f.result.Load() == nil {
				return errWithdrawn
			}
			return err
		case <-settled:
			if !f.detach {
				readerGone = whenReaderLeaves(ctx, &helpers, f.stdout)
			}
		case <-readerGone:
			// A reader such as `grep -q` may leave at the job's last line, and the status is worth a moment.
			readerGone, graceOver = nil, time.After(slow/2)
		case <-graceOver:
			return f.leave(detached("stdout was closed", f), done, withdraw)
		case <-cancelWhen:
			cancelWhen = nil
			helpers.Go(func() { f.cancel(ctx) })
		case sig := <-f.signals:
			if f.last.echoedBy(sig, time.Now()) {
				continue
			}
			if end := f.answer(sig); end != nil {
				return f.leave(end, done, withdraw)
			}
			if sig != syscall.SIGPIPE && f.jobID() == "" && !f.route.daemon {
				withdraw()
			} else if sig != syscall.SIGPIPE {
				cancelWhen = f.named
			}
		}
	}
}

// heardSignal is a signal with the time that it came.
type heardSignal struct {
	signal os.Signal
	at     time.Time
}

// echoedBy reports whether sig is the last one over again, and else makes it the last. timeout(1) signals both its child
// and its group, and that is no second interrupt.
func (h *heardSignal) echoedBy(sig os.Signal, now time.Time) bool {
	const echo = 50 * time.Millisecond
	if sig == h.signal && now.Sub(h.at) < echo {
		return true
	}
	*h = heardSignal{sig, now}
	return false
}

// answer notes a signal. If the signal means leaving, it returns how to word that.
func (f *follower) answer(sig os.Signal) func() ending {
	if sig == syscall.SIGPIPE {
		return nil
	}
	f.console.set(func() { f.console.impatient = true })
	again := f.interrupted
	f.interrupted = true
	switch {
	case sig == syscall.SIGHUP:
		return detached("hung up", f)
	case sig == syscall.SIGQUIT:
		return detached("quit", f)
	case again:
		return func() ending { return unknown("stopped waiting; a cancel was requested", f.jobID()) }
	}
	if f.jobID() != "" || f.route.daemon {
		f.console.tell("cancelling; waiting for the job to stop (interrupt again to stop waiting)")
	}
	return nil
}

func detached(why string, f *follower) func() ending {
	return func() ending { return unknown(why+"; detached", f.jobID()) }
}

// leave gives up the stream. A job that has no name yet gets a moment to be held back or named.
func (f *follower) leave(end func() ending, done <-chan error, withdraw func()) error {
	if f.jobID() == "" {
		withdraw()
		select {
		case err := <-done:
			if _, proven := errors.AsType[*contract.Refusal](err); proven {
				return nothingRan()
			}
		case <-time.After(time.Second):
		}
	}
	return end()
}

// cancel outlasts its ctx for a moment, so that a hasty second interrupt does not lose the first.
func (f *follower) cancel(ctx context.Context) {
	sending, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, stop) })()
	if err := f.door.Cancel(sending, f.job); err != nil && sending.Err() == nil {
		f.console.warn(fmt.Sprintf("cancel request for job_id=%s failed: %v", f.job.JobID, err))
	}
}
