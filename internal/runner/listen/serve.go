package listen

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cortexkit/ck-motor/internal/build"
	"github.com/cortexkit/ck-motor/internal/resident"
	"github.com/cortexkit/ck-motor/internal/wire"
	"github.com/cortexkit/ck-motor/internal/wire/mux"
)

const (
	// idleLimit is how long a runner stays without a session or any work.
	idleLimit = 30 * time.Minute
	// lookInterval is how often it considers leaving.
	lookInterval = 10 * time.Second
	// leaveTimeout bounds an orderly exit. A runner is built to survive a crash, so past it the process just ends.
	leaveTimeout = 20 * time.Second
	// acceptPause follows a failed accept, as when descriptors have run out.
	acceptPause = 100 * time.Millisecond
)

// server is the resident process of one instance.
type server struct {
	Instance
	runner   Runner
	build    build.Info
	listener net.Listener
	leave    context.CancelCauseFunc
	sessions atomic.Int32
	// outdated takes the first newer build that had to wait for the queue.
	outdated chan build.Info
}

func serve(ctx context.Context, instance Instance, open func(Instance) (Runner, error)) error {
	// Catching a signal also undoes a starter's ignoring it, which every job would inherit.
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	defer stop()
	claim, err := instance.place().Claim(ctx)
	if errors.Is(err, resident.ErrRunning) {
		return nil
	}
	if err != nil {
		return err
	}
	defer func() { _ = claim.Close() }()
	log, logFile := instance.place().Log()
	defer func() { _ = logFile.Close() }()
	instance.Log, instance.Lost = log, claim.Lost

	s := &server{Instance: instance, build: build.Current(), outdated: make(chan build.Info, 1)}
	pidFile := filepath.Join(s.Root, "runner.pid")
	if err := os.WriteFile(pidFile, []byte(strconv.Itoa(os.Getpid())+"\n"), 0o600); err != nil {
		// A runner on a full disk must still start, to answer for its jobs and to make room.
		log.Warn("cannot record the process ID", "error", err)
	}
	if s.runner, err = open(instance); err != nil {
		log.Error("cannot start", "error", err)
		return err
	}
	if s.listener, err = claim.Listen(); err != nil {
		return errors.Join(err, s.runner.Close())
	}
	log.Info("started", "build", s.build.String(), "pid", os.Getpid())

	ctx, s.leave = context.WithCancelCause(ctx)
	var tasks sync.WaitGroup
	tasks.Go(func() { s.accept(ctx, &tasks) })
	tasks.Go(func() { s.makeWay(ctx) })
	s.leave(s.stay(ctx))
	log.Info("leaving", "why", context.Cause(ctx))
	_ = s.listener.Close()

	closed := make(chan error, 1)
	go func() {
		tasks.Wait()
		closed <- s.runner.Close()
	}()
	select {
	case err = <-closed:
		return err
	case <-time.After(leaveTimeout):
		log.Error("leaving without having closed")
		os.Exit(1) // The lock must not be given up while anything here still runs.
		return nil
	}
}

// stay returns the reason to leave, once there is one.
func (s *server) stay(ctx context.Context) error {
	ticker := time.NewTicker(lookInterval)
	defer ticker.Stop()
	for idle := time.Duration(0); idle < idleLimit; idle += lookInterval {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
		if s.Lost() {
			return errors.New("the state directory was removed")
		}
		if s.sessions.Load() > 0 || !s.runner.Idle() {
			idle = 0
		}
	}
	return errors.New("idle")
}

// makeWay leaves once a newer build has called and nothing is queued. The next client to connect starts that build.
func (s *server) makeWay(ctx context.Context) {
	select {
	case <-ctx.Done():
	case newer := <-s.outdated:
		for ctx.Err() == nil && !s.runner.Retire() {
			s.runner.AwaitStart(ctx)
		}
		s.leave(fmt.Errorf("replaced by %s", newer))
	}
}

func (s *server) accept(ctx context.Context, tasks *sync.WaitGroup) {
	for ctx.Err() == nil {
		conn, err := s.listener.Accept()
		if err != nil {
			select {
			case <-ctx.Done():
			case <-time.After(acceptPause):
				s.Log.Warn("cannot accept", "error", err)
			}
			continue
		}
		tasks.Go(func() {
			s.sessions.Add(1)
			defer s.sessions.Add(-1)
			if err := s.answer(ctx, conn); err != nil {
				s.Log.Info("session ended", "why", err)
			}
		})
	}
}

// answer serves one `runner connect` to its end.
func (s *server) answer(ctx context.Context, conn net.Conn) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	impatience := time.AfterFunc(handshakeTimeout, cancel)
	defer impatience.Stop()

	channel, caller, err := receiveStdio(conn)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, channel.Close)
	c, err := wire.ExpectLine[call](caller, wordCall)
	if err != nil {
		return err
	}
	newer := c.Build.NewerThan(s.build)
	if newer && s.runner.Retire() {
		// Closed first, so that the caller's next try does not reach us again.
		_ = s.listener.Close()
		defer s.leave(fmt.Errorf("replaced by %s", c.Build))
		return wire.WriteLine(conn, wordAnswer, answer{Leaving: true})
	}
	if newer {
		select {
		case s.outdated <- c.Build:
		default:
		}
	}
	if err := wire.WriteLine(conn, wordAnswer, answer{}); err != nil {
		return err
	}
	peer, err := s.greet(&channel, c)
	if err != nil {
		return err
	}
	impatience.Stop()

	session, err := mux.Server(channel)
	if err != nil {
		return err
	}
	defer session.Close()
	s.Log.Info("session began", "client", peer.Client, "build", peer.Build.String(), "address", peer.Address)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	watcher.Go(func() {
		<-session.Done()
		cancel()
	})
	session.Serve(func(stream wire.Link) { s.runner.Serve(ctx, stream, peer) })
	return session.Err()
}

// greet exchanges Hello and Greeting. It leaves in channel a reader that holds whatever came after them.
func (s *server) greet(channel *mux.Channel, c call) (wire.Greeting, error) {
	hello := wire.Hello{
		Protocol: wire.Protocol, Build: s.build, Installed: c.Build, Ledger: s.runner.Ledger(),
		OS: runtime.GOOS, Arch: runtime.GOARCH, PID: os.Getpid(),
	}
	if err := wire.WriteLine(channel.Out, wire.WordHello, hello); err != nil {
		return wire.Greeting{}, err
	}
	in := bufio.NewReader(channel.In)
	channel.In = in
	peer, err := wire.ExpectLine[wire.Greeting](in, wire.WordGreeting)
	if err == nil && peer.Protocol != wire.Protocol {
		err = fmt.Errorf("the client speaks protocol %d, not %d", peer.Protocol, wire.Protocol)
	}
	peer.Address = c.Address
	return peer, err
}
