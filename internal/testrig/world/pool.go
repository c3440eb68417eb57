package world

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

// PoolHost names a world's pool.
const PoolHost = "pool:team"

// agentConfig keeps an agent to its own loopback address: it looks for no cloud, Vault or update,
// and for Consul, which cannot be turned off, only there.
const agentConfig = `name = %q
data_dir = %q
bind_addr = %[3]q
disable_update_check = true
log_level = "WARN"
advertise {
  http = %[3]q
  rpc = %[3]q
  serf = %[3]q
}
consul {
  address = "%[3]s:8500"
  auto_advertise = false
  server_auto_join = false
  client_auto_join = false
}
vault {
  enabled = false
}
`

const serverConfig = `server {
  enabled = true
  bootstrap_expect = 1
  min_heartbeat_ttl = "2s"
  heartbeat_grace = "10s"
}
`

const nodeConfig = `client {
  enabled = true
  servers = [%q]
  network_interface = "lo"
  cpu_total_compute = 2000
  reservable_cores = "0-1"
  gc_disk_usage_threshold = 100
  gc_inode_usage_threshold = 100
  meta {
    motor_ssh = %q
  }
  options = {
    "driver.allowlist" = "raw_exec"
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
  }
}
plugin "raw_exec" {
  config {
    enabled = true
    no_cgroups = true
  }
}
`

// Pool is a real Nomad server and two nodes of two cores each, every node with an sshd of its own.
type Pool struct {
	API    *nomad.Client // straight to the server
	Link   *testrig.Link // the client's way to the server
	Server *Agent
	Nodes  []*Node
	// Config is the member of the client's config that names the pool.
	Config string

	w *World
}

// Agent is one Nomad process, under an unprivileged account.
type Agent struct {
	machine *testrig.Machine
	program string
	address string
	t       testrig.T
	cmd     *exec.Cmd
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
	t := w.t
	t.Helper()
	source, err := exec.LookPath("nomad")
	testrig.Check(t, err)
	content, err := os.ReadFile(source)
	testrig.Check(t, err)
	program := testrig.TempDir(t) + "/nomad" // where the agents' account can read it
	testrig.Check(t, testrig.WriteProgram(program, content))

	// Each agent has its own address, and so Nomad's usual ports.
	network := fmt.Sprintf("127.%d.%d.", 100+rand.IntN(100), rand.IntN(256))
	newAgent := func(name string, host int, config string) *Agent {
		a := &Agent{machine: w.NewServer(testrig.ServerOptions{}).Machine, program: program, address: fmt.Sprint(network, host), t: t}
		a.machine.Write(testrig.Files{"nomad.hcl": fmt.Sprintf(agentConfig, name, a.machine.Path("data"), a.address) + config})
		t.Cleanup(a.Kill)
		a.Start()
		return a
	}
	p := &Pool{w: w, Server: newAgent("server", 1, serverConfig)}
	p.API, err = nomad.NewClient(&nomad.Config{Address: "http://" + p.Server.address + ":4646"})
	testrig.Check(t, err)
	p.AwaitLeader()
	for i, name := range []string{"one", "two"} {
		n := &Node{Name: name, SSHD: w.NewServer(testrig.ServerOptions{})}
		n.Link = testrig.NewLink(t, n.SSHD.Addr, roundTrip)
		n.Agent = newAgent(name, 2+i, fmt.Sprintf(nodeConfig, p.Server.address+":4647", name))
		w.Client.AddHost(name, n.SSHD, n.Link.Addr)
		p.Nodes = append(p.Nodes, n)
	}
	p.ShareMounts()
	for _, n := range p.Nodes {
		p.AwaitStatus(n, nomad.NodeStatusReady)
	}
	p.Link = testrig.NewLink(t, p.Server.address+":4646", roundTrip)
	p.Config = fmt.Sprintf(`"pools": {"team": {"address": "http://%s", "memory": "64M"}}`, p.Link.Addr)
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
		leader, _ := p.API.Status().Leader()
		return leader != ""
	})
}

// AwaitStatus waits until Nomad says this of a node.
func (p *Pool) AwaitStatus(n *Node, status string) {
	p.w.t.Helper()
	testrig.Eventually(p.w.t, "node "+n.Name+" to be "+status, func() bool {
		nodes, _, _ := p.API.Nodes().List(nil)
		i := slices.IndexFunc(nodes, func(stub *nomad.NodeListStub) bool { return stub.Name == n.Name && stub.Status == status })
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

// Start starts the agent on the data that it has.
func (a *Agent) Start() {
	a.t.Helper()
	a.cmd = a.machine.Command(a.program, "agent", "-config", "nomad.hcl")
	testrig.Check(a.t, a.cmd.Start())
}

// Kill ends the agent at once. Its tasks go on, as they do when Nomad crashes.
func (a *Agent) Kill() {
	if a.cmd != nil {
		_ = a.cmd.Process.Kill()
		_ = a.cmd.Wait() // it was killed
		a.cmd = nil
	}
}
