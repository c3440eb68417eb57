package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/cortexkit/ck-motor/internal/door"
	"github.com/cortexkit/ck-motor/internal/door/module/direct"
)

var errInterrupted = errors.New("interrupted")

// A session holds what the jobs of one command line share: the door, the signals, and the local ends of their streams.
type session struct {
	*app
	route   route
	door    door.Door // nil until connect
	signals chan os.Signal
	// catchSignals starts two threads, so a run calls it while its request is on the way, but before it prints anything.
	catchSignals func()
	// interrupted says that the user has asked to stop.
	interrupted bool

	resultFile string
	secretFile *os.File
	input      inputMode
	ports      []forwardedPort
}

func (a *app) newSession(r route) *session {
	s := &session{app: a, route: r, signals: make(chan os.Signal, 4)}
	s.catchSignals = sync.OnceFunc(func() { notifyEnding(s.signals) })
	return s
}

func notifyEnding(to chan<- os.Signal) {
	// Hearing of SIGPIPE turns it into an error from the write. nohup's wish is respected.
	wanted := []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGPIPE}
	if !signal.Ignored(syscall.SIGHUP) {
		wanted = append(wanted, syscall.SIGHUP)
	}
	signal.Notify(to, wanted...)
}

// close leaves the signals caught, since the verb's last line is still to be written.
func (s *session) close() {
	if s.door != nil {
		_ = s.door.Close()
	}
	if s.secretFile != nil {
		_ = s.secretFile.Close()
	}
	for _, port := range s.ports {
		_ = port.listener.Close()
	}
}

// connect opens the door, once. Only the daemon's can take long.
func (s *session) connect(ctx context.Context, dir string) error {
	if s.door != nil {
		return nil
	}
	if !s.route.daemon {
		s.door = serviceDoor()
		return nil
	}
	return s.untilInterrupted(ctx, func(ctx context.Context) error {
		opened, err := direct.Dial(ctx, dir)
		if err == nil {
			s.door = opened
		}
		return err
	})
}

// interruptibly calls work, whose ctx ends at a signal. It then gives errInterrupted, once work has returned.
func (s *session) interruptibly(ctx context.Context, work func(context.Context) error) error {
	s.catchSignals()
	return s.untilInterrupted(ctx, work)
}

// untilInterrupted is interruptibly for work that leaves no trace, and so need not wait for the signals to be caught.
func (s *session) untilInterrupted(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- work(ctx) }()
	s.catchSignals()
	for {
		select {
		case err := <-done:
			return err
		case sig := <-s.signals:
			if sig != syscall.SIGPIPE {
				cancel()
				<-done
				s.interrupted = true
				return errInterrupted
			}
		}
	}
}
