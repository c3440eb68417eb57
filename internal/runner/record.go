package runner

import (
	"errors"
	"fmt"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/runner/ledger"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// recorded reports whether the job belongs in the ledger. What runs no caller's command may run twice.
func (j *job) recorded() bool { return !j.submit.Job.Prepare && !j.background(j.progress()) }

// store makes a job's record durable.
func (r *Runner) store(j *job, record ledger.Record) error {
	if !j.recorded() {
		return nil
	}
	err := r.ledger.Put(record)
	if err == nil {
		err = r.ledger.Sync()
	}
	if err != nil {
		return fmt.Errorf("the job cannot be recorded: %w", err)
	}
	return nil
}

// end records how a job ended, tells its watchers and lets go of it.
// The outcome is true whether or not the disk takes it, so it is told first and synced after.
func (r *Runner) end(j *job, record ledger.Record, finished wire.Finished) {
	terminal := &finished.Terminal
	if ticket := j.progress().ticket; ticket != nil {
		turn, _ := ticket.State()
		terminal.QueueWaitMS = uint64(turn.Waited.Milliseconds())
	}
	const maxRemarks = 10
	remarks := j.progress().remarks
	finished.Remarks = remarks[:min(len(remarks), maxRemarks)]
	record = conclude(record, finished)
	var err error
	if j.recorded() {
		err = r.ledger.Put(record)
	}
	r.tally.ended(record.Finished.Terminal)
	r.mu.Lock()
	delete(r.jobs, record.JobID)
	r.mu.Unlock()
	j.advance(func(p *progress) { p.Record = record })
	j.abort(nil)
	letLeaseGo(j.lease)

	if err = errors.Join(err, r.ledger.Sync()); err != nil {
		r.log.Error("cannot record a job's end", "job", record.JobID, "error", err)
	}
	r.ledger.DropDuplicate(record.JobID)
	r.log.Info("job ended", "job", record.JobID, "workspace", record.Workspace, "outcome", terminal.Outcome.Type,
		"reason", terminal.Outcome.Reason, "detail", terminal.RefusalDetail, "wall_ms", terminal.WallMS)
}

// conclude returns the record of a job that has ended, with what the record knows copied into its terminal.
func conclude(record ledger.Record, finished wire.Finished) ledger.Record {
	finished.Terminal.BundleBytes = record.Bytes
	if record.TreeHash != "" {
		finished.Terminal.TreeHash = new(record.TreeHash)
	}
	if record.Started != nil {
		finished.Terminal.QueueWaitMS = record.Started.QueueWaitMS
	}
	record.Finished, record.EndedMS, record.Return = &finished, fault.Now().UnixMilli(), nil
	return record
}

// find returns a job, live or ended, or nil if the runner has no record of it.
func (r *Runner) find(jobID string) (*job, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.findLocked(jobID)
}

func (r *Runner) findLocked(jobID string) (*job, error) {
	if _, err := contract.JobIDTime(jobID); err != nil {
		return nil, err
	}
	if j := r.jobs[jobID]; j != nil {
		return j, nil
	}
	record, err := r.ledger.Get(jobID)
	if record == nil || err != nil {
		return nil, err
	}
	return endedJob(*record), nil
}

// findOrBury returns a job. An ID that the runner has never seen first gets a durable tombstone, so that a submission
// still on its way can never start; its terminal is unseen if never having seen it proves that it did not run.
func (r *Runner) findOrBury(client string, origin wire.Origin, unseen contract.Terminal) (*job, error) {
	r.mu.Lock()
	j, err := r.findLocked(unseen.JobID)
	if j == nil && err == nil {
		if doubt := r.doubt(client, unseen.JobID, origin); doubt != "" {
			unseen = contract.NotRun(unseen.JobID, doubt)
		}
		j = endedJob(conclude(ledger.Record{JobID: unseen.JobID, Client: client}, wire.Finished{Terminal: unseen}))
		_ = r.ledger.Put(j.now.Record) // if this fails, Sync stores the record or fails too
	}
	r.mu.Unlock()
	if err == nil && j.progress().state() == contract.StateTombstone {
		err = r.ledger.Sync()
	}
	return j, err
}

// doubt returns the outcome of a job that is not in the ledger but may have run, or "" if it surely did not.
func (r *Runner) doubt(client, jobID string, origin wire.Origin) contract.OutcomeType {
	minted, _ := contract.JobIDTime(jobID) // checked by find
	switch {
	case origin.Age >= ledger.Retention || r.ledger.MayHaveForgotten(client, minted):
		return contract.HistoryExpired
	case origin.Ledger == r.ledger.Identity():
		return ""
	case origin.Ledger != "" || origin.Age > r.ledger.Age():
		// It went to another ledger, or may have. Ages, unlike times, compare across clocks that disagree.
		return contract.OutcomeUnknown
	}
	return ""
}
