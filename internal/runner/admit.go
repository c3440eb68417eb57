package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"syscall"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/runner/ledger"
	"github.com/cortexkit/ck-motor/internal/runner/schedule"
	"github.com/cortexkit/ck-motor/internal/runner/workspace"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// submit takes in a job and its snapshot, sets it going, and streams it to its submitter.
func (q request) submit(ctx context.Context, submit wire.Submit) error {
	r, conn := q.Runner, q.conn
	j, err := r.register(q.peer, submit)
	if err != nil {
		return err
	}
	defer close(j.answered)
	pinned, err := q.receive(ctx, j)
	if err != nil {
		r.endUnstarted(j, j.progress().Record, err)
		// The client may be blocked in the middle of its upload, so the stream is closed without waiting for it.
		return conn.Send(j.progress().Finished)
	}
	r.work.Go(func() { r.execute(j, pinned) })
	return r.stream(ctx, conn, j, wire.Attach{Input: submit.Job.Stdin || submit.Job.TTY != nil})
}

// register claims the job's ID. It fails if the ID has been heard of before; the client then asks what became of it.
func (r *Runner) register(peer wire.Greeting, submit wire.Submit) (*job, error) {
	if _, err := contract.JobIDTime(submit.JobID); err != nil {
		return nil, err
	}
	record := ledger.Record{
		JobID: submit.JobID, Client: peer.Client, Workspace: submit.Workspace,
		VCPUs: defaultClaim(r.host().Capacity.VCPUs), Memory: submit.Job.Memory, Return: submit.Job.Return,
	}
	if submit.Job.VCPUs != nil {
		record.VCPUs = *submit.Job.VCPUs
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.jobs[submit.JobID] != nil || r.ledger.Has(submit.JobID) {
		return nil, fmt.Errorf("job %s is known already", submit.JobID)
	}
	j := newJob(r.life, submit, record)
	j.caller = peer.Address
	r.jobs[submit.JobID] = j
	return j, nil
}

func defaultClaim(vcpus uint32) uint32 {
	if vcpus < 4 {
		return 1
	}
	return 2
}

// receive returns the job's snapshot, whole and pinned, unless the job is refused or cancelled first.
func (q request) receive(ctx context.Context, j *job) (*workspace.Pinned, error) {
	if err := q.admit(j); err != nil {
		return nil, err
	}
	// A cancellation must interrupt a read of the upload.
	defer context.AfterFunc(j.wanted, func() { _ = q.conn.Close() })()
	defer q.line.guard(func() {
		j.abort(&contract.Refusal{Reason: contract.TransferInterrupted, Detail: fmt.Sprintf("the upload stood still for %v; run it again", stallLimit)})
	})()
	pinned, err := q.workspaces.Receive(ctx, q.conn, j.progress().workspace())
	if err != nil {
		return nil, cmp.Or(context.Cause(j.wanted), error(contract.AsRefusal(err, contract.TransferInterrupted)))
	}
	return pinned, nil
}

func (p progress) workspace() workspace.Key {
	return workspace.Key{Client: p.Client, Path: p.Workspace}
}

func (p progress) claim() schedule.Resources {
	return schedule.Resources{VCPUs: p.VCPUs, Memory: p.Memory}
}

// admit refuses what can be refused before the upload.
func (r *Runner) admit(j *job) (err error) {
	refuse := func(reason contract.Reason, format string, args ...any) error {
		return &contract.Refusal{Reason: reason, Detail: fmt.Sprintf(format, args...)}
	}
	job, now := j.submit.Job, j.progress()
	minted, _ := contract.JobIDTime(now.JobID) // checked by register
	cfg, broken := r.config.Load()
	if err := r.open(); err != nil {
		return err
	}

	switch platform := cmp.Or(job.Platform, contract.Linux); {
	case r.ledger.MayHaveForgotten(now.Client, minted):
		return refuse(contract.RequestRejected, "the job's ID dates from %s, before the runner's records begin; set the caller's clock", minted.UTC())
	case broken != nil:
		return refuse(contract.WorkspaceSetupFailed, "%v", broken)
	case job.Prepare && runtime.GOOS == "windows":
		return refuse(contract.RequestRejected, "prepare_unsupported")
	case string(platform) != runtime.GOOS:
		return refuse(contract.PlatformUnsupported, "the job is for %s and the runner is %s; choose another host or --platform", platform, runtime.GOOS)
	case cfg.Consents() != nil:
		return refuse(contract.PlatformUnsupported, "%v", cfg.Consents())
	case job.Network != "" && job.Network != contract.Outbound:
		return refuse(contract.NetworkUnsupported, "%q is not a kind of network; the only one is outbound", job.Network)
	case job.Network != "" && !cfg.Outbound:
		return refuse(contract.NetworkUnsupported, `the runner's runner.jsonc has "outbound": false; run without network`)
	}
	if err := r.host().Admits(now.claim()); err != nil {
		return err
	}
	if err := r.makeRoom(); err != nil || j.submit.Lease == "" {
		return err
	}
	j.lease, err = holdLease(j.submit.Lease)
	return err
}

// open refuses while the runner takes no new jobs.
func (r *Runner) open() error {
	if r.lost() {
		return &contract.Refusal{Reason: contract.RunnerDraining, Detail: "the runner's state directory was removed, so it is leaving; try again in 10 seconds"}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.draining:
		return &contract.Refusal{Reason: contract.RunnerDraining, Detail: "the runner is drained; `ck-motor resume` reopens it"}
	case r.retiring:
		return &contract.Refusal{Reason: contract.RunnerDraining, Detail: "the runner is being replaced by a newer build; try again"}
	}
	return nil
}

// endUnstarted ends a job whose command was not released and now never will be.
func (r *Runner) endUnstarted(j *job, record ledger.Record, cause error) {
	var terminal contract.Terminal
	switch {
	case errors.Is(cause, errCancelled):
		terminal = contract.NotRun(record.JobID, contract.Cancelled)
	case errors.Is(cause, errLeaving):
		terminal = lostToRestart(record.JobID)
	case errors.Is(cause, syscall.ENOSPC):
		terminal = contract.AsRefusal(fmt.Errorf("%w; free some disk on the runner", cause), contract.RunnerDiskFull).Terminal(record.JobID)
	default:
		terminal = contract.AsRefusal(cause, contract.WorkspaceSetupFailed).Terminal(record.JobID)
	}
	record.Started = nil
	r.end(j, record, wire.Finished{Terminal: terminal})
}

func lostToRestart(jobID string) contract.Terminal {
	return (&contract.Refusal{Reason: contract.LostToRestart, Detail: "the runner stopped before the job started; run it again"}).Terminal(jobID)
}
