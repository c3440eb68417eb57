// Package link holds a client's connection to one runner. It reaches the machine with ssh, installs, starts and
// upgrades the runner there as needed, and hands out streams on one long-lived session.
package link

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os/exec"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/build"
	"github.com/cortexkit/ck-motor/internal/openssh"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Local is the Host of the embedded runner.
const Local = "local"

const (
	// bulkLanes is how many further sessions carry large transfers. OpenSSH gives each a window of 2 MiB.
	bulkLanes = 3
	// bulkIdle is how long one of those stays unused before it is closed.
	bulkIdle = time.Minute
)

// Target names a runner.
type Target struct {
	// Host is an SSH destination, or Local.
	Host string
	// Instance is "main" if empty.
	Instance string
	// StateRoot is the instance's directory on its machine. Empty means the default.
	StateRoot string
}

// SSH is a way to sign in to a machine.
type SSH interface {
	// Command returns an unstarted ssh, made by openssh.Command with ctx, that runs remote on host. extraOptions are
	// arguments that come before any others. A *contract.Refusal in its error's chain is final, unless its
	// reason is contract.Unreachable.
	Command(ctx context.Context, host string, extraOptions []string, remote string) (*exec.Cmd, error)
}

// UserSSH signs in with the user's own SSH config, keys and agent.
type UserSSH struct {
	// ConfigFile, if it is set and gives a path, names a config to read in place of the usual ones.
	ConfigFile func() string
}

// Command implements SSH.
func (u UserSSH) Command(ctx context.Context, host string, extraOptions []string, remote string) (*exec.Cmd, error) {
	if u.ConfigFile != nil && u.ConfigFile() != "" {
		extraOptions = append([]string{"-F", u.ConfigFile()}, extraOptions...)
	}
	return openssh.Command(ctx, host, extraOptions, remote)
}

// Options configure a Link.
type Options struct {
	Target Target
	// SSH is UserSSH if nil.
	SSH SSH
	// ClientID identifies this machine to the runner.
	ClientID string
	// Idle, if not zero, is how long the session may go unused before it is closed. The next use connects again.
	Idle time.Duration
	// Log may be nil.
	Log *slog.Logger
}

// Link is the connection to one runner. It is safe for concurrent use.
type Link struct {
	dialer *dialer
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu   sync.Mutex
	main lane
	bulk [bulkLanes]lane
	// turn picks the next bulk lane.
	turn int
}

// lane holds at most one session, made or in the making.
type lane struct {
	current *attempt
	// idle, if not zero, is how long the session may go unused.
	idle time.Duration
}

// New returns a Link that connects when first asked for a stream.
func New(options Options) *Link {
	options.Target.Instance = cmp.Or(options.Target.Instance, "main")
	if options.SSH == nil {
		options.SSH = UserSSH{}
	}
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler)).With("host", options.Target.Host)
	l := &Link{dialer: &dialer{Options: options, build: build.Current()}, main: lane{idle: options.Idle}}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	for i := range l.bulk {
		l.bulk[i].idle = bulkIdle
	}
	return l
}

// Open returns a stream on a session that is known to be alive; on a warm link that takes no round trip.
// Otherwise it makes one attempt to connect, which concurrent callers share and which goes on if ctx ends first.
// Every step of an attempt gives up by itself when it stops making progress.
//
// progress, if not nil, is called on the caller's goroutine twice a second while a runner is built or
// installed, and not for a plain connection. Errors are of type *Error.
func (l *Link) Open(ctx context.Context, progress func(string)) (*wire.Conn, wire.Hello, error) {
	return l.open(ctx, &l.main, progress)
}

// OpenBulk returns a stream for a large transfer. Successive calls go to different further connections, so that the
// transfer is neither bound by one SSH window nor ahead of other jobs' frames. It may have to connect first. If
// that fails the stream is on the main session.
func (l *Link) OpenBulk(ctx context.Context) (*wire.Conn, error) {
	if l.dialer.Target.Host != Local {
		l.mu.Lock()
		lane := &l.bulk[l.turn%bulkLanes]
		l.turn++
		l.mu.Unlock()
		conn, hello, err := l.open(ctx, lane, nil)
		// One name can lead to several machines.
		if main, ok := l.Connected(); err == nil && ok && main.Ledger == hello.Ledger {
			return conn, nil
		}
		if err == nil {
			_ = conn.Close()
		}
	}
	conn, _, err := l.Open(ctx, nil)
	return conn, err
}

// Connected returns the runner's Hello if the main session is up.
func (l *Link) Connected() (wire.Hello, bool) {
	l.mu.Lock()
	a := l.main.current
	l.mu.Unlock()
	if a == nil || !a.finished() || a.over() {
		return wire.Hello{}, false
	}
	return a.session.hello, true
}

func (l *Link) open(ctx context.Context, lane *lane, progress func(string)) (*wire.Conn, wire.Hello, error) {
	for {
		a, err := l.join(lane)
		if err != nil {
			return nil, wire.Hello{}, err
		}
		warm := a.finished()
		if err := a.wait(ctx, progress); err != nil {
			return nil, wire.Hello{}, l.dialer.failure(StageConnect, err)
		}
		stream, err := a.session.Open(ctx)
		if err == nil {
			a.used.Store(true)
			return wire.NewConn(stream, l.dialer.Target.Host != Local), a.session.hello, nil
		}
		// An old session that turns out dead is not this call's one attempt.
		if !warm || ctx.Err() != nil {
			return nil, wire.Hello{}, l.dialer.failure(StageSession, err)
		}
	}
}

// join returns the lane's attempt, after starting one if the last has failed or its session has ended.
func (l *Link) join(lane *lane) (*attempt, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		closed := l.dialer.failure(StageConnect, errors.New("motor is shutting down"))
		closed.Permanent = true
		return nil, closed
	}
	if lane.current == nil || lane.current.over() {
		a := newAttempt()
		lane.current = a
		l.tasks.Go(func() { a.run(l.ctx, l.dialer, lane.idle) })
	}
	return lane.current, nil
}

// Close ends every session and waits for ssh to exit. The runner and its jobs go on.
func (l *Link) Close() {
	l.mu.Lock()
	l.cancel()
	l.mu.Unlock()
	l.tasks.Wait()
}
