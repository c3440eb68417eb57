package runner

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/runner/cache"
	"github.com/cortexkit/ck-motor/internal/runner/ledger"
	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
	"github.com/cortexkit/ck-motor/internal/runner/schedule"
	"github.com/cortexkit/ck-motor/internal/runner/supervisor"
	"github.com/cortexkit/ck-motor/internal/runner/workspace"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// acceptAfter is how long a job may take to reach its start and still have one sync store both that and its acceptance.
const acceptAfter = 10 * time.Millisecond

// execution is the work for one job from the end of its upload on.
type execution struct {
	r *Runner
	*job
	record ledger.Record
	ticket *schedule.Ticket
	// workspace is nil until it is acquired, and for an adopted job whose workspace is gone.
	workspace *workspace.Workspace
	equipment *cache.Lease
	setup     time.Duration
}

// execute takes a job through the queue to its end, and releases its snapshot.
func (r *Runner) execute(j *job, pinned *workspace.Pinned) {
	defer pinned.Release()
	x := &execution{r: r, job: j, record: j.progress().Record}
	x.record.TreeHash, x.record.Bytes = pinned.TreeHash, uint64(pinned.Bytes)
	defer x.release()

	if j.submit.Job.Class == wire.ClassFill {
		x.fill(pinned)
		return
	}
	spec, process, err := x.start(pinned)
	switch {
	case err != nil:
		r.endUnstarted(j, x.record, err)
	case process == nil:
		prepared := contract.Terminal{JobID: x.record.JobID, Outcome: contract.Outcome{Type: contract.Exit}}
		r.end(j, x.record, wire.Finished{Terminal: prepared, Setup: x.setup})
		r.sandboxes.Prepare(spec)
	default:
		if x.watch(process) {
			time.Sleep(supervisor.AnswerLead)
			r.sandboxes.Prepare(spec)
		}
	}
}

func (x *execution) release() {
	x.equipment.Release()
	if x.workspace != nil {
		x.workspace.Release()
	}
	if x.ticket != nil {
		x.ticket.Release()
	}
}

// start returns the job's running process, or nil for a prepare. An error proves that the command was not released.
func (x *execution) start(pinned *workspace.Pinned) (spec sandbox.Spec, process *supervisor.Process, err error) {
	job := x.submit.Job
	if x.ticket, err = x.r.scheduler.Enqueue(x.progress().scheduled(job.Class, job.QueueLimit)); err != nil {
		return spec, nil, err
	}
	x.advance(func(p *progress) { p.ticket = x.ticket })
	x.record.Accepted = &wire.Accepted{QueuePosition: uint32(x.ticket.Position), Network: job.Network}
	if job.Platform != "" {
		x.record.Accepted.Platform = contract.Platform(runtime.GOOS)
	}
	x.r.tally.accepted()

	settle := x.acceptSoon(x.record)
	spec, ready, err := x.getReady(pinned)
	settle()
	if err = errors.Join(context.Cause(x.wanted), err); err != nil || ready == nil {
		if ready != nil {
			ready.Discard()
		}
		return spec, nil, err
	}
	process, err = x.launch(ready, pinned.Head)
	return spec, process, err
}

func (p progress) scheduled(class wire.Class, limit time.Duration) schedule.Job {
	return schedule.Job{ID: p.JobID, Workspace: queueName(p.workspace()), Class: class, Claim: p.claim(), Limit: limit}
}

func queueName(key workspace.Key) string { return key.Client + ":" + key.Path }

// acceptSoon stores and announces the job's acceptance in a moment, unless settle is called first.
// Once settle returns it has either done so, or never will.
func (x *execution) acceptSoon(record ledger.Record) (settle func()) {
	var once sync.Once
	timer := time.AfterFunc(acceptAfter, func() {
		once.Do(func() {
			if err := x.r.store(x.job, record); err != nil {
				x.abort(err)
				return
			}
			x.advance(func(p *progress) { p.Record = record })
		})
	})
	return func() {
		timer.Stop()
		once.Do(func() {})
	}
}

// getReady waits for the job's turn, and makes its workspace and sandbox. A prepare gets no sandbox.
func (x *execution) getReady(pinned *workspace.Pinned) (spec sandbox.Spec, ready *supervisor.Ready, err error) {
	err = x.ticket.Wait(x.wanted, func(text string) { x.notify(wire.Notice{Phase: wire.PhaseQueue, Text: text}) })
	if err != nil {
		return spec, nil, err
	}
	began := time.Now()
	defer func() { x.setup = time.Since(began) }()
	if x.progress().phase.Phase != "" {
		x.notify(wire.Notice{Phase: wire.PhaseSetup, Text: "preparing the workspace"})
	}
	if spec, err = x.equip(pinned); err != nil || x.submit.Job.Prepare {
		return spec, nil, err
	}
	ready, err = x.r.sandboxes.Take(x.wanted, spec)
	return spec, ready, err
}

// launch records the start durably, and only then releases the command.
func (x *execution) launch(ready *supervisor.Ready, head string) (*supervisor.Process, error) {
	job := x.submit.Job
	turn, _ := x.ticket.State()
	x.record.Started = &wire.Started{QueueWaitMS: uint64(turn.Waited.Milliseconds()), StartedAtMS: uint64(fault.Now().UnixMilli())}
	x.record.Started.PathMapping = x.workspace.PathMapping()
	return ready.StartAfter(supervisor.Command{
		JobDir: x.r.jobDir(x.record.JobID), Script: job.Command, Dir: x.submit.Cwd,
		Env:     slices.Concat([]string{"CK_REMOTE_SOURCE_COMMIT=" + head}, x.equipment.Env, job.Env),
		Timeout: job.Timeout, Memory: job.Memory, VCPUs: x.record.VCPUs, ExplicitVCPUs: job.VCPUs != nil,
		Stdin: job.Stdin, TTY: job.TTY, Caller: x.caller, Hold: x.lease,
	}, func() error {
		if err := x.r.store(x.job, x.record); err != nil {
			return err
		}
		return x.r.ledger.Duplicate(x.record)
	})
}

// watch follows a running job to its end, and reports false if the runner left first.
func (x *execution) watch(process *supervisor.Process) bool {
	if x.equipment == nil && x.workspace != nil { // The job was adopted.
		x.equipment = x.r.cache.Resume(x.workspace.Home())
	}
	x.advance(func(p *progress) { p.Record, p.process = x.record, process })
	select {
	case <-process.Done():
	case <-x.r.life.Done():
		process.Detach()
		return false
	}
	result := process.Wait()
	finished := wire.Finished{Setup: x.setup, Terminal: contract.Terminal{
		JobID: x.record.JobID, Outcome: result.Outcome, Killed: result.Killed,
		WallMS: uint64(result.Wall.Milliseconds()), Ran: new(contract.RanRemote), WorkspaceChanges: []string{},
	}}
	if result.Lost {
		finished.Terminal.Outcome = contract.Outcome{Type: contract.OutcomeUnknown}
	}
	if result.Note != "" {
		finished.Notes = append(finished.Notes, result.Note)
	}
	if err := x.reportChanges(&finished); err != nil {
		x.r.log.Error("cannot list a job's changes", "job", x.record.JobID, "error", err)
		finished.Notes = append(finished.Notes, fmt.Sprintf("the files that the job changed could not be listed or kept: %v", err))
	}
	x.r.end(x.job, x.record, finished)
	x.r.tally.ran(x.record, result)
	return true
}

func (x *execution) reportChanges(finished *wire.Finished) error {
	if x.workspace == nil {
		return errors.New("its workspace is gone")
	}
	report, err := x.workspace.Finish(x.r.jobDir(x.record.JobID), x.record.Return)
	if err != nil {
		return err
	}
	report.Into(finished)
	x.r.cache.Changed(x.workspace.Home(), report.Changes, report.Untracked.Paths)
	return nil
}
