package supervisor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	// maxSpares bounds the idle supervisors, each of a few megabytes.
	maxSpares = 16
	spareLife = 30 * time.Minute
)

var errClosed = errors.New("the runner is leaving")

// Options configure a Pool.
type Options struct {
	// Root is the runner's state directory, which no job may see.
	Root string
	// Config returns the current settings. A value that it has returned must not change.
	Config func() *config.Runner
	Log    *slog.Logger
}

// Pool builds sandboxes, each with its supervisor, ahead of time where it is asked to.
// Its methods may be called concurrently.
type Pool struct {
	host *host
	log  *slog.Logger

	life     context.Context
	end      context.CancelFunc
	builders sync.WaitGroup

	mu     sync.Mutex
	spares []*spare // oldest first
}

// spare is a sandbox for a job that has yet to come. Whoever takes it off the pool's list owns it.
type spare struct {
	spec   sandbox.Spec
	cancel context.CancelFunc
	expiry *time.Timer
	// child may be read once built is closed. It is nil after a failure.
	built chan struct{}
	child *child
}

// NewPool returns a pool that must be closed.
func NewPool(options Options) (*Pool, error) {
	h, err := newHost(options)
	if err != nil {
		return nil, err
	}
	p := &Pool{host: h, log: options.Log}
	p.life, p.end = context.WithCancel(context.Background())
	return p, nil
}

// Close ends the spares. Jobs that have started go on, and their Processes must be done or detached.
func (p *Pool) Close() error {
	p.mu.Lock()
	p.end()
	p.mu.Unlock()
	p.drop(func(*spare) bool { return true })
	p.builders.Wait()
	p.host.close()
	return nil
}

// Take returns a sandbox for spec: the spare, if that is still what would be built now, or else a new one.
// No job with the same spec.Home may be running. The error names the cause and, if there is one, the remedy.
func (p *Pool) Take(ctx context.Context, spec sandbox.Spec) (*Ready, error) {
	for _, s := range p.remove(func(s *spare) bool { return s.spec.Home == spec.Home }) {
		if s.spec.Equal(spec) {
			stop := context.AfterFunc(ctx, s.cancel)
			<-s.built
			if stop() && s.child != nil && s.child.fresh() {
				s.cancel()
				return &Ready{s.child}, nil
			}
		}
		s.discard()
	}
	if p.life.Err() != nil {
		return nil, errClosed
	}
	c, err := p.host.build(ctx, spec, false)
	if err != nil {
		return nil, fmt.Errorf("cannot build the sandbox: %w", err)
	}
	return &Ready{c}, nil
}

// Prepare builds a spare for spec in the background, in place of any other with the same Home.
func (p *Pool) Prepare(spec sandbox.Spec) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil || slices.ContainsFunc(p.spares, func(s *spare) bool { return s.spec.Equal(spec) }) {
		return
	}
	displaced := p.removeLocked(func(s *spare) bool { return s.spec.Home == spec.Home })
	if len(p.spares) >= maxSpares {
		oldest := p.spares[0]
		displaced = append(displaced, p.removeLocked(func(s *spare) bool { return s == oldest })...)
	}
	spec.Mounts = slices.Clone(spec.Mounts)
	ctx, cancel := context.WithCancel(p.life)
	s := &spare{spec: spec, cancel: cancel, built: make(chan struct{})}
	s.expiry = time.AfterFunc(spareLife, func() { p.drop(func(other *spare) bool { return other == s }) })
	p.spares = append(p.spares, s)
	p.builders.Go(func() {
		defer close(s.built)
		for _, other := range displaced {
			other.discard()
		}
		var err error
		if s.child, err = p.host.build(ctx, spec, true); err != nil && ctx.Err() == nil {
			p.log.Info("no spare sandbox", "home", spec.Home, "error", err)
		}
	})
}

// Forget ends the spares that hold anything from dir, which can then be deleted.
func (p *Pool) Forget(dir string) {
	p.drop(func(s *spare) bool { return s.spec.Uses(dir) })
}

// Check runs a job, and reports on that and on the account, for doctor.
func (p *Pool) Check(ctx context.Context) []wire.Check { return p.host.check(ctx, p) }

func (p *Pool) drop(matches func(*spare) bool) {
	for _, s := range p.remove(matches) {
		s.discard()
	}
}

func (p *Pool) remove(matches func(*spare) bool) []*spare {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.removeLocked(matches)
}

func (p *Pool) removeLocked(matches func(*spare) bool) (removed []*spare) {
	p.spares = slices.DeleteFunc(p.spares, func(s *spare) bool {
		if !matches(s) {
			return false
		}
		s.expiry.Stop()
		removed = append(removed, s)
		return true
	})
	return removed
}

func (s *spare) discard() {
	s.cancel()
	<-s.built
	if s.child != nil {
		s.child.kill()
	}
}
