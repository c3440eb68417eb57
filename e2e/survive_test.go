package e2e

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
	"github.com/cortexkit/ck-motor/internal/wire"
)

func TestAStartedJobOutlivesEveryOtherProcess(t *testing.T) {
	t.Parallel()
	for name, harm := range map[string]func(*world.World){
		"link":    func(w *world.World) { w.Link.Cut() },
		"ssh":     func(w *world.World) { w.Kill(world.SSH) },
		"service": func(w *world.World) { w.Kill(world.Service) },
		"runner":  func(w *world.World) { w.Kill(world.Runner) },
		"all":     func(w *world.World) { w.Kill(world.Runner, world.SSH, world.Service) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, world.Options{Link: true})
			gate := w.NewGate()
			call := w.Start("echo one; " + gate.Wait + "; echo two; echo made >made; exit 7")
			call.Await("one")
			harm(w)
			gate.Open()
			result := call.Wait().Expect(7).Prints("one\ntwo\n")
			if changes := result.Terminal.WorkspaceChanges; !slices.Equal(changes, []string{"made"}) {
				t.Errorf("changes: %q", changes)
			}
			w.Motor("attach", result.JobID()).Expect(7).Prints("one\ntwo\n")
			w.Run("test ! -e made").OK()
		})
	}
}

func TestInputSurvivesACutLinkAndARestartedRunner(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Link: true})
	command := w.RunCommand("cat", "-i")
	stdin, err := command.StdinPipe()
	testrig.Check(t, err)
	call := w.Launch(command)
	var sent string
	for i, harm := range []func(){w.Link.Cut, func() { w.Kill(world.Runner) }, func() {}} {
		line := strings.Repeat(string(rune('a'+i)), 100_000) + "\n"
		_, err := stdin.Write([]byte(line))
		testrig.Check(t, err)
		call.Await(line[:10])
		sent += line
		harm()
	}
	testrig.Check(t, stdin.Close())
	call.Wait().OK().Prints(sent)
}

func TestAQueuedJobIsLostToARestartAndNeverRuns(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	gate, witness := w.NewGate(), w.NewWitness()
	running := w.Start("echo up; " + gate.Wait)
	running.Await("up")
	queued := strings.TrimSpace(w.Motor("run", "--detach", "--", witness.Tell("ran")).OK().Stdout)
	w.Kill(world.Runner)
	w.Motor("attach", queued).Expect(200).Says(string(contract.LostToRestart))
	gate.Open()
	running.Wait().OK()
	if w.Run("true").OK(); len(witness.Heard()) > 0 {
		t.Error("the refused job ran")
	}
}

func TestARunnerThatDiesAroundTheReleaseLeavesATrueAnswer(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Faults: true})
	witness := w.NewWitness()
	w.RunnerFaults.Arm("job-release:before", fault.Crash)
	w.Run(witness.Tell("unreleased")).Expect(200).Says(string(contract.LostToRestart))
	w.RunnerFaults.Arm("job-release:after", fault.Crash)
	w.Run(witness.Tell("released") + "; exit 7").Expect(7)
	if heard := witness.Heard(); !slices.Equal(heard, []string{"released"}) {
		t.Errorf("ran: %q", heard)
	}
}

func TestAJobThatTheLedgerLostIsAdoptedAndKeepsItsWorkspace(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	gate := w.NewGate()
	running := w.Start("echo one; " + gate.Wait + "; echo two; exit 7")
	running.Await("one")
	testrig.Check(t, os.Remove(w.Runner.Path(wire.RunnerHome+"/runner/main/ledger")))
	w.Kill(world.Runner)
	testrig.Eventually(t, "the link to be made again", func() bool { return w.Motor("ps").Status == 0 })
	next := w.Start("true")
	next.Await("earlier job in this workspace: " + running.JobID())
	gate.Open()
	running.Wait().Expect(7).Prints("one\ntwo\n")
	next.Wait().OK()
}

func TestAJobWhoseSupervisorDiesIsUnknown(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	call := w.Start("setsid sleep 600 & echo up; wait")
	call.Await("up")
	w.Kill(world.Supervisor)
	if got := call.Wait().Expect(201).Terminal.Outcome.Type; got != contract.OutcomeUnknown {
		t.Errorf("outcome: %s", got)
	}
	w.Run("true").OK()
}

func TestAWipedRunnerDoesNotCallAJobRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	jobID := w.Run("true").OK().JobID()
	w.Kill(world.Runner, world.Supervisor)
	testrig.Check(t, os.RemoveAll(w.Runner.Path(wire.RunnerHome)))
	w.Motor("attach", jobID, "--status").Expect(201)
	w.Motor("attach", jobID).Expect(201)
	w.Run("cat README*").OK()
}

func TestACancellationIsSentAgainAfterARestart(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Link: true})
	call := w.Start("echo up; sleep 600")
	call.Await("up")
	jobID := call.JobID()
	call.Signal(syscall.SIGKILL)
	call.Wait()

	w.Link.Break(testrig.Cut)
	cancel := w.Launch(w.Command("cancel", jobID))
	testrig.Eventually(t, "the wish is stored", func() bool {
		return strings.Contains(w.Client.Shell(`find "$HOME" -name state.json -exec cat {} +`), `"pending_cancel":true`)
	})
	cancel.Signal(syscall.SIGKILL)
	cancel.Wait()
	w.Kill(world.Service)
	w.Link.Heal()

	// The next job needs the workspace, so it runs only once the restarted service has stopped the first by itself.
	w.Run("true").OK()
	w.Motor("attach", jobID).Expect(203).Prints("up\n")
}
