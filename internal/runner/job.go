package runner

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/runner/ledger"
	"github.com/cortexkit/ck-motor/internal/runner/schedule"
	"github.com/cortexkit/ck-motor/internal/runner/supervisor"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// errCancelled is the cause with which a job's context ends when somebody cancels it.
var errCancelled = errors.New("the job was cancelled")

// job is one job in memory. One goroutine drives it, and any number watch its progress.
type job struct {
	// submit is empty but for the ID if the job was adopted or read back from the ledger.
	submit  wire.Submit
	arrived time.Time
	// caller is the address that the job came from, or empty.
	caller string
	// answered is closed when the submitter's stream has ended.
	answered chan struct{}
	// lease keeps the job's allocation in a pool alive. It is nil elsewhere.
	lease *os.File

	// wanted ends when the job must not start any more.
	wanted context.Context
	abort  context.CancelCauseFunc

	mu  sync.Mutex
	now progress
}

// progress is what may be told about a job at one moment. What its Record says is in the ledger already.
type progress struct {
	ledger.Record
	ticket  *schedule.Ticket
	process *supervisor.Process
	// phase is the slow step that the job is in, and remarks are what callers should hear before it starts.
	phase   wire.Notice
	remarks []string
	// changed is closed when this is no longer the latest.
	changed chan struct{}
}

func newJob(life context.Context, submit wire.Submit, record ledger.Record) *job {
	j := &job{submit: submit, arrived: time.Now(), answered: make(chan struct{}), now: progress{Record: record, changed: make(chan struct{})}}
	j.wanted, j.abort = context.WithCancelCause(life)
	return j
}

// endedJob is a job that is over, as the ledger has it.
func endedJob(record ledger.Record) *job {
	j := &job{submit: wire.Submit{JobID: record.JobID}, abort: func(error) {}, now: progress{Record: record}}
	if record.Finished != nil {
		j.now.remarks = record.Finished.Remarks
	}
	return j
}

func (j *job) progress() progress {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.now
}

// advance changes the job's progress and wakes its watchers.
func (j *job) advance(change func(*progress)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change(&j.now)
	close(j.now.changed)
	j.now.changed = make(chan struct{})
}

// notify tells the job's callers of a slow step or, without a phase, makes a remark.
func (j *job) notify(notice wire.Notice) {
	j.advance(func(p *progress) {
		if notice.Phase == "" {
			p.remarks = append(p.remarks, notice.Text)
		} else {
			p.phase = notice
		}
	})
}

// await returns the job's progress once reached accepts it.
func (j *job) await(ctx context.Context, reached func(progress) bool) (progress, error) {
	for {
		now := j.progress()
		if reached(now) {
			return now, nil
		}
		select {
		case <-now.changed:
		case <-ctx.Done():
			return now, context.Cause(ctx)
		}
	}
}

func (p progress) finished() bool { return p.Finished != nil }

func (p progress) endedAs(outcome contract.OutcomeType) bool {
	return p.finished() && p.Finished.Terminal.Outcome.Type == outcome
}

// decided reports whether the job has started, or is sure never to.
func (p progress) decided() bool { return p.process != nil || p.finished() }

// background reports whether the job is the runner's own work, which no caller waits for once it is accepted.
func (j *job) background(now progress) bool {
	return j.submit.Job.Class == wire.ClassFill && now.Accepted != nil
}

// mayBeLeft reports whether the runner could make way for another without failing the job's caller.
func (j *job) mayBeLeft(now progress) bool { return now.decided() || j.background(now) }

// cancel returns once the job is sure never to start, or its supervisor has been told to stop it.
func (j *job) cancel(ctx context.Context) error {
	j.abort(errCancelled)
	now, err := j.await(ctx, progress.decided)
	if err != nil || now.finished() {
		return err
	}
	return now.process.Cancel()
}

func (p progress) state() contract.JobState {
	switch {
	case p.endedAs(contract.OutcomeUnknown), p.endedAs(contract.HistoryExpired):
		return contract.StateLost
	case p.finished() && p.Started == nil:
		return contract.StateTombstone
	case p.finished():
		return contract.StateTerminal
	case p.process != nil:
		return contract.StateRunning
	case p.ticket != nil:
		return contract.StateQueued
	}
	return contract.StateUploading
}
