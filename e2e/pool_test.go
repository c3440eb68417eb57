package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/daemon"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
	"github.com/cortexkit/ck-motor/internal/wire"
)

type poolWorld struct {
	*world.World
	pool    *world.Pool
	t       *testing.T
	witness *world.Witness
}

func newPoolWorld(t *testing.T) poolWorld {
	return poolAround(t, newWorld(t, world.Options{}), world.PoolOptions{})
}

// poolAround puts a world behind a pool whose nodes have the runner's program in place.
func poolAround(t *testing.T, w *world.World, options world.PoolOptions) poolWorld {
	p := poolWorld{World: w, t: t, witness: w.NewWitness(), pool: w.BehindPoolOf(0, options)}
	for _, node := range p.pool.Nodes {
		node.SSHD.Write(testrig.Files{wire.RunnerBin + "/.keep": ""})
		testrig.Check(t, os.Link(w.Binary, node.SSHD.Path(wire.RunnerBin+"/ck-motor")))
	}
	return p
}

// elsewhere is the same world in a checkout of its own.
func (w poolWorld) elsewhere() poolWorld {
	w.World = w.In(testrig.NewCheckout(w.t, testrig.Files{"README": "hello\n"}).Dir)
	return w
}

// hold starts a job that tells the witness its name and runs until release, and returns its node.
func (w poolWorld) hold(name string) (node *world.Node, call *world.Call, release func()) {
	gate := w.NewGate()
	w.pool.ShareMounts()
	call = w.Start(w.witness.Tell(name) + `; echo "$NODE"; ` + gate.Wait + "; exit 7")
	testrig.Eventually(w.t, "the job to start", func() bool { return call.Stdout() != "" || call.Ended() })
	if call.Ended() {
		w.t.Fatal(call.Wait())
	}
	return w.pool.Node(strings.TrimSpace(call.Stdout())), call, gate.Open
}

func (w poolWorld) where() string { return strings.TrimSpace(w.Run(`echo "$NODE"`).OK().Stdout) }

// settled checks that exactly these jobs ran, each once, and waits until no allocation is left.
func (w poolWorld) settled(ran ...string) {
	w.t.Helper()
	w.pool.AwaitEmpty()
	if heard := w.witness.Heard(); !slices.Equal(heard, ran) {
		w.t.Errorf("ran %q, want %q", heard, ran)
	}
}

func TestAPoolSpreadsJobsAndReturnsToTheWarmNode(t *testing.T) {
	t.Parallel()
	a := newPoolWorld(t)
	b, c := a.elsewhere(), a.elsewhere()
	nodeA, callA, releaseA := a.hold("a")
	nodeB, callB, releaseB := b.hold("b")
	if nodeA == nodeB {
		t.Fatalf("both jobs are on node %s", nodeA.Name)
	}
	if list := a.Motor("ps").OK().Stdout; !strings.Contains(list, " one:") || !strings.Contains(list, " two:") {
		t.Errorf("ps:\n%s", list)
	}
	a.Motor("attach", callA.JobID(), "--status").OK()

	// The pool is full. The third job waits, through the death of the companion, and still sees its checkout as it was submitted.
	third := c.Start("cat README")
	third.Await("waiting for 2 cores")
	c.Write(testrig.Files{"README": "edited while waiting\n"})
	if killed := a.Kill(world.Broker); killed != 1 {
		t.Errorf("%d companions ran", killed)
	}
	a.Motor("cancel", callB.JobID()).OK()
	callB.Wait().Expect(203)
	third.Wait().OK().Prints("hello\n")
	releaseA()
	releaseB()
	callA.Wait().Expect(7)
	a.Run("true", "--vcpus", "3").Expect(200).Says(string(contract.RunnerFull))

	a.Motor("service", "stop").OK()
	a.settled("a", "b")
	if gotB, gotA := b.where(), a.where(); gotA != nodeA.Name || gotB != nodeB.Name {
		t.Errorf("the workspaces came back to %s and %s, not %s and %s", gotA, gotB, nodeA.Name, nodeB.Name)
	}
	if report := a.Motor("doctor").Stdout; !strings.Contains(report, "2 of 2 nodes") || !strings.Contains(report, "two: ") {
		t.Errorf("doctor:\n%s", report)
	}

	a.Run("echo $GOMAXPROCS").OK().Prints("2\n")

	// An allocation that is stopped between two runs costs the second only a placement.
	a.pool.StopJobs()
	if got := a.where(); got != nodeA.Name {
		t.Errorf("the workspace went to %s, not %s", got, nodeA.Name)
	}
	if said := a.Motor("drop").OK().Stdout; !strings.HasPrefix(said, "dropped ") {
		t.Errorf("drop: %s", said)
	}

	// Nomad does not know that a runner is closed, so motor moves the job.
	a.Motor("drain", "--host", nodeB.Name).OK()
	if list := a.Motor("ps").OK().Stdout; !strings.Contains(list, nodeB.Name+": admission: ") {
		t.Errorf("ps:\n%s", list)
	}
	if got := b.where(); got != nodeA.Name {
		t.Errorf("a job went to %s, whose runner is draining", got)
	}
}

func TestAJobOutwaitsASlowFirstContactWithItsNode(t *testing.T) {
	t.Parallel()
	w := poolAround(t, newWorld(t, world.Options{Faults: true}), world.PoolOptions{})
	slow := w.pool.Nodes[0]
	_, err := w.pool.API.Nodes().ToggleEligibility(w.pool.Nodes[1].ID, false, nil)
	testrig.Check(t, err)
	gate := w.NewGate()
	slow.SSHD.Write(testrig.Files{".bashrc": gate.Wait})
	call := w.Start(w.witness.Tell("late") + `; echo "$NODE"`)
	testrig.Eventually(t, "the client to call the node", func() bool { return slow.Link.Stats().Connections > 0 || call.Ended() })
	// As if a minute had passed, and the allocation had ended for want of a runner.
	w.pool.StopJobs()
	w.ClientFaults.SkewClock(time.Minute)
	gate.Open()
	call.Wait().OK().Prints(slow.Name + "\n")
	w.Motor("service", "stop").OK()
	w.settled("late")
}

func TestAPoolHonoursADrainAndServesTheModule(t *testing.T) {
	t.Parallel()
	w := newPoolWorld(t)
	node, call, release := w.hold("drained")
	_, err := w.pool.API.Nodes().UpdateDrain(node.ID, &nomad.DrainSpec{Deadline: time.Hour}, false, nil)
	testrig.Check(t, err)
	if w.where() == node.Name {
		t.Error("a job went to the draining node")
	}
	// A deadline stops the allocation, and Nomad starts it again on the other node. The job is untouched.
	_, err = w.pool.API.Nodes().UpdateDrain(node.ID, &nomad.DrainSpec{Deadline: -1}, false, nil)
	testrig.Check(t, err)
	testrig.Eventually(t, "the node to be empty", func() bool { return !slices.Contains(w.pool.Allocations(), node.Name) })
	release()
	call.Wait().Expect(7)
	w.Motor("service", "stop").OK()
	w.settled("drained")

	testrig.Check(t, os.Remove(w.Client.Path(".ssh/id_ed25519")))
	poolOnly := *w.World
	poolOnly.Server = nil // so that the module's usual alias is not defined
	cortex := poolOnly.SetUpCortex(daemon.Options{})
	for _, n := range w.pool.Nodes {
		n.SSHD.Authorize(cortex.Vault.AuthorizedKey())
	}
	cortex.StartModule(`"admit_direct_exec": true, "runner_pool": "team"`)
	cortex.AwaitHealth("")
	if w.where() == node.Name {
		t.Error("the module's job went to the drained node")
	}
}

func TestAPoolSurvivesALostReplyAndItsServer(t *testing.T) {
	t.Parallel()
	w := newPoolWorld(t)
	w.pool.Link.BreakAfter(testrig.Down, 1, testrig.Cut)
	w.Run(w.witness.Tell("unanswered")).Expect(200).Says("Nomad")
	w.pool.Link.Heal()

	_, call, release := w.hold("orphan")
	_, cancelled, _ := w.elsewhere().hold("cancelled")
	w.pool.Server.Kill()
	w.Run(w.witness.Tell("warm")).Expect(200).Says("Nomad")
	w.elsewhere().Run(w.witness.Tell("cold")).Expect(200).Says("Nomad")
	w.Motor("cancel", cancelled.JobID()).OK()
	cancelled.Wait().Expect(203)
	release()
	w.Motor("attach", call.Wait().Expect(7).JobID()).Expect(7)

	w.pool.Server.Start()
	w.pool.AwaitLeader()
	w.settled("orphan", "cancelled")
	// Its nodes find a restarted server in their own time, and until then a refusal is the truth.
	testrig.Eventually(t, "a run to succeed", func() bool { return w.Run("true").Status == 0 })
}

func TestAPoolJobOutlivesItsClientAndItsRunnerWithItsAllocation(t *testing.T) {
	t.Parallel()
	w := newPoolWorld(t)
	node, call, release := w.hold("kept")
	jobID := call.JobID()
	w.elsewhere().where() // leaves an idle allocation on the other node
	call.Signal(os.Kill)
	call.Wait()
	w.Kill(world.Service)
	for _, p := range node.SSHD.Processes() {
		if world.RoleOf(p) == world.Runner {
			p.Signal(os.Kill)
		}
	}
	// The idle one ends only after wire.LeaseLinger, long after the other would have if the runner alone had held it.
	if !testrig.Within(testrig.Patience+wire.LeaseLinger, func() bool { return len(w.pool.Allocations()) < 2 }) ||
		fmt.Sprint(w.pool.Allocations()) != "["+node.Name+"]" {
		t.Fatalf("allocations are on %q; the job is on %s", w.pool.Allocations(), node.Name)
	}
	release()
	w.settled("kept")
	w.Motor("attach", jobID).Expect(7)
}

func TestAJobOnANodeThatIsCutOffIsNotRunAgain(t *testing.T) {
	t.Parallel()
	w := newPoolWorld(t)
	node, call, release := w.hold("cut off")
	w.Motor("ps").OK() // The next must not believe what this one read.
	node.Kill()
	node.Link.Break(testrig.Cut)
	// Nomad still believes in the node, so the next job is moved by motor; later Nomad replaces the lost allocation.
	if w.where() == node.Name {
		t.Error("a job went to the node that is cut off")
	}
	w.pool.AwaitStatus(node, nomad.NodeStatusDown)
	if list := w.Motor("ps").OK().Stdout; !strings.Contains(list, node.Name+": nomad: Nomad says that it is down") {
		t.Errorf("ps:\n%s", list)
	}
	w.Motor("drop").Expect(200).Says("node " + node.Name + " may still hold the workspace")
	release()
	node.Link.Heal()
	node.Start()
	if result := call.Wait(); result.Status != 201 { // it gives up after a minute without contact
		result.Expect(7)
	}
	w.Motor("attach", call.JobID()).Expect(7)
	w.settled("cut off")
}
