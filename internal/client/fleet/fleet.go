// Package fleet finds a node for a job in a pool. Nomad chooses the node and reserves the job's CPU and memory there;
// it never sees the command, which goes over SSH like any other, so nothing that Nomad repeats can repeat a job.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	// idleFor is how long an allocation is kept for its workspace's next job. It ends within the runner's own hold,
	// provided that the job's end was heard of within Slack.
	idleFor = wire.LeaseLinger * 2 / 3
	// Slack is how long after a job's end its lease may be released as Ended.
	Slack = wire.LeaseLinger - idleFor
	// promptPlacement is how long a job waits for another's placement before that counts as a wait for capacity.
	promptPlacement = 500 * time.Millisecond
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
	opts      Options
	clusters  clusters
	warmth    warmth
	returning sync.WaitGroup

	mu sync.Mutex
	// current holds the allocation that each workspace's next job would share, and placing a channel for each
	// workspace that is getting one, closed when it has.
	current map[place]*allocation
	placing map[place]chan struct{}
	// crowded counts, for each pool, this client's jobs that wait for a node.
	crowded map[string]int
}

type place struct{ pool, workspace string }

// allocation is one of Nomad's. The jobs of one workspace share it, since they run one after the other.
type allocation struct {
	cluster *cluster
	token   string
	claim   claim
	node    Node

	// Guarded by the Fleet's mu.
	users int
	// busy says that a job may still be running whose end this client will not see.
	busy bool
	idle *time.Timer
}

// New does no I/O.
func New(opts Options) *Fleet {
	return &Fleet{
		opts: opts, warmth: warmth{path: opts.File}, clusters: clusters{clients: map[string]connection{}},
		current: map[place]*allocation{}, placing: map[place]chan struct{}{}, crowded: map[string]int{},
	}
}

// Need describes a job to place.
type Need struct {
	Pool, Workspace, Repository string
	// VCPUs and Memory are the job's claim; zero takes the pool's default.
	VCPUs  uint32
	Memory uint64
	// Limit bounds the wait for capacity. Waiting is called before such a wait, and may fail the placement.
	Limit   time.Duration
	Waiting func(text string) error
	// Avoid holds the IDs of nodes that have turned this job down.
	Avoid []string
}

// Lease is one job's share in an allocation, until Release.
type Lease struct {
	Node  Node
	Token string
	// Shared says that the allocation was made for an earlier job, and Fresh that its runner is not known to hold it.
	Shared, Fresh bool

	f     *Fleet
	place place
	a     *allocation
}

// Acquire returns a lease on a node that Nomad, asked just now, holds open. Any error but ctx's is a refusal.
func (f *Fleet) Acquire(ctx context.Context, need Need) (*Lease, error) {
	c, err := f.clusters.get(f.opts.Config(), need.Pool)
	if err != nil {
		return nil, err
	}
	lease, err := f.acquire(ctx, c, need)
	if _, refused := errors.AsType[*contract.Refusal](err); err != nil && !refused {
		err = c.failure(err)
	}
	return lease, err
}

func (f *Fleet) acquire(ctx context.Context, c *cluster, need Need) (*Lease, error) {
	want := claim{
		cores:     int(cmp.Or(need.VCPUs, c.VCPUs, 2)),
		memoryMiB: max(10, int(cmp.Or(need.Memory, uint64(c.Memory), 1<<30)>>20)), // Nomad's least
	}
	where := place{need.Pool, need.Workspace}
	for {
		lease, done, err := f.shareOrLead(ctx, where, want, need)
		if err != nil {
			return nil, err
		}
		if lease == nil {
			defer done()
			break
		}
		node, err := c.node(ctx, lease.Node.ID)
		if err == nil && node.Closed == "" {
			return lease, nil
		}
		if lease.Release(Unfit); err != nil {
			return nil, err
		}
	}

	a, err := f.place(ctx, c, need, want)
	if err != nil {
		return nil, err
	}
	if err := f.warmth.note(need, a.node.ID); err != nil {
		f.opts.Log.Warn("cannot remember a workspace's node", "error", err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	a.users, f.current[where] = 1, a
	return &Lease{Node: a.node, Token: a.token, Fresh: true, f: f, place: where, a: a}, nil
}

// shareOrLead returns a lease on the workspace's allocation if that will do. If not, the caller alone may place
// another until it calls done.
func (f *Fleet) shareOrLead(ctx context.Context, where place, want claim, need Need) (_ *Lease, done func(), _ error) {
	slow := time.After(promptPlacement)
	f.mu.Lock()
	for placing := f.placing[where]; placing != nil; placing = f.placing[where] {
		f.mu.Unlock()
		select {
		case <-placing:
		case <-slow:
			if err := need.Waiting("waiting for an earlier job in this workspace to get a node"); err != nil {
				return nil, nil, err
			}
		case <-ctx.Done():
			return nil, nil, context.Cause(ctx)
		}
		f.mu.Lock()
	}
	defer f.mu.Unlock()
	if a := f.current[where]; a != nil {
		if a.claim.covers(want) && !slices.Contains(need.Avoid, a.node.ID) {
			a.users++
			// While its first user may not have reached the runner, or its last is out of sight, the runner must be asked.
			return &Lease{Node: a.node, Token: a.token, Shared: true, Fresh: a.idle == nil || a.busy, f: f, place: where, a: a}, nil, nil
		}
		f.retire(where, a)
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
	// Late means that the job is over, but that its node may have let the allocation go already: the news was slow,
	// or the runner has been restarted.
	Late
)

// Release gives up the job's share. It is called once.
func (l *Lease) Release(how Parting) {
	f, a := l.f, l.a
	f.mu.Lock()
	defer f.mu.Unlock()
	a.users--
	a.busy = a.busy || how == Detached
	if how == Unfit || f.current[l.place] != a || a.users == 0 && (how == Late || !a.busy && f.crowded[l.place.pool] > 0) {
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
		f.giveBack(a)
	}
}

// giveBack ends an allocation in the background. If Nomad does not hear, the allocation soon ends by itself.
func (f *Fleet) giveBack(a *allocation) {
	f.returning.Go(func() {
		if err := a.cluster.deregister(a.token); err != nil {
			f.opts.Log.Warn("cannot end an allocation", "pool", a.cluster.name, "error", err)
		}
	})
}

// vacate ends this client's idle allocations on the given nodes, or on all, and reports whether there were any.
func (f *Fleet) vacate(c *cluster, among []string) (some bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for where, a := range f.current {
		if where.pool == c.name && a.users == 0 && !a.busy && (among == nil || slices.Contains(among, a.node.ID)) {
			f.retire(where, a)
			some = true
		}
	}
	return some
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

// Nodes returns a pool's nodes that are up or, given a workspace, those of them on which it has run.
func (f *Fleet) Nodes(ctx context.Context, pool, workspace string) ([]Node, error) {
	c, err := f.clusters.get(f.opts.Config(), pool)
	if err != nil {
		return nil, err
	}
	nodes, err := c.nodes(ctx)
	if err != nil {
		return nil, c.failure(err)
	}
	ids := f.warmth.nodes(pool, workspace)
	return slices.DeleteFunc(nodes, func(n Node) bool { return workspace != "" && !slices.Contains(ids, n.ID) }), nil
}

// Close ends the idle allocations. Every lease must have been released.
func (f *Fleet) Close() {
	f.mu.Lock()
	for where, a := range f.current {
		f.retire(where, a)
	}
	f.mu.Unlock()
	f.returning.Wait()
}
