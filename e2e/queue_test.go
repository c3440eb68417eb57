package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

func TestAWaitingCallerIsToldWhyAndCanCancel(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{RunnerConfig: `"vcpus": 2`})
	gate, witness := w.NewGate(), w.NewWitness()
	running := w.Start("echo up; "+gate.Wait, "--vcpus", "2")
	running.Await("up")

	sameWorkspace := w.Start(witness.Tell("cancelled"))
	sameWorkspace.Await("earlier job in this workspace: " + running.JobID())
	elsewhere := w.In(testrig.NewCheckout(t, testrig.Files{"f": "x"}).Dir).Start(witness.Tell("waited"))
	elsewhere.Await("2 of 2 are claimed")
	if list := w.Motor("ps").OK().Stdout; !strings.Contains(list, "2 of 2 are claimed") {
		t.Errorf("ps:\n%s", list)
	}

	w.Motor("cancel", sameWorkspace.JobID()).OK()
	if got := sameWorkspace.Wait().Expect(203).Terminal; got.Outcome.Type != contract.Cancelled || *got.Ran != contract.RanNone {
		t.Errorf("the cancelled job ended as %+v", got)
	}
	gate.Open()
	running.Wait().OK()
	elsewhere.Wait().OK()
	if heard := fmt.Sprint(witness.Heard()); heard != "[waited]" {
		t.Errorf("ran: %s", heard)
	}
	w.Run("true", "--vcpus", "3").Expect(200).Says(string(contract.RunnerFull), "from 1 to 2")
}

func TestDrainLetsJobsFinishAndOutlastsARestart(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	gate := w.NewGate()
	running := w.Start("echo up; " + gate.Wait)
	running.Await("up")
	w.Motor("drain").OK()
	w.Run("true").Expect(200).Says(string(contract.RunnerDraining), "resume")
	w.Kill(world.Runner)
	gate.Open()
	running.Wait().OK()
	w.Run("true").Expect(200).Says(string(contract.RunnerDraining))
	w.Motor("resume").OK()
	w.Run("true").OK()
}

func TestDropCancelsAWorkspacesJobsAndDeletesIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Files: testrig.Files{".gitignore": "built\n"}})
	w.Motor("prepare").OK()
	running := w.Start("touch built; echo up; sleep 600")
	running.Await("up")
	queued := w.Start("echo never")
	queued.Await("waiting")
	w.Motor("drop").OK()
	running.Wait().Expect(203)
	queued.Wait().Expect(203).Prints("")
	w.Run("test ! -e built").OK()
}

func TestMetricsCountJobsAndRefusals(t *testing.T) {
	t.Parallel()
	// An address of the loopback range that no other test uses, so that the port stays free.
	probe, err := net.Listen("tcp", "127.77.0.1:0")
	testrig.Check(t, err)
	address := probe.Addr().String()
	testrig.Check(t, probe.Close())
	w := newWorld(t, world.Options{RunnerConfig: fmt.Sprintf(`"metrics_address": %q, "vcpus": 1`, address)})
	w.Run("true").OK()
	w.Run("true", "--vcpus", "2").Expect(200)

	testrig.Eventually(t, "the metrics count both", func() bool {
		response, err := http.Get("http://" + address + "/metrics")
		if err != nil {
			return false
		}
		defer response.Body.Close()
		page, _ := io.ReadAll(response.Body)
		for _, line := range []string{
			"motor_jobs_accepted_total 1", `motor_refusals_total{reason="runner_full"} 1`, "motor_vcpus_claimed 0",
			`motor_queue_wait_seconds_bucket{le="+Inf"} 1`, "# TYPE motor_disk_free_bytes gauge",
		} {
			if !strings.Contains(string(page), "\n"+line+"\n") {
				return false
			}
		}
		return true
	})
}
