package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
)

const (
	// hostKey is the key in a node's metadata that holds its SSH destination.
	hostKey = "motor_ssh"
	// callPatience bounds one call to Nomad, beyond any time that it was asked to block.
	callPatience = 5 * time.Second
	// parallelCalls bounds the calls that one operation has open.
	parallelCalls = 16
)

// Node is one machine of a pool.
type Node struct {
	ID, Name string
	// Host is its SSH destination.
	Host string
	// Closed says why it takes no new work, or is empty.
	Closed string
}

// cluster is one pool's Nomad.
type cluster struct {
	config.Pool
	name string
	api  *nomad.Client
}

// clusters keeps a client for each pool, and with it the open connections, for as long as its settings stay the same.
type clusters struct {
	mu      sync.Mutex
	clients map[string]connection
}

type connection struct {
	settings string
	api      *nomad.Client
}

func (cs *clusters) get(cfg *config.Client, name string) (*cluster, error) {
	pool, err := cfg.Pool(name)
	if err != nil {
		return nil, &contract.Refusal{Reason: contract.Unreachable, Detail: err.Error()}
	}
	variables := slices.DeleteFunc(os.Environ(), func(pair string) bool { return !strings.HasPrefix(pair, "NOMAD_") })
	settings := strings.Join(append(variables, pool.Address), "\x00")

	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := &cluster{Pool: pool, name: name, api: cs.clients[name].api}
	if c.api != nil && cs.clients[name].settings == settings {
		return c, nil
	}
	options := nomad.DefaultConfig()
	options.Address = cmp.Or(pool.Address, options.Address)
	if c.api, err = nomad.NewClient(options); err != nil {
		return nil, c.failure(err)
	}
	cs.clients[name] = connection{settings, c.api}
	return c, nil
}

// failure makes a refusal of an error from Nomad. Nomad is never given a command, so nothing has run.
func (c *cluster) failure(err error) error {
	remedy := "check the pool's address and that Nomad has a leader (`nomad status`)"
	if response, ok := errors.AsType[nomad.UnexpectedResponseError](err); ok && response.StatusCode() == 403 {
		remedy = "set NOMAD_TOKEN to a token that may submit jobs and read nodes"
	}
	return &contract.Refusal{Reason: contract.Unreachable, Detail: fmt.Sprintf("Nomad, for pool %s: %v; %s", c.name, err, remedy)}
}

// query runs one read. With a non-zero index it blocks until something newer exists, for a while at most.
func query[T any](ctx context.Context, index uint64, read func(*nomad.QueryOptions) (T, *nomad.QueryMeta, error)) (T, uint64, error) {
	options := &nomad.QueryOptions{WaitIndex: index}
	if index > 0 {
		options.WaitTime = 20 * time.Second
	}
	ctx, stop := context.WithTimeout(ctx, options.WaitTime+callPatience)
	defer stop()
	value, meta, err := read(options.WithContext(ctx))
	if err != nil {
		return value, 0, err
	}
	return value, meta.LastIndex, nil
}

func (c *cluster) node(ctx context.Context, id string) (Node, error) {
	info, _, err := query(ctx, 0, func(q *nomad.QueryOptions) (*nomad.Node, *nomad.QueryMeta, error) { return c.api.Nodes().Info(id, q) })
	if err != nil {
		return Node{}, err
	}
	node := Node{ID: id, Name: info.Name, Host: info.Meta[hostKey]}
	_, nested := config.PoolName(node.Host)
	switch {
	case config.CheckHost(node.Host) != nil || nested || node.Host == "local":
		node.Closed = fmt.Sprintf("its meta.%s, %q, is not an SSH destination", hostKey, node.Host)
		node.Host = ""
	case info.Status != nomad.NodeStatusReady:
		node.Closed = "Nomad says that it is " + info.Status
	case info.Drain:
		node.Closed = "it is draining"
	case info.SchedulingEligibility != nomad.NodeSchedulingEligible:
		node.Closed = "it is not eligible"
	}
	return node, nil
}

func (c *cluster) list(ctx context.Context) ([]*nomad.NodeListStub, error) {
	stubs, _, err := query(ctx, 0, func(q *nomad.QueryOptions) ([]*nomad.NodeListStub, *nomad.QueryMeta, error) {
		q.Params = map[string]string{"resources": "true"}
		return c.api.Nodes().List(q)
	})
	pool := cmp.Or(c.NodePool, nomad.NodePoolDefault)
	return slices.DeleteFunc(stubs, func(n *nomad.NodeListStub) bool { return pool != nomad.NodePoolAll && n.NodePool != pool }), err
}

// nodes returns the nodes that are up and name an SSH destination, by name.
func (c *cluster) nodes(ctx context.Context) ([]Node, error) {
	stubs, err := c.list(ctx)
	if err != nil {
		return nil, err
	}
	nodes := make([]Node, len(stubs))
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(parallelCalls)
	for i, stub := range stubs {
		if stub.Status != nomad.NodeStatusDown {
			calls.Go(func() (err error) {
				nodes[i], err = c.node(ctx, stub.ID)
				return err
			})
		}
	}
	err = calls.Wait()
	nodes = slices.DeleteFunc(nodes, func(n Node) bool { return n.Host == "" })
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes, err
}
