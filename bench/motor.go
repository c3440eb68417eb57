package main

import (
	"io"
	"net"
	"os/exec"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/daemon"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

func doorNames() []string { return []string{"service", "daemon"} }

// motor is motor behind one door, in a world of its own.
type motor struct {
	contender
	t      *scope
	world  *world.World
	far    *testrig.Link
	cortex *world.Cortex // nil unless the door is the daemon
	host   string        // of the link in use; empty while the client is stopped
}

func (b *bench) newMotor(door string) *motor {
	w := world.New(b.t, b.binary, world.Options{})
	m := &motor{t: b.t, world: w, far: testrig.NewLink(b.t, w.Server.Addr, farRoundTrip)}
	m.contender = contender{name: door, run: m.commandLine}
	w.Client.AddHost(nearHost, w.Server, w.Server.Addr)
	w.Client.AddHost(farHost, w.Server, m.far.Addr)
	if door == "daemon" {
		w.Client.AddHost(world.ModuleHost, w.Server, w.Server.Addr, "Include port")
		m.cortex = w.SetUpCortex(daemon.Options{})
	}
	return m
}

// reach sends later runs over one link, and opens it with a run from the world's own tiny checkout.
func (m *motor) reach(host string) {
	if host == m.host {
		return
	}
	m.host = host
	if m.cortex == nil {
		m.world.Client.Setenv("CK_MOTOR_HOST", host)
	} else {
		// The module has one alias, which it resolves when it starts.
		_, port, err := net.SplitHostPort(map[string]string{nearHost: m.world.Server.Addr, farHost: m.far.Addr}[host])
		testrig.Check(m.t, err)
		m.world.Client.Write(testrig.Files{".ssh/port": "Port " + port + "\n"})
		m.cortex.StartModule(`"admit_direct_exec": true`)
		m.cortex.AwaitHealth("")
	}
	m.world.Run("true").OK()
}

// configure replaces the client's config. The next reach starts the client afresh.
func (m *motor) configure(members string) {
	m.world.Configure(members)
	if m.cortex == nil {
		m.world.Motor("service", "stop").OK()
	}
	m.host = ""
}

// commandLine starts the binary itself, without the rig's mark, which would add a program's start to the time.
func (m *motor) commandLine(j job, stdout io.Writer) {
	cmd := exec.Command(m.world.Binary, "run", "--", j.script)
	cmd.Dir, cmd.Env = j.dir, m.world.Client.Env
	runCommand(m.t, cmd, stdout)
}

// memory returns the resident size of the processes in these roles.
func (m *motor) memory(roles ...world.Role) (total int64) {
	for _, p := range m.world.Processes(roles...) {
		total += p.Memory()
	}
	return total
}
