package world

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/cortexkit/ck-motor/internal/client/fleet/broker"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// PoolHost names a world's pool.
const PoolHost = "pool:team"

const serverConfig = `server {
  enabled = true
  bootstrap_expect = 1
  min_heartbeat_ttl = "2s"
  heartbeat_grace = "15s"
}
`

const nodeConfig = `client {
  enabled = true
  servers = ["` + ServerRPC + `"]
  meta {
    motor_ssh = "NODE"
  }
}
plugin "raw_exec" {
  config {
    enabled = true
    no_cgroups = true
  }
}
`

// PoolOptions says how a pool differs from a plain one.
type PoolOptions struct {
	// Server is added to the server's config. Client is then how the rig reaches it, but for the address.
	Server string
	Client nomad.Config
	// Led, if set, is called when the server has a leader, before the nodes join.
	Led func(*nomad.Client)
	// Node replaces the nodes' config. NODE in it stands for each one's ssh alias.
	Node string
}

// Pool is a real Nomad server and two nodes of two cores each, every node with an sshd of its own.
type Pool struct {
	API    *nomad.Client // the test's own way to the server
	Link   *testrig.Link // the client's way to the server
	Server *Agent
	Nodes  []*Node
	// Config is the member of the client's config that names the pool.
	Config string

	w *World
}

// Node is a machine of a Pool. A job finds its Name, which is also its ssh alias, in $NODE.
type Node struct {
	*Agent
	ID, Name string
	SSHD     *testrig.Server
	Link     *testrig.Link // the client's way to SSHD
}

// BehindPool sends the world's later commands to a new pool, in which a job reserves both cores of a node by default.
// It replaces the client's config. Nomad and the nodes are a round trip away.
func (w *World) BehindPool(roundTrip time.Duration) *Pool {
	w.t.Helper()
	return w.BehindPoolOf(roundTrip, PoolOptions{})
}

// BehindPoolOf is BehindPool with options.
func (w *World) BehindPoolOf(roundTrip time.Duration, options PoolOptions) *Pool {
	t := w.t
	t.Helper()
	testrig.Check(t, provide(filepath.Join(filepath.Dir(w.Binary), broker.Program), Variant{}))
	network := w.newAgentNetwork()
	p := &Pool{w: w, Server: network.newAgent("server", serverConfig+options.Server)}
	scheme := "http://"
	if options.Client.TLSConfig != nil {
		scheme = "https://"
	}
	options.Client.Address = scheme + testrig.NewLink(t, network.api, 0).Addr
	var err error
	p.API, err = nomad.NewClient(&options.Client)
	testrig.Check(t, err)
	if p.AwaitLeader(); options.Led != nil {
		options.Led(p.API)
	}
	for _, name := range []string{"one", "two"} {
		n := &Node{Name: name, SSHD: w.NewServer(testrig.ServerOptions{})}
		n.Link = testrig.NewLink(t, n.SSHD.Addr, roundTrip)
		n.Agent = network.newAgent(name, strings.ReplaceAll(cmp.Or(options.Node, nodeConfig), "NODE", name))
		w.Client.AddHost(name, n.SSHD, n.Link.Addr)
		p.Nodes = append(p.Nodes, n)
	}
	p.ShareMounts()
	for _, n := range p.Nodes {
		p.AwaitStatus(n, nomad.NodeStatusReady)
	}
	p.Link = testrig.NewLink(t, network.api, roundTrip)
	p.Config = fmt.Sprintf(`"pools": {"team": {"address": %q, "memory": "64M"}}`, scheme+p.Link.Addr)
	w.Configure(p.Config)
	w.Client.Setenv("CK_MOTOR_HOST", PoolHost)
	return p
}

// ShareMounts lets jobs on the nodes reach the gates and witnesses that the world has made so far.
func (p *Pool) ShareMounts() {
	for _, n := range p.Nodes {
		node := *p.w
		node.Runner, node.runner = n.SSHD.Machine, &runnerConfig{mounts: p.w.runner.mounts}
		node.ConfigureRunner(fmt.Sprintf(`"vcpus": 2, "env": {"NODE": %q}`, n.Name))
	}
}

// Node returns the node of that name.
func (p *Pool) Node(name string) *Node {
	p.w.t.Helper()
	i := slices.IndexFunc(p.Nodes, func(n *Node) bool { return n.Name == name })
	if i < 0 {
		p.w.t.Fatalf("%q is not a node", name)
	}
	return p.Nodes[i]
}

// AwaitLeader waits until the server takes requests.
func (p *Pool) AwaitLeader() {
	p.w.t.Helper()
	testrig.Eventually(p.w.t, "Nomad to have a leader", func() bool {
		// A leader is named before it takes requests. This read needs it to, and needs no token.
		leader, _ := p.API.Status().Leader()
		_, _, err := p.API.Namespaces().List(nil)
		return leader != "" && err == nil
	})
}

// AwaitStatus waits until Nomad says this of a node, and knows of its driver.
func (p *Pool) AwaitStatus(n *Node, status string) {
	p.w.t.Helper()
	testrig.Eventually(p.w.t, "node "+n.Name+" to be "+status, func() bool {
		nodes, _, _ := p.API.Nodes().List(nil)
		i := slices.IndexFunc(nodes, func(stub *nomad.NodeListStub) bool {
			return stub.Name == n.Name && stub.Status == status && stub.Drivers["raw_exec"] != nil && stub.Drivers["raw_exec"].Healthy
		})
		if i >= 0 {
			n.ID = nodes[i].ID
		}
		return i >= 0
	})
}

// Allocations returns the names of the nodes of all allocations that hold capacity, sorted.
func (p *Pool) Allocations() (nodes []string) {
	p.w.t.Helper()
	allocations, _, err := p.API.Allocations().List(nil)
	testrig.Check(p.w.t, err)
	for _, a := range allocations {
		if a.ClientStatus == nomad.AllocClientStatusPending || a.ClientStatus == nomad.AllocClientStatusRunning {
			nodes = append(nodes, a.NodeName)
		}
	}
	slices.Sort(nodes)
	return nodes
}

// Pipes returns the named pipes of the pool's allocations, past and present, that exist.
func (p *Pool) Pipes() (paths []string) {
	p.w.t.Helper()
	allocations, _, err := p.API.Allocations().List(nil)
	testrig.Check(p.w.t, err)
	for _, a := range allocations {
		path := wire.LeasePath(strings.TrimPrefix(a.JobID, "motor-"))
		if _, err := os.Lstat(path); err == nil {
			paths = append(paths, path)
		}
	}
	return paths
}

// StopJobs ends every job that Nomad has, as an operator might, and waits until their tasks are gone.
func (p *Pool) StopJobs() {
	p.w.t.Helper()
	jobs, _, err := p.API.Jobs().List(nil)
	testrig.Check(p.w.t, err)
	for _, job := range jobs {
		_, _, err := p.API.Jobs().Deregister(job.ID, false, nil)
		testrig.Check(p.w.t, err)
	}
	p.AwaitEmpty()
}

// AwaitEmpty waits until no allocation is left, nor any pipe of one.
func (p *Pool) AwaitEmpty() {
	p.w.t.Helper()
	if !testrig.Within(testrig.Patience, func() bool { return p.Allocations() == nil && p.Pipes() == nil }) {
		p.w.t.Fatalf("allocations are left on %q, and the pipes %q", p.Allocations(), p.Pipes())
	}
}
