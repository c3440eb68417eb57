package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"syscall"

	"github.com/cortexkit/ck-motor/internal/build"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/runner/outbound"
	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
	"github.com/cortexkit/ck-motor/internal/wire"
	"golang.org/x/sys/unix"
)

// setUp asks a new supervisor to build its sandbox. The answer is built.
type setUp struct {
	Plan *sandbox.Plan
	// Network asks for the proxy's listener to be sent on the lifeline.
	Network bool
}

type built struct {
	Seen sandbox.Witnesses
	// Proxy is the address of the proxy on the job's loopback.
	Proxy   string
	Failure string
	Errno   uint32
}

func (setUp) Kind() wire.Kind { return kindSetUp }
func (built) Kind() wire.Kind { return kindBuilt }

func (b built) Error() string { return b.Failure }
func (b built) Unwrap() error { return syscall.Errno(b.Errno) }

// host starts supervisors, each the first process of its job's namespaces, so that its death is the job's.
type host struct {
	root    string
	config  func() *config.Runner
	log     *slog.Logger
	planner *sandbox.Planner
	cgroups cgroups

	life    context.Context
	end     context.CancelFunc
	reapers sync.WaitGroup

	mu sync.Mutex
	// occupied has, for each Spec.Home that an exclusive sandbox uses, a channel that is closed when it has left.
	occupied map[string]chan struct{}
}

func newHost(options Options) (*host, error) {
	h := &host{root: options.Root, config: options.Config, log: options.Log, occupied: map[string]chan struct{}{}}
	// This moves the runner, so it comes before any child is started.
	h.cgroups = claimCgroups()
	h.planner = sandbox.NewPlanner(options.Root, options.Config())
	h.life, h.end = context.WithCancel(context.Background())
	return h, nil
}

func (h *host) close() {
	h.mu.Lock()
	h.end()
	h.mu.Unlock()
	h.planner.Close()
	h.reapers.Wait()
}

// child is a supervisor that this runner started.
type child struct {
	host   *host
	conn   *wire.Conn
	socket *net.UnixConn
	// lifeline is the proxy's end of a socket whose other end closes with the supervisor; nil without network.
	lifeline *os.File
	process  *spawned
	plan     *sandbox.Plan
	built    built
	cgroup   string
	vacate   func()
}

// build returns a supervisor that waits inside a finished sandbox.
func (h *host) build(ctx context.Context, spec sandbox.Spec, spare bool) (*child, error) {
	plan, err := h.planner.Plan(ctx, spec, h.config())
	if err != nil {
		return nil, err
	}
	plan.Spare = spare
	c := &child{host: h, plan: plan, vacate: func() {}}
	if plan.Exclusive() {
		if c.vacate, err = h.occupy(ctx, spec.Home); err != nil {
			return nil, err
		}
	}
	if err := c.setUp(ctx, spec.Network && !spec.Registries); err != nil {
		c.kill()
		return nil, errors.Join(context.Cause(ctx), sandbox.Explain(err))
	}
	return c, nil
}

func (h *host) occupy(ctx context.Context, home string) (vacate func(), err error) {
	for {
		h.mu.Lock()
		left, taken := h.occupied[home]
		if !taken {
			left = make(chan struct{})
			h.occupied[home] = left
		}
		h.mu.Unlock()
		if !taken {
			return sync.OnceFunc(func() {
				h.mu.Lock()
				defer h.mu.Unlock()
				delete(h.occupied, home)
				close(left)
			}), nil
		}
		select {
		case <-left:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (c *child) setUp(ctx context.Context, network bool) error {
	ours, theirs, err := socketPair()
	if err != nil {
		return err
	}
	files := []*os.File{theirs}
	closeTheirs := func() {
		for _, f := range files {
			_ = f.Close()
		}
	}
	defer closeTheirs()
	if c.socket, err = unixConn(ours); err != nil {
		return err
	}
	c.conn = wire.NewConn(c.socket, false)
	if network {
		if c.lifeline, theirs, err = socketPair(); err != nil {
			return err
		}
		files = append(files, theirs)
	}
	if c.process, err = c.host.spawn(nil, c.plan.Attributes(), files...); err != nil {
		if errors.Is(err, unix.ENOSPC) {
			err = sandbox.ErrNamespaceLimit
		}
		return fmt.Errorf("making namespaces: %w", err)
	}
	closeTheirs()
	stop := context.AfterFunc(ctx, func() { _ = c.conn.Close() })
	if err = c.conn.Send(setUp{c.plan, network}); err == nil {
		c.built, err = wire.Expect[built](c.conn)
	}
	switch {
	case !stop():
		return context.Cause(ctx)
	case err != nil:
		return fmt.Errorf("the supervisor died: %w", err)
	case c.built.Failure != "":
		return c.built
	}
	return nil
}

// fresh reports whether a spare is alive, and is what would be built now.
func (c *child) fresh() bool {
	return !c.process.exited() && !c.built.Seen.Outdated() && !c.host.planner.Outdated(c.plan, c.host.config())
}

// handOver completes l, and sends ahead of it the job's directory, locked for as long as the supervisor lives.
func (c *child) handOver(cmd Command, l *launch) error {
	l.Shell, l.Env = c.plan.Shell, append(c.plan.Env, "PWD="+cmd.Dir)
	if c.lifeline != nil {
		l.Env = append(l.Env, outbound.Env(c.built.Proxy)...)
		_, err := c.host.spawn(proxyArgs(cmd.Caller, c.host.config().AllowNetworks), &syscall.SysProcAttr{Setsid: true}, c.lifeline)
		if err := errors.Join(err, c.lifeline.Close()); err != nil {
			return fmt.Errorf("starting its proxy: %w", err)
		}
	}
	dir, err := lockDir(cmd.JobDir, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	fds := []int{dir}
	if c.cgroup, err = c.host.cgroups.add(cmd, c.plan.MaxProcesses); err != nil {
		return err
	} else if c.cgroup != "" {
		cgroup, err := openDir(c.cgroup)
		if err != nil {
			return err
		}
		defer unix.Close(cgroup)
		fds, l.Cgroup = append(fds, cgroup), true
	}
	if cmd.Hold == nil {
		return sendDescriptors(c.socket, fds...)
	}
	err = os.ErrClosed
	withDescriptor(cmd.Hold, func(hold uintptr) { err = sendDescriptors(c.socket, append(fds, int(hold))...) })
	return err
}

// finished follows a result, and the end of the control connection.
func (c *child) finished() {
	c.vacate()
	c.host.cgroups.remove(c.cgroup)
}

// heard learns from a result, before anyone else has it.
func (c *child) heard(result Result) {
	// A command that was not found may have been added to the PATH by a file that nothing watches.
	const notFound = 127
	if result.Outcome == (contract.Outcome{Type: contract.Exit, Code: notFound}) {
		c.host.planner.Doubt()
	}
}

// kill returns when the supervisor and all in its sandbox are gone.
func (c *child) kill() {
	if c.process != nil {
		c.process.kill()
		<-c.process.reaped
	}
	if c.conn != nil {
		_ = c.conn.Close()
	}
	if c.lifeline != nil {
		_ = c.lifeline.Close()
	}
	c.finished()
}

// spawned is a child process of the runner.
type spawned struct {
	peer
	// reaped is closed when it is gone, or the host has been closed.
	reaped chan struct{}
}

// spawn runs Main with args in a new process that has files from descriptor 3 on. What it prints is logged at its end.
func (h *host) spawn(args []string, attributes *syscall.SysProcAttr, files ...*os.File) (*spawned, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.life.Err() != nil {
		return nil, errClosed
	}
	complaints, err := sandbox.MemoryFile("")
	if err != nil {
		return nil, err
	}
	fds := []uintptr{complaints.Fd(), complaints.Fd(), complaints.Fd()}
	for _, f := range files {
		fds = append(fds, f.Fd())
	}
	var pidfd int
	attributes.PidFD = &pidfd
	pid, err := syscall.ForkExec(build.Image(), append([]string{"ck-motor", "runner", "supervise"}, args...), &syscall.ProcAttr{
		Dir: "/", Files: fds, Sys: attributes, Env: append(fault.Env(), "GOMAXPROCS=2", "GORACE=atexit_sleep_ms=0"),
	})
	if err != nil {
		return nil, errors.Join(err, complaints.Close())
	}
	s := &spawned{peer: newPeer(pidfd), reaped: make(chan struct{})}
	h.reapers.Go(func() {
		defer close(s.reaped)
		defer complaints.Close()
		defer s.close()
		defer context.AfterFunc(h.life, s.close)()
		if !s.await() {
			return
		}
		var status unix.WaitStatus
		_, _ = unix.Wait4(pid, &status, 0, nil)
		const enough = 16 << 10
		if text, _ := io.ReadAll(io.NewSectionReader(complaints, 0, enough)); len(text) > 0 || status != 0 && status.Signal() != unix.SIGKILL {
			h.log.Error("a supervisor failed", "status", status.ExitStatus(), "signal", int(status.Signal()), "output", string(text))
		}
	})
	return s, nil
}
