// Package client is the caller's side of motor: it captures a checkout, submits a job at most once, and follows it
// through any disconnect. It trusts its callers; authorization belongs to the doors.
package client

import (
	"time"

	"github.com/cortexkit/ck-motor/internal/client/link"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Request asks for one run.
type Request struct {
	// Host is an SSH destination, "local" or "pool:NAME". The module ignores it.
	Host string
	// Cwd is the absolute directory in which the command starts.
	Cwd string
	// Workspace and RepositoryRoot are checked against Cwd if given, and found from it if empty.
	Workspace, RepositoryRoot string
	Job                       wire.Job
	Siblings                  []string
	// Include holds globs of ignored files to send too.
	Include []string
	// Rescan hashes every file afresh.
	Rescan bool
	// IndexFile is the caller's GIT_INDEX_FILE.
	IndexFile string
	// Commit, with Job.Prepare, names a revision to send in place of the files on disk.
	Commit string
	// Secret asks for a job secret, which comes with the Submitting event or with a lone refusal. While the store is
	// known to fail, such a run is refused.
	Secret bool
	// Detach ends the run's stream after Accepted.
	Detach bool
	// Quiet says that the caller shows only remarks about faults, so those that are made just once are saved for another.
	Quiet bool
}

// Ticket finds a submitted job again, even if the client crashed before it stored anything.
type Ticket struct {
	JobID string
	// Host, Platform and Ledger are used only if the client has no record of the job.
	Host     string
	Platform contract.Platform
	Ledger   string
}

// Submitting is the last event before a job can reach a runner. A run that ends without it did not start.
type Submitting struct {
	Ticket Ticket
	Secret string
}

// Event is one thing that a caller hears about a job. Exactly one field is set.
// A run gives Submitting, Accepted, Started, Outputs and a Result, or stops short with the Result;
// an attach gives the same from Started on. Notices come at any time before the Result.
type Event struct {
	Submitting *Submitting
	Accepted   *contract.Accepted
	Notice     *wire.Notice
	Started    *contract.Started
	// Output's Bytes are valid only until the next event.
	Output *wire.Output
	Result *Result
}

// Result is the end of a job.
type Result struct {
	wire.Finished
	// Secret is set on a refusal that no Submitting event came before, if one was asked for and its hash is stored.
	Secret string
	// FailedAt is the stage at which the last attempt to connect failed, if the job was refused for that.
	FailedAt link.Stage
	// RunnerOS and RunnerArch are empty if no runner was reached.
	RunnerOS, RunnerArch string
	// BytesSent and the times of the client's phases are zero for an attach.
	BytesSent                 int64
	Connect, Snapshot, Upload time.Duration
}

// Input is one thing that a caller feeds a job: bytes for its stdin, the end of them, or its terminal's new size.
type Input struct {
	Bytes  []byte
	EOF    bool
	Window *wire.Window
}

// Listener is a caller's end of a job's stream.
type Listener struct {
	// Emit is called for each event, in order and never concurrently. While it blocks the job is held back.
	// An error from it detaches the caller.
	Emit func(Event) error
	// Unstored, if set, is called when a submitted job's record could not be written: after Submitting, and before
	// any other event but a Notice. The job goes on, and its secret will not outlive this process.
	Unstored func()
	// Input, if not nil, feeds a job that asked for stdin or a terminal.
	Input <-chan Input
	// InputOffset is where in the job's stdin the first byte of Input belongs. What the job has had already is skipped.
	InputOffset uint64
	// Patience bounds how long the runner may be out of reach before the call fails; 0 is for ever.
	Patience time.Duration
}
