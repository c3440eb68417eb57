package runner

import (
	"context"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/runner/ledger"
	"github.com/cortexkit/ck-motor/internal/runner/supervisor"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// adoptionPatience bounds the wait for supervisors to say whether they started their commands.
// One that has not said by then is taken to have.
const adoptionPatience = 10 * time.Second

// recover settles the jobs that the last runner left unfinished: it adopts those that started and ends the rest.
func (r *Runner) recover(damaged bool) error {
	if damaged {
		r.log.Error("the ledger was damaged; jobs that it may have lost are outcome_unknown")
	}
	ctx, cancel := context.WithTimeout(r.life, adoptionPatience)
	defer cancel()
	for _, jobID := range r.ledger.Unfinished() {
		record, err := r.ledger.Get(jobID)
		if err != nil {
			return err
		}
		j := newJob(r.life, wire.Submit{JobID: jobID}, *record)
		if record.Started != nil {
			r.adopt(ctx, j, *record)
		} else {
			r.endUnstarted(j, *record, errLeaving)
		}
	}
	return nil
}

func (r *Runner) adopt(ctx context.Context, j *job, record ledger.Record) {
	process, err := supervisor.Adopt(r.jobDir(record.JobID))
	if err != nil {
		terminal := contract.NotRun(record.JobID, contract.OutcomeUnknown)
		terminal.Ran, terminal.WorkspaceChanges = new(contract.RanRemote), []string{}
		r.end(j, record, wire.Finished{Terminal: terminal, Notes: []string{"the runner restarted and found no trace of the job: " + err.Error()}})
		return
	}
	if process.NeverStarted(ctx) {
		r.endUnstarted(j, record, errLeaving)
		return
	}
	x := &execution{r: r, job: j, record: record, ticket: r.scheduler.Adopt(j.now.scheduled(wire.ClassDirect, 0))}
	if x.workspace, err = r.workspaces.Resume(j.now.workspace(), record.TreeHash); err != nil {
		r.log.Warn("cannot resume a workspace", "job", record.JobID, "error", err)
	}
	// Until watch has run, the job must not look as if it had yet to start.
	j.now.process = process
	r.mu.Lock()
	r.jobs[record.JobID] = j
	r.mu.Unlock()
	r.log.Info("adopted a job", "job", record.JobID)
	r.work.Go(func() {
		defer x.release()
		x.watch(process)
	})
}
