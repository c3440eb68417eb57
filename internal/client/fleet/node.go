package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/cortexkit/ck-motor/internal/client/fleet/broker"
	"github.com/cortexkit/ck-motor/internal/config"
)

// parallelCalls bounds the calls that one operation has open.
const parallelCalls = 16

// Node is one machine of a pool.
type Node struct {
	broker.Node
	// Fault says why Host cannot be used: Nomad did not give it, or it is no SSH destination.
	Fault error
}

// read asks Nomad about a node.
func (c *cluster) read(ctx context.Context, id string) (Node, error) {
	reply, err := c.call(ctx, callPatience, broker.Call{Op: broker.Read, NodeID: id})
	node := Node{Node: reply.Node}
	if _, nested := config.PoolName(node.Host); config.CheckHost(node.Host) != nil || nested || node.Host == "local" {
		node.Fault = fmt.Errorf("its meta.%s, %q, is not an SSH destination", broker.HostKey, node.Host)
	}
	return node, err
}

// reread reads a listed node, unless it has not changed since the last time.
func (f *Fleet) reread(ctx context.Context, c *cluster, listed broker.Node) (Node, error) {
	f.mu.Lock()
	node, seen := f.seen[member{c.name, listed.ID}]
	f.mu.Unlock()
	if seen && node.Revision == listed.Revision {
		return node, nil
	}
	node, err := c.read(ctx, listed.ID)
	if err == nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.seen[member{c.name, listed.ID}] = node
	}
	return node, err
}

func (f *Fleet) forgetDeparted(pool string, known []broker.Node) {
	listed := make(map[string]bool, len(known))
	for _, node := range known {
		listed[node.ID] = true
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.seen, func(m member, _ Node) bool { return m.pool == pool && !listed[m.nodeID] })
}

// readAll reads listed nodes, and returns those that are or may be runners, by name.
// A read that fails is that node's Fault.
func (f *Fleet) readAll(ctx context.Context, c *cluster, known []broker.Node) []Node {
	nodes := make([]Node, len(known))
	var reading errgroup.Group
	reading.SetLimit(parallelCalls)
	for i, stub := range known {
		reading.Go(func() error {
			switch node, err := f.reread(ctx, c, stub); {
			case err != nil:
				nodes[i] = Node{stub, err}
			case node.Host != "":
				nodes[i] = node
			}
			return nil
		})
	}
	_ = reading.Wait() // None fails.
	nodes = slices.DeleteFunc(nodes, func(n Node) bool { return n.ID == "" })
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

func (c *cluster) list(ctx context.Context) ([]broker.Node, error) {
	reply, err := c.call(ctx, callPatience, broker.Call{Op: broker.List})
	return reply.Nodes, err
}

// Nodes returns a pool's runners, up or down, or, given a workspace, those of them that may hold it.
func (f *Fleet) Nodes(ctx context.Context, pool, workspace string) ([]Node, error) {
	c, err := f.cluster(ctx, pool, func(string) {})
	if err != nil {
		return nil, err
	}
	known, err := c.list(ctx)
	if err != nil {
		return nil, err
	}
	f.forgetDeparted(pool, known)
	if workspace != "" {
		ids := f.warmth.nodes(pool, workspace)
		known = slices.DeleteFunc(known, func(n broker.Node) bool { return !slices.Contains(ids, n.ID) })
	}
	return f.readAll(ctx, c, known), nil
}

// Dropped notes that a node no longer holds a workspace.
func (f *Fleet) Dropped(pool, workspace string, node Node) {
	f.remembered(f.warmth.forget(pool, workspace, node.ID))
}
