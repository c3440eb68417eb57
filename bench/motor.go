package main

import (
	"io"
	"os/exec"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

func doorNames() []string { return []string{"service"} }

// motor is motor behind one door, in a world of its own.
type motor struct {
	contender
	t     *scope
	world *world.World
	far   *testrig.Link
}

func (b *bench) newMotor(door string) *motor {
	w := world.New(b.t, b.binary, world.Options{})
	m := &motor{t: b.t, world: w, far: testrig.NewLink(b.t, w.Server.Addr, farRoundTrip)}
	w.Client.AddHost(nearHost, w.Server, w.Server.Addr)
	w.Client.AddHost(farHost, w.Server, m.far.Addr)
	m.contender = contender{name: door, run: m.commandLine}
	return m
}

// reach starts the resident processes and opens the link, with a run from the world's own tiny checkout.
func (m *motor) reach(host string) { m.world.Run("true", "--host", host).OK() }

// configure replaces the client's config and stops the client, so that it starts afresh.
func (m *motor) configure(members string) {
	m.world.Configure(members)
	m.stop()
}

func (m *motor) stop() { m.world.Motor("service", "stop").OK() }

// commandLine starts the binary itself, without the rig's mark, which would add a program's start to the time.
func (m *motor) commandLine(j job, stdout io.Writer) {
	cmd := exec.Command(m.world.Binary, "run", "--host", j.host, "--", j.script)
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
