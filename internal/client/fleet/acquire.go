package fleet

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	// maxMoves bounds the nodes that may turn one job down.
	maxMoves = 3
	// maxTries bounds the allocations that one job tries, with those that had lapsed through no fault of their node.
	maxTries = 2*maxMoves + 1
)

// Need describes a job to place.
type Need struct {
	Pool, Workspace, Repository string
	// VCPUs and Memory are the job's claim; zero takes the pool's default.
	VCPUs  uint32
	Memory uint64
	// Limit bounds the wait for capacity. Waiting is called before such a wait, and may fail the placement.
	Limit   time.Duration
	Waiting func(text string) error
	// Progress hears of other slow steps.
	Progress func(text string)
	// TakeUp connects to a node's runner, and only then makes the request and has it answered. It must not send the job.
	TakeUp func(ctx context.Context, host string, request func() wire.Lease) error
}

// search is one job's way through a pool.
type search struct {
	Need
	cluster *cluster
	claim   claim
	// avoid holds the IDs of nodes that have turned the job down.
	avoid []string
	// again holds that of a node on which the job has just given up an allocation. It is tried before all others.
	again []string
}

// Acquire returns a lease on a node that Nomad, asked just now, holds open, and whose runner will hold the allocation
// for wire.LeaseLinger. Any error but ctx's is a refusal.
func (f *Fleet) Acquire(ctx context.Context, need Need) (*Lease, error) {
	c, err := f.cluster(ctx, need.Pool, need.Progress)
	if err != nil {
		return nil, err
	}
	s := &search{Need: need, cluster: c, claim: claim{
		cores:     int(cmp.Or(need.VCPUs, c.VCPUs, 2)),
		memoryMiB: max(10, int(cmp.Or(need.Memory, uint64(c.Memory), 1<<30)>>20)), // Nomad's least
	}}
	var turnedDown *contract.Refusal
	for tries := 0; tries < maxTries && len(s.avoid) < maxMoves; tries++ {
		lease, err := f.shareOrPlace(ctx, s)
		if err != nil {
			if len(s.avoid) > 0 && contract.AsRefusal(err, "").Reason == contract.Unreachable {
				break // What the last node said is the better clue.
			}
			return nil, err
		}
		t, err := f.try(ctx, s, lease)
		if err == nil && t.refusal == nil {
			f.taken(need, lease.a)
			lease.VCPUs = uint32(s.claim.cores)
			return lease, nil
		}
		lease.Release(Unfit)
		if err := cmp.Or(context.Cause(ctx), err); err != nil {
			return nil, err
		}
		node, refusal := lease.a.node, contract.AsRefusal(t.refusal, contract.Unreachable)
		turnedDown = &contract.Refusal{Reason: refusal.Reason, Detail: "node " + node.Name + ": " + refusal.Detail}
		f.opts.Log.Warn("a node turned a job down", "workspace", need.Workspace, "error", turnedDown)
		if s.again = nil; lease.shared || t.late {
			s.again = []string{node.ID}
		} else {
			s.avoid = append(s.avoid, node.ID)
		}
	}
	return nil, turnedDown
}

// trial is what came of offering a job to a lease's node.
type trial struct {
	refusal error
	// late says that the runner was reached only when the allocation may have been over, as after a slow installation.
	late bool
}

// try has the runner take the lease up. Meanwhile it asks Nomad whether the node of an older allocation is still open;
// an error is Nomad's.
func (f *Fleet) try(ctx context.Context, s *search, lease *Lease) (trial, error) {
	a := lease.a
	if err := a.node.unfit(); err != nil {
		return trial{refusal: err}, nil
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var closed, failure error
	confirmed := make(chan struct{})
	go func() {
		defer close(confirmed)
		if lease.shared {
			var now Node
			if now, failure = s.cluster.read(ctx, a.node.ID); failure == nil {
				closed = now.unfit()
			}
			if failure != nil || closed != nil {
				stop()
			}
		}
	}()
	var t trial
	err := s.TakeUp(ctx, a.node.Host, func() wire.Lease {
		request := wire.Lease{Token: a.token}
		if !a.taken.Load() {
			request.Patience = max(0, startPatience-fault.Now().Sub(a.placed))
		}
		t.late = request.Patience == 0
		return request
	})
	<-confirmed
	t.refusal = cmp.Or(closed, err)
	return t, failure
}

// unfit says why a node is to get no new job, or is nil.
func (n Node) unfit() error {
	if n.Closed != "" {
		return errors.New(n.Closed)
	}
	return n.Fault
}

// taken notes that an allocation's runner holds it.
func (f *Fleet) taken(need Need, a *allocation) {
	a.taken.Store(true)
	f.remembered(f.warmth.note(need, a.node.ID))
}

func (f *Fleet) remembered(err error) {
	if err != nil {
		f.opts.Log.Warn("cannot remember a workspace's node", "error", err)
	}
}
