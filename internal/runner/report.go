package runner

import (
	"cmp"
	"context"
	"maps"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/runner/schedule"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// shownCommand bounds how much of a command a job list shows, in bytes.
const shownCommand = 200

// liveJobs returns the unfinished jobs, oldest first.
func (r *Runner) liveJobs() []*job {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.SortedFunc(maps.Values(r.jobs), func(a, b *job) int { return a.arrived.Compare(b.arrived) })
}

func (q request) status(_ context.Context, query wire.StatusQuery) error {
	j, err := q.find(query.JobID)
	if err != nil {
		return err
	}
	status := wire.Status{JobID: query.JobID, State: contract.StateNotFound}
	if j == nil {
		if doubt := q.doubt(q.peer.Client, query.JobID, query.Origin); doubt != "" && query.Origin.Ledger != "" {
			status.State, status.Terminal = contract.StateLost, new(contract.NotRun(query.JobID, doubt))
		}
		return q.conn.Send(status)
	}
	now := j.progress()
	switch status.State = now.state(); {
	case now.finished():
		status.Terminal = &now.Finished.Terminal
	case status.State == contract.StateQueued:
		if turn, _ := now.ticket.State(); turn.Verdict == schedule.Wait && turn.Cause != schedule.OwnWorkspace {
			status.QueueWaitMS = new(uint64(turn.Waited.Milliseconds()))
		}
	}
	return q.conn.Send(status)
}

func (q request) report(ctx context.Context, query wire.ReportQuery) error {
	report := q.describe(q.peer.Client)
	for _, jobID := range q.ledger.Latest(q.peer.Client, query.Recent) {
		record, err := q.ledger.Get(jobID)
		if err != nil {
			return err
		}
		if record != nil {
			info, _ := endedJob(*record).info(q.peer.Client)
			report.Jobs = append(report.Jobs, info)
		}
	}
	if query.Checks {
		if _, err := q.config.Load(); err != nil {
			report.Checks = append(report.Checks, wire.Check{
				Name: "runner config", Verdict: wire.Failed, Detail: err.Error(), Remedy: "mend that file on the runner",
			})
		}
		report.Checks = append(report.Checks, q.sandboxes.Check(ctx)...)
	}
	return q.conn.Send(report)
}

// describe reports on the runner and its live jobs, as one client may see them.
func (r *Runner) describe(client string) wire.Report {
	capacity := r.host().Capacity
	report := wire.Report{
		Version: r.build.String(), OS: runtime.GOOS, Arch: runtime.GOARCH,
		NowMS: uint64(fault.Now().UnixMilli()), SinceMS: uint64(r.started.UnixMilli()),
		VCPUs: capacity.VCPUs, Memory: capacity.Memory, Disk: r.workspaces.Disk(), Jobs: []wire.JobInfo{},
	}
	report.Counts, report.Underused = r.tally.lastHour()
	report.Repositories = r.cache.Report(client)
	r.mu.Lock()
	report.Draining = r.draining
	r.mu.Unlock()

	ranks := map[string]int{}
	for _, j := range r.liveJobs() {
		info, rank := j.info(client)
		if j.submit.Job.Class == wire.ClassFill && info.State != contract.StateRunning {
			continue // It is in nobody's way.
		}
		report.Jobs, ranks[info.JobID] = append(report.Jobs, info), rank
	}
	slices.SortStableFunc(report.Jobs, func(a, b wire.JobInfo) int { return cmp.Compare(ranks[a.JobID], ranks[b.JobID]) })
	return report
}

// info returns a job's line in a list, and its rank: running jobs, then the queue in order, then uploads.
func (j *job) info(client string) (info wire.JobInfo, rank int) {
	now := j.progress()
	info = wire.JobInfo{JobID: now.JobID, State: now.state(), Workspace: now.Workspace, VCPUs: now.VCPUs, Memory: now.Memory}
	if command := j.submit.Job.Command; now.Client == client {
		info.Command = strings.ToValidUTF8(command[:min(len(command), shownCommand)], "")
	}
	elapsed := time.Since(j.arrived)
	switch info.State {
	case contract.StateUploading:
		rank = 2 * schedule.MaxWaiting
	case contract.StateQueued:
		turn, place := now.ticket.State()
		if info.WaitingFor = now.phase.Text; turn.Verdict == schedule.Wait {
			info.WaitingFor, rank = turn.Text, place+1
		} else if j.submit.Job.Class == wire.ClassFill {
			info.State, info.Command = contract.StateRunning, "(filling the shared cache)"
		}
	case contract.StateRunning:
		elapsed = max(0, fault.Now().Sub(time.UnixMilli(int64(now.Started.StartedAtMS))))
	default:
		terminal := now.Finished.Terminal
		info.Outcome, info.Killed, elapsed = &terminal.Outcome, terminal.Killed, time.Duration(terminal.WallMS)*time.Millisecond
	}
	info.ElapsedMS = uint64(elapsed.Milliseconds())
	return info, rank
}
