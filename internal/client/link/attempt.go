package link

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

// progressInterval is how often those who wait are told of a slow step.
const progressInterval = 500 * time.Millisecond

// attempt is one try at a session, and then that session's life.
type attempt struct {
	// done is closed once session or err is set.
	done    chan struct{}
	session *session
	err     error
	// step describes the slow step under way, if there has been one.
	step atomic.Pointer[string]
	// used says that a stream was opened since the session was last looked at for idleness.
	used atomic.Bool
}

func newAttempt() *attempt { return &attempt{done: make(chan struct{})} }

// run connects, and holds the session until it ends, ctx ends, or it has been unused for idle, if that is not zero.
func (a *attempt) run(ctx context.Context, d *dialer, idle time.Duration) {
	a.session, a.err = d.dial(ctx, func(step string) { a.step.Store(&step) })
	close(a.done)
	if a.err != nil {
		d.Log.Warn("cannot connect", "error", a.err)
		return
	}
	d.Log.Info("connected", "runner", a.session.hello.Build.String())
	defer func() {
		a.session.Close()
		d.Log.Info("disconnected", "why", a.session.Err(), "ssh", a.session.process.words())
	}()
	for look := time.Tick(idle); ; {
		select {
		case <-ctx.Done():
			return
		case <-a.session.Done():
			return
		case <-look:
			if !a.used.Swap(false) && a.session.Streams() == 0 {
				return
			}
		}
	}
}

func (a *attempt) finished() bool {
	select {
	case <-a.done:
		return true
	default:
		return false
	}
}

// over reports whether the attempt has failed or its session has ended.
func (a *attempt) over() bool { return a.finished() && (a.err != nil || a.session.Err() != nil) }

func (a *attempt) wait(ctx context.Context, progress func(string)) error {
	if a.finished() {
		return a.err
	}
	for tick := time.Tick(progressInterval); ; {
		select {
		case <-a.done:
			return a.err
		case <-ctx.Done():
			return fmt.Errorf("no answer yet: %w", ctx.Err())
		case <-tick:
			if step := a.step.Load(); step != nil && progress != nil {
				progress(*step)
			}
		}
	}
}
