package supervisor

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/runner/guest"
	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// trialTimeout bounds the job that proves the shell.
const trialTimeout = 30 * time.Second

func (h *host) check(ctx context.Context, p *Pool) []wire.Check {
	if err := h.config().Consents(); err != nil {
		return []wire.Check{{Name: "sandbox", Verdict: wire.Failed, Detail: err.Error()}}
	}
	checks := []wire.Check{
		{Name: "sandbox", Verdict: wire.Warning, Detail: "Windows has none: a job can do all that the account can, on the network too"},
		{Name: "shell", Verdict: wire.OK, Detail: "a job ran in it"},
	}
	if err := h.trial(ctx, p); err != nil {
		checks[1].Verdict, checks[1].Detail = wire.Failed, err.Error()
	}
	if !guest.CanLink() {
		checks = append(checks, wire.Check{
			Name: "symbolic links", Verdict: wire.Warning, Detail: "the account cannot make them, so a checkout that has one is refused",
			Remedy: `reg add HKLM\SOFTWARE\Microsoft\Windows\CurrentVersion\AppModelUnlock /v AllowDevelopmentWithoutDevLicense /t REG_DWORD /d 1 /f`,
		})
	}
	return checks
}

func (h *host) trial(ctx context.Context, p *Pool) error {
	dir, err := os.MkdirTemp(h.root, "trial-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	ready, err := p.Take(ctx, sandbox.Spec{Home: dir})
	if err != nil {
		return err
	}
	process, err := ready.Start(Command{JobDir: filepath.Join(dir, "job"), Script: "exit 0", Dir: dir, Timeout: trialTimeout})
	if err != nil {
		return err
	}
	<-ready.child.reaped
	if result := process.Wait(); result.Outcome != (contract.Outcome{Type: contract.WindowsExit}) {
		return fmt.Errorf("a trial job ended with %+v %s", result.Outcome, result.Note)
	}
	return nil
}
