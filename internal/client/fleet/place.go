package fleet

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/cortexkit/ck-motor/internal/contract"
)

// vacatePatience is how long a preferred node gets to report the capacity that this client has just given back.
const vacatePatience = 3 * time.Second

// errNoRoom means that the preferred nodes are full.
var errNoRoom = errors.New("no room")

// place gets a new allocation: on the node where the workspace is warm, else on one that has its repository, else anywhere.
func (f *Fleet) place(ctx context.Context, c *cluster, need Need, want claim) (*allocation, error) {
	for _, among := range f.warmth.preferred(need) {
		if a, err := f.placeAmong(ctx, c, need, want, among); !errors.Is(err, errNoRoom) {
			return a, err
		}
	}
	return f.placeAmong(ctx, c, need, want, nil)
}

func (f *Fleet) placeAmong(ctx context.Context, c *cluster, need Need, want claim, among []string) (_ *allocation, err error) {
	a := &allocation{cluster: c, token: rand.Text(), claim: want}
	defer func() {
		if err != nil {
			// Even if the registration's reply was lost, the job may exist.
			f.giveBack(a)
		}
	}()
	evalID, err := c.register(ctx, a.token, want, among, need.Avoid)
	if err != nil {
		return nil, err
	}
	evaluating, stop := context.WithTimeout(ctx, 4*callPatience)
	defer stop()
	blocked, err := c.evaluated(evaluating, evalID)
	if err != nil {
		return nil, err
	}

	patience, late := callPatience, errors.New("it placed the job and lists no allocation")
	switch {
	case blocked == nil:
	case among != nil:
		if !f.vacate(c, among) {
			return nil, errNoRoom
		}
		patience, late = vacatePatience, errNoRoom
	default:
		if err := c.hopeless(ctx, blocked, want); err != nil {
			return nil, err
		}
		defer f.crowd(c)()
		text := fmt.Sprintf("waiting for %d cores and %d MiB on a node of pool %s", want.cores, want.memoryMiB, c.name)
		patience, late = need.Limit, &contract.Refusal{Reason: contract.QueueWaitExceeded, Detail: "waiting_on=pool; " + text}
		if f.vacate(c, nil) {
			patience = max(patience, vacatePatience)
		}
		if err := need.Waiting(text); err != nil {
			return nil, err
		}
	}
	waiting, stop := context.WithTimeoutCause(ctx, patience, late)
	defer stop()
	nodeID, err := c.placed(waiting, a.token)
	if err != nil {
		if cause := context.Cause(waiting); cause != nil {
			err = cause
		}
		return nil, err
	}
	a.node, err = c.node(ctx, nodeID)
	return a, err
}

// hopeless refuses a job that no node of the pool could take even if it were empty.
func (c *cluster) hopeless(ctx context.Context, blocked *nomad.AllocationMetric, want claim) error {
	if blocked.NodesExhausted == 0 && len(blocked.QuotaExhausted) == 0 {
		return &contract.Refusal{Reason: contract.Unreachable, Detail: fmt.Sprintf(
			"pool %s has no open node (constraints that ruled some out: %q); a node must be ready and eligible, with raw_exec and meta.%s",
			c.name, slices.Sorted(maps.Keys(blocked.ConstraintFiltered)), hostKey)}
	}
	nodes, err := c.list(ctx)
	if err != nil || slices.ContainsFunc(nodes, func(n *nomad.NodeListStub) bool {
		return n.NodeResources == nil || claim{len(n.NodeResources.Cpu.ReservableCpuCores), int(n.NodeResources.Memory.MemoryMB)}.covers(want)
	}) {
		return err
	}
	return &contract.Refusal{Reason: contract.RunnerFull, Detail: fmt.Sprintf(
		"no node of pool %s has %d reservable cores and %d MiB; claim less, or set reservable_cores on the nodes", c.name, want.cores, want.memoryMiB)}
}
