// Package fleet finds a node for a job in a pool. Nomad chooses the node and reserves the job's CPU and memory there;
// it never sees the command, which goes over SSH like any other, so nothing that Nomad repeats can repeat a job.
package fleet

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cortexkit/ck-motor/internal/build"
	"github.com/cortexkit/ck-motor/internal/client/fleet/broker"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	// idleFor is how long an allocation is kept for its workspace's next job. It ends within the runner's own hold.
	idleFor = wire.LeaseLinger * 2 / 3
	// promptPlacement is how long a job waits for another's placement before that counts as a wait for capacity.
	promptPlacement = 500 * time.Millisecond
	// closePatience is how long Close waits for Nomad to take allocations back.
	closePatience = 5 * time.Second
)

// Options configure a Fleet.
type Options struct {
	// File remembers where workspaces are warm.
	File   string
	Config func() *config.Client
	Log    *slog.Logger
}

// Fleet holds one client's allocations in all its pools. It is safe for concurrent use.
type Fleet struct {
	opts   Options
	broker *broker.Broker
	warmth warmth
	// returning counts the allocations on their way back, which the end of life gives up on.
	returning sync.WaitGroup
	life      context.Context
	stop      context.CancelFunc

	mu sync.Mutex
	// current holds the allocation that each workspace's next job would share, and placing a channel for each
	// workspace that is getting one, closed when it has.
	current map[place]*allocation
	placing map[place]chan struct{}
	// crowded counts, for each pool, this client's jobs that wait for a node.
	crowded map[string]int
	// freed holds the allocations lately given back, with the time. Nomad may not have their room yet.
	freed map[*allocation]time.Time
	// seen holds each node as it was last read, for as long as its pool lists it.
	seen map[member]Node
}

type place struct{ pool, workspace string }

type member struct{ pool, nodeID string }

// allocation is one of Nomad's. The jobs of one workspace share it, since they run one after the other.
type allocation struct {
	cluster *cluster
	token   string
	claim   claim
	node    Node
	placed  time.Time
	// taken says that the runner has held it.
	taken atomic.Bool

	// Guarded by the Fleet's mu.
	users int
	// busy says that a job may still be running whose end this client will not see.
	busy bool
	idle *time.Timer
}

// New does no I/O.
func New(opts Options) *Fleet {
	f := &Fleet{
		opts: opts, warmth: warmth{path: opts.File}, broker: broker.New(findCompanion),
		current: map[place]*allocation{}, placing: map[place]chan struct{}{}, crowded: map[string]int{},
		freed: map[*allocation]time.Time{}, seen: map[member]Node{},
	}
	f.life, f.stop = context.WithCancel(context.Background())
	return f
}

func findCompanion(ctx context.Context, progress func(string)) (string, error) {
	return build.Current().Companion(ctx, broker.Program, func() { progress("building " + broker.Program) })
}

// Lease is one job's share in an allocation, until Release.
type Lease struct {
	// VCPUs is the job's claim, or else the pool's default.
	VCPUs uint32

	f     *Fleet
	place place
	a     *allocation
	// shared says that the allocation was made for an earlier job.
	shared bool
}

// Token names the allocation to its runner.
func (l *Lease) Token() string { return l.a.token }

// shareOrPlace returns a lease on the workspace's allocation, which it makes if need be.
func (f *Fleet) shareOrPlace(ctx context.Context, s *search) (*Lease, error) {
	where := place{s.Pool, s.Workspace}
	lease, done, err := f.shareOrLead(ctx, where, s)
	if lease != nil || err != nil {
		return lease, err
	}
	defer done()
	a, err := f.place(ctx, s)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	a.users, f.current[where] = 1, a
	return &Lease{f: f, place: where, a: a}, nil
}

// shareOrLead returns a lease on the workspace's allocation if that will do. If not, the caller alone may place
// another until it calls done.
func (f *Fleet) shareOrLead(ctx context.Context, where place, s *search) (_ *Lease, done func(), _ error) {
	slow := time.After(promptPlacement)
	f.mu.Lock()
	for placing := f.placing[where]; placing != nil; placing = f.placing[where] {
		f.mu.Unlock()
		select {
		case <-placing:
		case <-slow:
			if err := s.Waiting("waiting for an earlier job in this workspace to get a node"); err != nil {
				return nil, nil, err
			}
		case <-ctx.Done():
			return nil, nil, context.Cause(ctx)
		}
		f.mu.Lock()
	}
	defer f.mu.Unlock()
	if a := f.current[where]; a != nil {
		if a.claim.covers(s.claim) && !slices.Contains(s.avoid, a.node.ID) {
			a.users++
			return &Lease{f: f, place: where, a: a, shared: true}, nil, nil
		}
		if f.retire(where, a); a.users == 0 && !a.busy && !slices.Contains(s.avoid, a.node.ID) {
			s.again = []string{a.node.ID}
		}
	}
	placing := make(chan struct{})
	f.placing[where] = placing
	return nil, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.placing, where)
		close(placing)
	}, nil
}

// Parting says how a job left its lease.
type Parting uint8

// The partings.
const (
	// Ended means that the job is over.
	Ended Parting = iota
	// Unfit means that the job did not start, and that the next should be placed afresh.
	Unfit
	// Detached means that the job may be running. Its node ends the allocation when it is over.
	Detached
)

// Release gives up the job's share. It is called once.
func (l *Lease) Release(how Parting) {
	f, a := l.f, l.a
	f.mu.Lock()
	defer f.mu.Unlock()
	a.users--
	a.busy = a.busy || how == Detached
	if how == Unfit || f.current[l.place] != a || a.users == 0 && !a.busy && f.crowded[l.place.pool] > 0 {
		f.retire(l.place, a)
		return
	}
	if a.idle != nil {
		a.idle.Stop()
	}
	a.idle = time.AfterFunc(idleFor, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if a.users == 0 && f.current[l.place] == a {
			f.retire(l.place, a)
		}
	})
}

// retire lets no further job share an allocation, and ends it if none can be using it. The caller holds mu.
func (f *Fleet) retire(where place, a *allocation) {
	if f.current[where] == a {
		delete(f.current, where)
	}
	if a.users == 0 && !a.busy {
		f.forgetFreed()
		f.freed[a] = time.Now()
		f.giveBack(a)
	}
}

// forgetFreed is for a caller that holds mu.
func (f *Fleet) forgetFreed() {
	maps.DeleteFunc(f.freed, func(_ *allocation, when time.Time) bool { return time.Since(when) > vacatePatience })
}

// giveBack ends an allocation in the background. If Nomad does not hear, the allocation soon ends by itself.
func (f *Fleet) giveBack(a *allocation) {
	f.returning.Go(func() {
		if err := a.end(f.life); err != nil {
			f.opts.Log.Warn("cannot end an allocation", "pool", a.cluster.name, "error", err)
		}
	})
}

// vacate ends this client's idle allocations on the given nodes, or on all. It reports whether room is about to come
// there, from those or from one that had just ended.
func (f *Fleet) vacate(c *cluster, among []string) bool {
	there := func(a *allocation) bool {
		return a.cluster.name == c.name && (among == nil || slices.Contains(among, a.node.ID))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.forgetFreed()
	for where, a := range f.current {
		if a.users == 0 && !a.busy && there(a) {
			f.retire(where, a)
		}
	}
	return slices.ContainsFunc(slices.Collect(maps.Keys(f.freed)), there)
}

// crowd keeps allocations in a pool from lingering until the returned function is called.
func (f *Fleet) crowd(c *cluster) (over func()) {
	count := func(n int) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.crowded[c.name] += n
	}
	count(1)
	return func() { count(-1) }
}

// Close ends the idle allocations and the companion. Every lease must have been released.
func (f *Fleet) Close() {
	f.mu.Lock()
	for where, a := range f.current {
		f.retire(where, a)
	}
	f.mu.Unlock()
	defer time.AfterFunc(closePatience, f.stop).Stop()
	f.returning.Wait()
	f.stop()
	f.broker.Close()
}
