package main

import (
	"io"
	"os/exec"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

// The doors.
const (
	serviceDoor = "service"
	daemonDoor  = "daemon"
	mcpDoor     = "mcp"
	poolDoor    = "pool"
)

func doorNames() []string { return []string{serviceDoor, daemonDoor, mcpDoor, poolDoor} }

// motor is motor behind one door, in a world of its own.
type motor struct {
	contender
	t     *scope
	world *world.World
	far   *testrig.Link // unused by the pool, whose nodes have their own
	// open sends later runs over one link, and starts the client if it is stopped.
	open func(host string)
	host string // of the link in use; empty while the client is stopped
	// config is what the door itself needs in the client's config, with a comma after it.
	config string
	// callTool is set for MCP.
	callTool func(name string, arguments toolArguments) toolReply
}

func (b *bench) newMotor(door string) *motor {
	w := world.New(b.t, b.binary, world.Options{})
	m := &motor{t: b.t, world: w, far: testrig.NewLink(b.t, w.Server.Addr, farRoundTrip)}
	m.contender = contender{name: door, run: m.commandLine}
	w.Client.AddHost(nearHost, w.Server, w.Server.Addr)
	w.Client.AddHost(farHost, w.Server, m.far.Addr)
	m.open = func(host string) { w.Client.Setenv("CK_MOTOR_HOST", host) }
	switch door {
	case daemonDoor:
		m.useDaemon()
	case mcpDoor:
		m.useMCP()
	case poolDoor:
		m.usePool()
	}
	return m
}

// reach sends later runs over one link, and opens it with a run from the world's own tiny checkout.
func (m *motor) reach(host string) {
	if host != m.host {
		m.host = host
		m.open(host)
		m.world.Run("true").OK()
	}
}

// configure replaces the client's config. The next reach starts the client afresh.
func (m *motor) configure(members string) {
	m.world.Configure(m.config + members)
	m.world.Motor("service", "stop").OK()
	m.host = ""
}

// command is the binary itself, without the rig's mark, which would add a program's start to the time.
func (m *motor) command(dir string, args ...string) *exec.Cmd {
	cmd := exec.Command(m.world.Binary, args...)
	cmd.Dir, cmd.Env = dir, m.world.Client.Env
	return cmd
}

func (m *motor) commandLine(j job, stdout io.Writer) {
	runCommand(m.t, m.command(j.dir, "run", "--", j.script), stdout)
}

// memory returns the resident size of the processes in these roles.
func (m *motor) memory(roles ...world.Role) (total int64) {
	for _, p := range m.world.Processes(roles...) {
		total += p.Memory()
	}
	return total
}
