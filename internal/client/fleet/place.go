package fleet

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cortexkit/ck-motor/internal/client/fleet/broker"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/fault"
)

// vacatePatience is how long a preferred node gets to report the capacity that this client has just given back.
const vacatePatience = 3 * time.Second

// errNoRoom means that the preferred nodes are full.
var errNoRoom = errors.New("no room")

// place gets a new allocation: on the node where the workspace is warm, else on one that has its repository, else anywhere.
func (f *Fleet) place(ctx context.Context, s *search) (*allocation, error) {
	preferred := f.warmth.preferred(s.Need, s.avoid)
	if s.again != nil {
		preferred = slices.CompactFunc(slices.Insert(preferred, 0, s.again), slices.Equal)
	}
	for _, among := range preferred {
		if a, err := f.placeAmong(ctx, s, among); !errors.Is(err, errNoRoom) {
			return a, err
		}
	}
	return f.placeAmong(ctx, s, nil)
}

func (f *Fleet) placeAmong(ctx context.Context, s *search, among []string) (_ *allocation, err error) {
	c, want := s.cluster, s.claim
	a := &allocation{cluster: c, token: rand.Text(), claim: want}
	defer func() {
		if err != nil {
			// Even if the registration's reply was lost, the job may exist.
			f.giveBack(a)
		}
	}()
	blocked, err := a.reserve(ctx, among, s.avoid)
	if err != nil {
		return nil, err
	}

	patience, late := callPatience, c.explain(&broker.Error{Text: "it placed the job and lists no allocation"})
	switch {
	case blocked == nil:
	case among != nil:
		if freed := f.vacate(c, among) || slices.Equal(among, s.again); !freed || !blocked.Full {
			return nil, errNoRoom
		}
		patience, late = vacatePatience, errNoRoom
	default:
		if err := c.hopeless(ctx, blocked, want); err != nil {
			return nil, err
		}
		defer f.crowd(c)()
		text := fmt.Sprintf("waiting for %d cores and %d MiB on a node of pool %s", want.cores, want.memoryMiB, c.name)
		patience, late = s.Limit, &contract.Refusal{Reason: contract.QueueWaitExceeded, Detail: "waiting_on=pool; " + text}
		if f.vacate(c, nil) {
			patience = max(patience, vacatePatience)
		}
		if err := s.Waiting(text); err != nil {
			return nil, err
		}
	}
	waiting, stop := context.WithTimeoutCause(ctx, patience, late)
	defer stop()
	nodeID, err := a.await(waiting)
	if err != nil {
		if cause := context.Cause(waiting); cause != nil {
			err = cause
		}
		return nil, err
	}
	a.placed = fault.Now()
	a.node, err = c.read(ctx, nodeID)
	return a, err
}

// hopeless refuses a job that no node of the pool could take even if it were empty.
func (c *cluster) hopeless(ctx context.Context, blocked *broker.Blocked, want claim) error {
	if !blocked.Full {
		return &contract.Refusal{Reason: contract.Unreachable, Detail: fmt.Sprintf(
			"pool %s has no open node (constraints that ruled some out: %q); a node must be ready and eligible, with raw_exec and meta.%s",
			c.name, blocked.Constraints, broker.HostKey)}
	}
	nodes, err := c.list(ctx)
	if err != nil || slices.ContainsFunc(nodes, func(n broker.Node) bool { return claim{n.Cores, n.MemoryMiB}.covers(want) }) {
		return err
	}
	return &contract.Refusal{Reason: contract.RunnerFull, Detail: fmt.Sprintf(
		"no node of pool %s has %d reservable cores and %d MiB; claim less, or set reservable_cores on the nodes", c.name, want.cores, want.memoryMiB)}
}
