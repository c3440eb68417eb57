package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
	"github.com/cortexkit/ck-motor/internal/runner/scrub"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// trialTimeout bounds the job that proves the sandbox.
const trialTimeout = 30 * time.Second

func (h *host) check(ctx context.Context, p *Pool) []wire.Check {
	account := h.planner.Check(ctx, h.config())
	check := wire.Check{Name: "sandbox", Verdict: wire.OK, Detail: "a job ran in it; memory is limited by watching"}
	if slices.Contains(h.cgroups.controllers, "memory") {
		check.Detail = "a job ran in it; a cgroup controls " + strings.Join(h.cgroups.controllers, ", ")
	}
	if err := h.trial(ctx, p); err != nil {
		check.Verdict, check.Detail = wire.Failed, err.Error()
		if obstacle, ok := errors.AsType[*sandbox.Obstacle](err); ok {
			check.Detail, check.Remedy = fmt.Sprintf("%s (%v)", obstacle.Cause, obstacle.Err), obstacle.Remedy
		}
	}
	return append([]wire.Check{check}, account...)
}

func (h *host) trial(ctx context.Context, p *Pool) error {
	root, err := os.OpenRoot(h.root)
	if err != nil {
		return err
	}
	defer root.Close()
	dir, err := os.MkdirTemp(h.root, "trial-")
	if err != nil {
		return err
	}
	defer func() { _ = scrub.Remove(root, filepath.Base(dir)) }()
	ready, err := p.Take(ctx, sandbox.Spec{Home: dir})
	if err != nil {
		return err
	}
	process, err := ready.Start(Command{JobDir: filepath.Join(dir, "job"), Script: ": >/tmp/x >~/x", Dir: "/", Timeout: trialTimeout})
	if err != nil {
		return err
	}
	result := process.Wait()
	<-ready.child.process.reaped
	if result.Outcome != (contract.Outcome{Type: contract.Exit}) {
		return fmt.Errorf("a trial job ended with %+v %s", result.Outcome, result.Note)
	}
	return nil
}
