package direct

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door"
	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	// trialPatience bounds the whole trial, which may install the runner.
	trialPatience = 5 * time.Minute
	// turnPatience bounds its wait behind other jobs.
	turnPatience = 30 * time.Second
)

var errNoTurn = errors.New("the runner took a job, but is too busy to run it now")

// trial is what became of a job that does nothing.
type trial struct {
	skipped, accepted bool
	end               contract.Terminal
	err               error
}

// try runs a job from an empty checkout of its own, so that it sends nothing of
// the user's and waits for no workspace.
func (d *daemonDoor) try(ctx context.Context) (t trial) {
	dir, err := emptyCheckout(ctx)
	if err != nil {
		return trial{err: fmt.Errorf("make a checkout to run a job from: %w", err)}
	}
	running, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	patience := time.AfterFunc(trialPatience, func() { giveUp(errors.New("the runner took no job in " + trialPatience.String())) })
	defer func() { patience.Stop() }()

	var job door.Job
	req := client.Request{Cwd: dir, Job: wire.Job{Command: "true", VCPUs: new(uint32(1)), Timeout: 10 * time.Second}}
	t.err = d.Run(running, req, client.Listener{Emit: func(event client.Event) error {
		if event.Accepted != nil {
			t.accepted, job.JobID = true, event.Accepted.JobID
			patience.Stop()
			patience = time.AfterFunc(turnPatience, func() { giveUp(errNoTurn) })
		} else if event.Result != nil {
			t.end = event.Result.Terminal
		}
		return nil
	}})
	if t.err != nil && t.accepted {
		_ = d.Cancel(ctx, job) // Left alone, it only does nothing later.
	}
	return t
}

func emptyCheckout(ctx context.Context) (string, error) {
	dir, err := cacheDir("doctor")
	if err == nil {
		_, err = git.Output(ctx, dir, "init", "--quiet", "--template=")
	}
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

// cacheDir makes a private directory of motor's in the user's cache.
func cacheDir(name string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "ck-motor", name)
	return dir, os.MkdirAll(dir, 0o700)
}

func (t trial) check(fix remedies) wire.Check {
	switch {
	case errors.Is(t.err, errNoTurn):
		return wire.Check{Name: "runner", Verdict: wire.Warning, Detail: t.err.Error()}
	case t.err != nil:
		return failed("runner", t.err, fix.ck("module stderr"))
	case t.end.Outcome == contract.Outcome{Type: contract.Exit}:
		return passed("runner", "a job ran in its sandbox")
	}
	detail := "a job that does nothing did not succeed: " + string(t.end.Outcome.Type)
	if t.end.Outcome.Type == contract.RefusedBeforeStart {
		detail = (&contract.Refusal{Reason: t.end.Outcome.Reason, Detail: t.end.RefusalDetail}).Error()
	}
	name, remedy := fix.forRefusal(t.end)
	return wire.Check{Name: name, Verdict: wire.Failed, Detail: detail, Remedy: remedy}
}
