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
	w := newWorld(t, world.Options{})
	return poolWorld{World: w, t: t, witness: w.NewWitness(), pool: w.BehindPool(0)}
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
	testrig.Eventually(w.t, "every allocation to end", func() bool { return len(w.pool.Allocations()) == 0 })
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
	if list := a.Motor("ps").OK().Stdout; !strings.Contains(list, "one") || !strings.Contains(list, "two") {
		t.Errorf("ps:\n%s", list)
	}
	a.Motor("attach", callA.JobID(), "--status").OK()

	// The pool is full. The third job waits, and still sees its checkout as it was submitted.
	third := c.Start("cat README")
	third.Await("waiting for 2 cores")
	c.Write(testrig.Files{"README": "edited while waiting\n"})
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
	a.Motor("drop").OK()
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
	cortex := w.SetUpCortex(daemon.Options{})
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
	w.pool.Server.Kill()
	w.Run(w.witness.Tell("warm")).Expect(200).Says("Nomad")
	w.elsewhere().Run(w.witness.Tell("cold")).Expect(200).Says("Nomad")
	release()
	w.Motor("attach", call.Wait().Expect(7).JobID()).Expect(7)

	w.pool.Server.Start()
	w.pool.AwaitLeader()
	w.settled("orphan")
	w.Run("true").OK()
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
	node.Kill()
	node.Link.Break(testrig.Cut)
	// Nomad still believes in the node, so the next job is moved by motor; later Nomad replaces the lost allocation.
	if w.where() == node.Name {
		t.Error("a job went to the node that is cut off")
	}
	w.pool.AwaitStatus(node, nomad.NodeStatusDown)
	release()
	node.Link.Heal()
	node.Start()
	if result := call.Wait(); result.Status != 201 { // it gives up after a minute without contact
		result.Expect(7)
	}
	w.Motor("attach", call.JobID()).Expect(7)
	w.settled("cut off")
}
