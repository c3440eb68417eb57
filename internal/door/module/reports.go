package module

import (
	"context"
	"errors"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	// reportTimeout keeps an answer within the 30 s that callers wait for one.
	reportTimeout = 20 * time.Second
	// countedMinutes is the span of a runner's counts.
	countedMinutes = 60
)

func (c *call) report(ctx context.Context, asked *contract.Platform) (wire.Report, error) {
	platform, err := platformOf(c.cfg, asked)
	if err != nil {
		return wire.Report{}, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, reportTimeout, errors.New("the runner did not answer in 20 seconds"))
	defer cancel()
	return c.client.Report(ctx, "", platform, wire.ReportQuery{})
}

// runnerStatus succeeds even when the Linux runner is out of reach, and says so.
func (c *call) runnerStatus(ctx context.Context, p contract.RunnerParams) (contract.RunnerStatus, error) {
	status := contract.RunnerStatus{RunningJobs: []contract.RunningJob{}, Repositories: []contract.Repository{}}
	report, err := c.report(ctx, p.Platform)
	if err != nil {
		if p.Platform == nil || *p.Platform == contract.Linux {
			err = ctx.Err()
		}
		return status, err
	}
	health := healthOf(report)
	status.ServerReachable, status.QueueDepth, status.RustcVersion = true, health.QueueDepth, report.RustcVersion
	status.Repositories = contract.List(report.Repositories)
	for _, job := range report.Jobs {
		if job.State == contract.StateRunning {
			status.RunningJobs = append(status.RunningJobs, contract.RunningJob{JobID: job.JobID, WorkspaceKey: job.Workspace, Weight: job.VCPUs})
		}
	}
	if p.Disk {
		status.Disk, status.Health = &report.Disk, &health
	}
	return status, nil
}

func (c *call) runnerHealth(ctx context.Context, p contract.RunnerParams) (contract.Health, error) {
	report, err := c.report(ctx, p.Platform)
	if err != nil {
		return contract.Health{}, &subc.Error{Code: contract.CodeHealthUnavailable, Message: err.Error()}
	}
	return healthOf(report), nil
}

func healthOf(report wire.Report) contract.Health {
	health := contract.Health{
		RunnerVersion: report.Version, SinceMS: report.SinceMS, WindowMinutes: countedMinutes,
		FreeBytes: report.Disk.FreeBytes, Running: []contract.JobWeight{}, Counts: report.Counts, Underused: report.Underused,
	}
	if health.Counts.Refusals == nil {
		health.Counts.Refusals = map[contract.Reason]uint64{}
	}
	for _, job := range report.Jobs {
		switch job.State {
		case contract.StateRunning:
			health.Running = append(health.Running, contract.JobWeight{JobID: job.JobID, Weight: job.VCPUs})
		case contract.StateQueued:
			health.QueueDepth++
		default:
		}
	}
	return health
}
