package world

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

// ServerRPC is where nodes find the server, within the agents' network.
const ServerRPC = "127.0.0.1:4647"

// agentConfig is read after an agent's own. It keeps the agent to one loopback address, and from looking for any cloud,
// Consul, Vault or update. It also fits a node to a machine that it shares.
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
  auto_advertise = false
  server_auto_join = false
  client_auto_join = false
}
vault {
  enabled = false
}
client {
  network_interface = "lo"
  cpu_total_compute = 2000
  reservable_cores = "0-1"
  gc_disk_usage_threshold = 100
  gc_inode_usage_threshold = 100
  options = {
    "driver.allowlist" = "raw_exec"
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
  }
}
`

// agentNetwork is a network namespace with nothing but loopback, in which all of a pool's agents run.
type agentNetwork struct {
	// api is the path of a Unix socket that leads to the server's API: the only way in.
	api     string
	pid     int
	program string
	agents  int
	w       *World
}

func (w *World) newAgentNetwork() *agentNetwork {
	t := w.t
	t.Helper()
	source, err := exec.LookPath("nomad")
	testrig.Check(t, err)
	n := &agentNetwork{w: w, program: testrig.TempDir(t) + "/nomad"} // where the agents' account can read it
	testrig.Check(t, testrig.WriteProgram(n.program, []byte(testrig.ReadFile(t, source))))

	machine := w.NewServer(testrig.ServerOptions{}).Machine
	n.api = machine.Path("api")
	cmd := machine.Command("unshare", "--user", "--map-current-user", "--keep-caps", "--net", "sh", "-ec",
		`ip link set lo up; exec socat UNIX-LISTEN:api,fork,backlog=128 TCP:127.0.0.1:4646,nodelay 2>/dev/null`)
	cmd.Stderr = os.Stderr
	testrig.Check(t, cmd.Start())
	t.Cleanup(func() { kill(cmd) })
	n.pid = cmd.Process.Pid
	testrig.Eventually(t, "Nomad's network", func() bool {
		_, err := os.Stat(n.api)
		return err == nil
	})
	return n
}

// Agent is one Nomad process, under an unprivileged account.
type Agent struct {
	machine *testrig.Machine
	network *agentNetwork
	cmd     *exec.Cmd
}

// newAgent starts an agent. Each has its own address, and so Nomad's usual ports; the first is the server.
func (n *agentNetwork) newAgent(name, config string) *Agent {
	n.agents++
	a := &Agent{machine: n.w.NewServer(testrig.ServerOptions{}).Machine, network: n}
	a.machine.Write(testrig.Files{
		"own.hcl": config, "tmp/.keep": "",
		"rig.hcl": fmt.Sprintf(agentConfig, name, a.machine.Path("data"), fmt.Sprint("127.0.0.", n.agents)),
	})
	a.machine.Setenv("TMPDIR", a.machine.Path("tmp")) // for the sockets of its plugins
	n.w.t.Cleanup(a.end)
	a.Start()
	return a
}

// Start starts the agent on the data that it has.
func (a *Agent) Start() {
	t := a.network.w.t
	t.Helper()
	a.cmd = a.machine.Command("nsenter", "--target", strconv.Itoa(a.network.pid), "--user", "--net", "--preserve-credentials",
		"sh", "-c", `exec "$0" agent -config own.hcl -config rig.hcl >>nomad.log 2>&1`, a.network.program)
	testrig.Check(t, a.cmd.Start())
}

// Kill ends the agent at once. Its tasks go on, as they do when Nomad crashes.
func (a *Agent) Kill() {
	if a.cmd != nil {
		kill(a.cmd)
		a.cmd = nil
	}
}

// holders returns the processes of the agent's allocations.
func (a *Agent) holders() []testrig.Process {
	return slices.DeleteFunc(a.machine.Processes(), func(p testrig.Process) bool { return !slices.Contains(p.Args, "motor-lease") })
}

// end stops the tasks as Nomad would, so that they remove their pipes. It first ends what could start another.
func (a *Agent) end() {
	w := a.network.w
	a.Kill()
	testrig.Eventually(w.t, "Nomad's tasks to end", func() bool {
		holders := a.holders()
		for _, p := range a.machine.Processes() {
			if len(p.Args) > 1 && p.Args[1] == "executor" {
				p.Signal(os.Kill)
			}
		}
		for _, p := range holders {
			p.Signal(syscall.SIGTERM)
		}
		return len(holders) == 0
	})
	if w.failed() {
		w.t.Logf("--- nomad\n%s", tail(testrig.ReadFile(w.t, a.machine.Path("nomad.log")), 600))
	}
}

func kill(cmd *exec.Cmd) {
	_ = cmd.Process.Kill()
	_ = cmd.Wait() // it was killed
}
