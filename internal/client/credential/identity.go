// Package credential signs the module in to the runner with a key that never
// leaves the vault. It serves an SSH agent that forwards each signature to the
// vault, and owns the one control master through which every session goes.
package credential

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A start-up that failed is tried again after these pauses, doubling.
const (
	firstRetry = time.Second
	lastRetry  = 30 * time.Second
)

// Options configure an Identity.
type Options struct {
	// Root is the storage root, an absolute path that has passed CheckRoot and
	// whose lease the caller holds or is about to.
	Root  string
	Vault Vault
	Log   *slog.Logger
}

// Identity is the vault's key as ssh can use it. It is safe for concurrent use.
type Identity struct {
	Options
	ctx    context.Context // ends when shutdown begins
	cancel context.CancelFunc
	owned  sync.WaitGroup

	// mu is never held across a call, a process or the disk.
	mu      sync.Mutex
	fault   *Fault
	ready   bool
	attempt chan struct{} // closed when the current or next attempt at start-up ends
	wanted  chan struct{} // cuts the pause before the next attempt short

	agent *agent // set by start-up, and then never changed

	// routing guards masters, which has one for each destination: the alias,
	// and each node of a pool. It is nil after Close.
	routing sync.Mutex
	masters map[string]*master
	// linger is how long a node's master outlives its last session.
	linger time.Duration

	signing sync.Mutex
}

// New returns an identity that does nothing until Start.
func New(options Options) *Identity {
	i := &Identity{Options: options, attempt: make(chan struct{}), wanted: make(chan struct{}, 1)}
	i.ctx, i.cancel = context.WithCancel(context.Background())
	i.masters, i.linger = map[string]*master{}, time.Minute
	return i
}

// Start begins start-up in the background. The caller holds the root's lease.
func (i *Identity) Start() { i.owned.Go(i.startUp) }

// Close refuses new connections, stops the master, then the agent, and then
// removes their directory.
func (i *Identity) Close() error {
	i.mu.Lock()
	i.fault = &Fault{AgentStopped, "ck-motor is shutting down"}
	i.mu.Unlock()
	i.cancel()
	i.owned.Wait()
	i.routing.Lock()
	defer i.routing.Unlock()
	var errs []error
	for _, m := range i.masters {
		errs = append(errs, m.stop())
	}
	if i.masters = nil; i.agent != nil {
		errs = append(errs, i.agent.stop())
	}
	return errors.Join(errs...)
}

// Health returns the standing fault, if any. started is false until start-up
// has first succeeded or failed. It answers from memory.
func (i *Identity) Health() (fault *Fault, started bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.fault, i.ready || i.fault != nil
}

// AuthorizedKey returns the public key as a line of authorized_keys, or "" until
// start-up has succeeded.
func (i *Identity) AuthorizedKey() string {
	i.mu.Lock()
	defer i.mu.Unlock()
	if !i.ready {
		return ""
	}
	return i.agent.authorizedKey()
}

// Check returns a *contract.Refusal while a fault stands. If start-up has not
// succeeded yet it first waits for one attempt, which it shares with others.
func (i *Identity) Check(ctx context.Context) error {
	i.mu.Lock()
	attempt := i.attempt
	settled := i.ready || i.fault != nil && !i.fault.retried()
	if !settled {
		select {
		case i.wanted <- struct{}{}:
		default:
		}
	}
	i.mu.Unlock()
	if !settled {
		select {
		case <-attempt:
		case <-i.ctx.Done():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	fault, _ := i.Health()
	return fault.refusal()
}

// latch makes fault stand until the process ends, unless another already does.
func (i *Identity) latch(fault *Fault) {
	i.mu.Lock()
	first := i.fault == nil || i.fault.retried()
	if first {
		i.fault = fault
	}
	i.mu.Unlock()
	if first {
		i.Log.Error("cannot sign in to the runner", "fault", fault)
	}
}

func (i *Identity) startUp() {
	removeOrphans(i.ctx, i.Root, i.Log)
	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		if !i.settle(i.tryStart()) {
			return
		}
		select {
		case <-time.After(pause):
		case <-i.wanted:
		case <-i.ctx.Done():
			return
		}
	}
}

// settle records the result of an attempt and reports whether to try again.
func (i *Identity) settle(fault *Fault) (again bool) {
	i.mu.Lock()
	before := i.fault
	open := before == nil || before.retried()
	if open {
		i.fault, i.ready = fault, fault == nil
	}
	select {
	case <-i.wanted: // This attempt has served whoever asked.
	default:
	}
	close(i.attempt)
	i.attempt = make(chan struct{})
	i.mu.Unlock()

	switch {
	case open && fault == nil:
		i.Log.Info("ready to sign in to the runner")
	case open && (before == nil || *before != *fault):
		i.Log.Error("cannot sign in to the runner", "fault", fault)
	}
	return open && fault != nil && fault.retried()
}

func (i *Identity) tryStart() *Fault {
	key, fault := fetchPublicKey(i.ctx, i.Vault)
	if fault != nil {
		return fault
	}
	a := &agent{sign: func(data []byte) []byte {
		// One at a time, so that nothing reaches the vault after a refusal.
		i.signing.Lock()
		defer i.signing.Unlock()
		if fault, _ := i.Health(); fault != nil && !fault.retried() {
			return nil
		}
		signature, fault := fetchSignature(i.ctx, i.Vault, key, data)
		if fault != nil {
			i.latch(fault)
		}
		return signature
	}}
	if err := a.start(i.Root, key, i.agentStopped); err != nil {
		return &Fault{AgentStartFailed, err.Error()}
	}
	i.agent = a
	// This use is never released, so the alias is resolved once and its master stays.
	if _, err := i.useMaster(Alias); err != nil {
		return &Fault{SSHConfigInvalid, err.Error()}
	}
	return nil
}

// useMaster returns the master for a destination, not necessarily running, and
// keeps it until release.
func (i *Identity) useMaster(host string) (*master, error) {
	i.routing.Lock()
	defer i.routing.Unlock()
	if err := i.ctx.Err(); err != nil {
		return nil, err
	}
	if m := i.masters[host]; m != nil {
		m.users++
		m.uses++
		return m, nil
	}
	to, err := resolve(i.ctx, host)
	dir := i.agent.dir
	if err == nil && host != Alias {
		dir, err = makeRuntimeDir(i.Root)
	}
	if err != nil {
		return nil, err
	}
	i.masters[host] = &master{host: host, dir: dir, options: vaultOptions(i.agent.dir, dir, to), turn: make(chan struct{}, 1), users: 1}
	return i.masters[host], nil
}

// release ends one use of a master. One that then stays unused is stopped.
func (i *Identity) release(m *master) {
	i.routing.Lock()
	defer i.routing.Unlock()
	if m.users--; m.users > 0 {
		return
	}
	uses := m.uses
	time.AfterFunc(i.linger, func() {
		i.routing.Lock()
		defer i.routing.Unlock()
		if i.masters[m.host] != m || m.uses != uses {
			return
		}
		delete(i.masters, m.host)
		if err := m.stop(); err != nil {
			i.Log.Warn("cannot remove an idle master's directory", "error", err)
		}
	})
}

func (i *Identity) agentStopped(err error) { i.latch(&Fault{AgentStopped, err.Error()}) }

// MaxRoot is the longest storage root, in bytes, under which this system can
// bind the control socket. OpenSSH binds it under a name 17 bytes longer first.
const MaxRoot = len(syscall.RawSockaddrUnix{}.Path) - len("/a000000/m\x00") - 17

// CheckRoot refuses a storage root under which no identity could ever work.
func CheckRoot(root string) error {
	if len(root) > MaxRoot {
		return fmt.Errorf("the storage root %s is %d bytes long, and a socket under it allows %d; give the daemon a shorter data_home", root, len(root), MaxRoot)
	}
	if strings.Contains(root, "${") || strings.ContainsAny(root, "\r\n") {
		return fmt.Errorf("ssh cannot be given a path under the storage root %q; give the daemon a plainer data_home", root)
	}
	return nil
}
