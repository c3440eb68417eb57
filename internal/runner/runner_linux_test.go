package runner

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/runner/ledger"
	"github.com/cortexkit/ck-motor/internal/runner/workspace"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// doorstep is as much of a runner as a job meets before its upload is whole. The rest is tested end to end.
func doorstep(t *testing.T, settings string) *Runner {
	t.Helper()
	r := &Runner{root: t.TempDir(), log: slog.New(slog.DiscardHandler), jobs: map[string]*job{}, life: t.Context()}
	r.lost = func() bool { return false }
	testrig.WriteFiles(t, r.root, testrig.Files{"runner.jsonc": settings})
	r.config = config.FollowRunner(filepath.Join(r.root, "runner.jsonc"), "main")
	var err error
	r.ledger, _, err = ledger.Open(filepath.Join(r.root, "ledger"))
	testrig.Check(t, err)
	r.workspaces, err = workspace.Open(workspace.Options{Root: r.root, Config: r.config.Current, Log: r.log})
	testrig.Check(t, err)
	t.Cleanup(func() { testrig.Check(t, errors.Join(r.workspaces.Close(), r.ledger.Close())) })
	return r
}

type instantLink struct{ net.Conn }

func (instantLink) RoundTrip() time.Duration { return 0 }

func TestAnUploadThatStandsStillIsRefusedAndHoldsUpNoUpgrade(t *testing.T) {
	r := doorstep(t, `{"disk_floor": 1}`)
	synctest.Test(t, func(t *testing.T) {
		r.life = t.Context()
		ours, theirs := net.Pipe()
		go r.Serve(t.Context(), instantLink{theirs}, wire.Greeting{Client: "c"})
		jobID := contract.NewJobID(time.Now())
		testrig.Check(t, wire.NewConn(ours, false).Send(wire.Submit{JobID: jobID, Workspace: "/w"}))
		for range 3 { // Any byte is progress, even within a frame.
			time.Sleep(stallLimit - time.Second)
			_, err := ours.Write([]byte{0})
			testrig.Check(t, err)
		}
		if r.Retire() {
			t.Fatal("the runner would leave in the middle of an upload")
		}
		r.AwaitStart(context.Background())
		record, err := r.ledger.Get(jobID)
		testrig.Check(t, err)
		if got := record.Finished.Terminal; got.Outcome.Reason != contract.TransferInterrupted || !r.Retire() {
			t.Errorf("the job ended as %+v", got)
		}
	})
}

func TestARunnerWhoseDirectoryWasRemovedTakesNoUpload(t *testing.T) {
	r := doorstep(t, `{"disk_floor": 1}`)
	j, err := r.register(wire.Greeting{Client: "c"}, wire.Submit{JobID: contract.NewJobID(time.Now()), Workspace: "/w"})
	testrig.Check(t, err)
	testrig.Check(t, r.admit(j))
	r.lost = func() bool { return true }
	if err := r.admit(j); err == nil || contract.AsRefusal(err, "").Reason != contract.RunnerDraining {
		t.Errorf("got %v", err)
	}
}

func TestBelowTheFloorEachEndedJobIsWeighedOnce(t *testing.T) {
	r := doorstep(t, `{"disk_floor": "1000000GiB"}`)
	end := func() (output string) {
		jobID := contract.NewJobID(time.Now())
		testrig.Check(t, r.ledger.Put(conclude(ledger.Record{JobID: jobID}, wire.Finished{})))
		output = filepath.Join(r.jobDir(jobID), "kept.data")
		testrig.Check(t, errors.Join(os.MkdirAll(r.jobDir(jobID), 0o700), os.WriteFile(output, nil, 0o600)))
		return output
	}
	refuse := func() {
		if err := r.makeRoom(); contract.AsRefusal(err, "").Reason != contract.RunnerDiskFull {
			t.Fatalf("got %v", err)
		}
	}
	weighed := end()
	refuse()
	later := end()
	testrig.Check(t, errors.Join(os.Truncate(weighed, worthDropping), os.Truncate(later, worthDropping)))
	refuse()
	for output, kept := range map[string]bool{weighed: true, later: false} {
		if _, err := os.Stat(output); (err == nil) != kept {
			t.Errorf("%s: kept is not %v: %v", output, kept, err)
		}
	}
}
