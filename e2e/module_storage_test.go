package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/daemon"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

func TestNoSecretIsSentUnlessItsHashIsStored(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Faults: true})
	c := w.BehindDaemon()
	direct := c.Bind(daemon.Direct())
	mend := func() {
		w.ClientFaults.FillDisk(false)
		printedSecret(t, w.Run("true").OK().Stderr)
	}
	mend()
	awaitStoredCommit(t, w, c)
	mend() // so that the write of that commit is over

	// The job is on its way before the write fails, so it runs, and its route can reach it.
	w.ClientFaults.FillDisk(true)
	got := direct.Run(w.Job("echo ran")).Exits(0)
	if got.DirectJob != nil || !strings.Contains(got.Bodies[0], "has no secret") {
		t.Errorf("got %q", got.Bodies)
	}
	direct.Attach(got.Terminal.JobID, 0).Exits(0)

	// Now that the failure is known, a direct job is refused in time. AFT needs no secret.
	got = direct.Run(w.Job("true")).Refused(contract.RequestRejected, "no space left")
	status := daemon.Reply[contract.JobStatus](direct, aboutJob(contract.OpStatus, got.Terminal.JobID))
	if got.DirectJob != nil || got.Accepted != nil || status.State != contract.StateTombstone {
		t.Errorf("got %q and %+v", got.Bodies, status)
	}
	c.Bind(daemon.AFT()).Run(w.Job("true")).Exits(0)

	mend()
	w.ClientFaults.FillDisk(true)
	w.Motor("run", "--detach", "--", "true").Expect(201).Prints("").Says("without a secret")
	mend()
}

// awaitStoredCommit waits until state.json has the checkout's HEAD as accepted.
func awaitStoredCommit(t *testing.T, w *world.World, c *world.Cortex) {
	t.Helper()
	head := w.Git("rev-parse", "HEAD")
	testrig.Eventually(t, "the accepted commit to be stored", func() bool {
		var file struct{ Snapshots map[string]map[string]string }
		testrig.Check(t, json.Unmarshal([]byte(testrig.ReadFile(t, c.Root, "state.json")), &file))
		return file.Snapshots[w.Dir][w.Dir] == head
	})
}

func TestStoredCommitsOutliveAKillAndMayBeWrong(t *testing.T) {
	t.Parallel()
	w, c := moduleWorld(t, world.Options{}, "")
	run := func() {
		t.Helper()
		got := c.Bind(daemon.AFT()).Run(w.Job("git fsck --no-dangling && git log --format=%H")).Exits(0)
		if want := w.Git("log", "--format=%H") + "\n"; got.Stdout != want {
			t.Errorf("the job saw %q, want %q", got.Stdout, want)
		}
		awaitStoredCommit(t, w, c)
	}
	run()
	w.Kill(world.Module)
	w.Commit("known base")
	c.StartModule("")
	run()

	w.Kill(world.Module)
	accepted := w.Git("rev-parse", "HEAD")
	w.Commit("never sent")
	wrong := strings.ReplaceAll(testrig.ReadFile(t, c.Root, "state.json"), accepted, w.Git("rev-parse", "HEAD"))
	testrig.WriteFiles(t, c.Root, testrig.Files{"state.json": wrong})
	w.Commit("unknown base")
	c.StartModule("")
	run()
}

func TestHistoryIsSpooledUnderTheStorageRoot(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	c := w.SetUpCortex(daemon.Options{})
	// A merge takes git to walk, and git a scratch repository.
	w.Git("reset", w.Git("commit-tree", "-m", "merge", "-p", "HEAD", "-p", w.Git("commit-tree", "-m", "other", "HEAD^{tree}"), "HEAD^{tree}"))
	spools := filepath.Join(c.Root, "spools")
	testrig.WriteFiles(t, spools, testrig.Files{"left/by a kill": ""})
	testrig.Check(t, os.Chmod(c.Root, 0o700))
	w.Client.Setenv("TMPDIR", "/nonexistent")
	c.StartModule("")
	c.AwaitHealth("")
	long := time.Now().Add(-time.Hour)
	testrig.Check(t, os.Chtimes(spools, long, long))

	c.Bind(daemon.AFT()).Run(w.Job("git log")).Exits(0)
	c.Motor.Stop()
	info, err := os.Stat(spools)
	testrig.Check(t, err)
	if left, _ := os.ReadDir(spools); len(left) > 0 || info.ModTime().Equal(long) {
		t.Errorf("spools/ holds %v, and was last used at %v", left, info.ModTime())
	}
}

func TestCancelForALostInstanceIsKeptForAWeek(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	c := w.SetUpCortex(daemon.Options{})
	recent, old := contract.NewJobID(time.Now().Add(-6*24*time.Hour)), contract.NewJobID(time.Now().Add(-10*24*time.Hour))
	const job = `{"runner_instance":"gone","queue_wait_limit_s":1,"pending_cancel":true,"local_terminal":null}`
	testrig.WriteFiles(t, c.Root, testrig.Files{"state.json": fmt.Sprintf(`{"jobs":{%q:%s,%q:%[2]s},"snapshots":{}}`, recent, job, old)})
	c.StartModule("")
	testrig.Eventually(t, "the old cancel to be given up", func() bool { return strings.Contains(c.Motor.Stderr(), "giving up") })
	c.Motor.Stop()
	if jobs := storedJobs(t, c); len(jobs) != 1 || !jobs[recent].PendingCancel {
		t.Errorf("stored %+v", jobs)
	}
}
