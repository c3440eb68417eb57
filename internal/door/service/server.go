package service

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/build"
	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/resident"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// IdleLimit is how long a service stays after its last call.
const IdleLimit = 30 * time.Minute

// Options configure Serve. All are required.
type Options struct {
	Place      resident.Place
	ConfigPath string
	Build      build.Info
	Idle       time.Duration
}

type server struct {
	Options
	config *config.Reloader[config.Client]
	client *client.Client
	log    *slog.Logger
	// leave stops the service, for the reason given.
	leave    context.CancelCauseFunc
	watchers watchers
	commands commands

	mu      sync.Mutex
	sockets map[net.Conn]struct{}
	// busy counts the calls that a newer build must not interrupt.
	busy     int
	leaving  bool
	idle     *time.Timer
	stoppers []net.Conn
	env      []string
}

// Serve is the service. It returns nil when it is stopped, replaced or idle, when ctx ends,
// and at once if the place already has a service.
func Serve(ctx context.Context, opts Options) (err error) {
	claim, err := opts.Place.Claim(ctx)
	if errors.Is(err, resident.ErrRunning) {
		return nil
	}
	if err != nil {
		return err
	}
	log, logFile := opts.Place.Log()
	s := &server{Options: opts, config: config.FollowClient(opts.ConfigPath), log: log, sockets: map[net.Conn]struct{}{}}
	defer func() {
		err = errors.Join(err, logFile.Close(), claim.Close())
		for _, stopper := range s.stoppers {
			_ = stopper.Close()
		}
	}()
	if s.client, err = s.openClient(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.client.Close()) }()
	listener, err := claim.Listen()
	if err != nil {
		return err
	}
	log.Info("started", "build", opts.Build.String(), "pid", os.Getpid(), "config", opts.ConfigPath)
	s.serve(ctx, listener)
	return nil
}

func (s *server) serve(ctx context.Context, listener net.Listener) {
	calls, endCalls := context.WithCancel(context.WithoutCancel(ctx))
	ctx, s.leave = context.WithCancelCause(ctx)
	s.mu.Lock()
	s.idle = time.AfterFunc(s.Idle, s.leaveIfIdle)
	s.mu.Unlock()
	defer s.idle.Stop()

	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			socket, err := listener.Accept()
			if err != nil {
				s.pauseAfter(ctx, err)
			} else if s.admit(socket) {
				running.Go(func() { s.answer(calls, socket) })
			}
		}
	})
	<-ctx.Done()
	s.log.Info("leaving", "reason", context.Cause(ctx))
	_ = listener.Close()
	// Sockets close before calls end, so that a caller sees a lost service and attaches
	// to the next, rather than an error that our leaving caused.
	s.mu.Lock()
	s.leaving = true
	for socket := range s.sockets {
		_ = socket.Close()
	}
	s.mu.Unlock()
	endCalls()
	running.Wait()
}

// pauseAfter waits out a failed accept, such as one for want of descriptors.
func (s *server) pauseAfter(ctx context.Context, err error) {
	if sleep(ctx, 100*time.Millisecond) {
		s.log.Warn("accept failed", "error", err)
	}
}

func (s *server) admit(socket net.Conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.leaving {
		_ = socket.Close()
		return false
	}
	s.sockets[socket] = struct{}{}
	return true
}

func (s *server) release(socket net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ours := s.sockets[socket]; ours && !s.leaving {
		delete(s.sockets, socket)
		_ = socket.Close()
		s.idle.Reset(s.Idle)
	}
}

func (s *server) leaveIfIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client.Cancelling() {
		s.idle.Reset(s.Idle)
	} else if len(s.sockets) == 0 {
		s.leaving = true
		s.leave(errors.New("idle"))
	}
}

// answer serves one connection.
func (s *server) answer(ctx context.Context, socket net.Conn) {
	defer s.release(socket)
	conn := wire.NewConn(socket, false)
	caller, err := wire.Expect[hello](conn)
	if err != nil {
		return
	}
	request, err := conn.Read()
	if err != nil {
		return
	}
	if request.Kind == kindStop {
		s.stop(socket)
		return
	}
	// A watch sits here for hours, and takes up with the next service by itself.
	weight := 1
	if request.Kind == kindWatch {
		weight = 0
	}
	if !s.enter(caller, weight) {
		return
	}
	defer s.exit(weight)
	if caller.Protocol != protocol {
		err = fmt.Errorf("the running service is build %s, which cannot serve build %s; end it with `ck-motor service stop` (jobs go on)",
			s.Build, caller.Build)
	} else {
		err = s.dispatch(git.WithEnvironment(ctx, caller.Env), conn, request)
	}
	if err != nil {
		_ = conn.Send(failure(err))
	}
}

// stop keeps the caller's socket open until the service has given up its place.
func (s *server) stop(socket net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sockets, socket)
	s.stoppers = append(s.stoppers, socket)
	s.leaving = true
	s.leave(errors.New("asked to stop"))
}

// enter counts a call in, unless the service is leaving. It leaves for a newer build if it is serving nobody else;
// the caller then sees its line close, and starts its own.
func (s *server) enter(caller hello, weight int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.busy == 0 && caller.Build.NewerThan(s.Build) {
		s.leaving = true
		s.leave(fmt.Errorf("build %s takes over", caller.Build))
	}
	if s.leaving {
		return false
	}
	s.busy += weight
	if !slices.Equal(s.env, caller.Env) {
		s.env = caller.Env
		adoptEnvironment(caller.Env)
	}
	return true
}

func (s *server) exit(weight int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.busy -= weight
}

// adoptEnvironment makes the latest caller's environment the service's own, so that the next ssh finds
// the agent, PATH and proxy settings of a live session and not those of whoever started the service.
// A caller without an agent, such as cron, leaves the last one in place for jobs that may need to reconnect.
func adoptEnvironment(env []string) {
	wanted := map[string]bool{"SSH_AUTH_SOCK": true}
	for _, pair := range env {
		if name, value, ok := strings.Cut(pair, "="); ok {
			wanted[name] = true
			_ = os.Setenv(name, value) // Only a malformed pair fails.
		}
	}
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); !wanted[name] {
			_ = os.Unsetenv(name)
		}
	}
}
