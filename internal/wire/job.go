package wire

import (
	"errors"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
)

// The kinds of the messages about jobs and runners.
const (
	KindFailure Kind = iota + 1
	KindSubmit
	KindAttach
	KindAccepted
	KindNotice
	KindStarted
	KindOutput
	KindFinished
	KindInput
	KindWindow
	KindCancel
	KindStatusQuery
	KindStatus
	KindReportQuery
	KindReport
	KindDrain
	KindDrop
	KindDropped
	KindForward
	KindData
	KindDone
	KindLease
)

// Failure answers any request that could not be served. It proves nothing about a job.
type Failure struct {
	// Reason is set if the cause is a refusal.
	Reason  contract.Reason
	Message string
}

// Fail makes the Failure that reports err.
func Fail(err error) Failure {
	if r, ok := errors.AsType[*contract.Refusal](err); ok {
		return Failure{r.Reason, r.Detail}
	}
	return Failure{Message: err.Error()}
}

// Err is the inverse of Fail.
func (f Failure) Err() error {
	if f.Reason != "" {
		return &contract.Refusal{Reason: f.Reason, Detail: f.Message}
	}
	return errors.New(f.Message)
}

// Class says who submitted a job, which decides its place in the queue.
type Class uint8

// The classes, most urgent first.
const (
	ClassDirect Class = iota // the command line
	ClassAgent               // AFT and MCP
	ClassFill                // the shared cache
)

// Job is what to run and within which limits.
type Job struct {
	// Command is source for bash.
	Command string `cbor:"1,keyasint,omitempty"`
	// Env holds NAME=VALUE pairs. They are never stored or logged.
	Env   []string `cbor:"2,keyasint,omitempty"`
	Class Class    `cbor:"3,keyasint,omitempty"`
	// VCPUs is the claim; nil takes the runner's default.
	VCPUs *uint32 `cbor:"4,keyasint,omitempty"`
	// Memory is the claim and the limit in bytes; 0 is none.
	Memory uint64 `cbor:"5,keyasint,omitempty"`
	// Timeout bounds the run time; 0 is no limit.
	Timeout time.Duration `cbor:"6,keyasint,omitempty"`
	// QueueLimit bounds the wait for capacity; 0 means not to wait.
	QueueLimit time.Duration     `cbor:"7,keyasint,omitempty"`
	Network    contract.Network  `cbor:"8,keyasint,omitempty"`
	Platform   contract.Platform `cbor:"9,keyasint,omitempty"`
	// Return holds globs of files to keep for the caller.
	Return []string `cbor:"10,keyasint,omitempty"`
	// Stdin says that Input messages follow. Without it the job's stdin is empty.
	Stdin bool `cbor:"11,keyasint,omitempty"`
	// TTY, if set, gives the job a terminal of that size.
	TTY *Window `cbor:"12,keyasint,omitempty"`
	// Prepare warms the workspace and runs no command. It ends with exit 0 or a refusal.
	Prepare bool `cbor:"13,keyasint,omitempty"`
}

// Submit opens a run. The upload follows it; the runner answers with Accepted, Notices, Started, Outputs and Finished.
// A job ID is submitted once, ever.
type Submit struct {
	JobID string `cbor:"1,keyasint"`
	Job   Job    `cbor:"2,keyasint"`
	// Workspace, RepositoryRoot and Cwd are absolute paths on the caller's machine.
	Workspace      string `cbor:"3,keyasint"`
	RepositoryRoot string `cbor:"4,keyasint"`
	Cwd            string `cbor:"5,keyasint"`
	// Task marks a workspace that expires when idle.
	Task bool `cbor:"6,keyasint,omitempty"`
	// Lease is the token of the pool allocation that the job must keep alive, if any.
	Lease string `cbor:"7,keyasint,omitempty"`
}

// Attach asks for a job's records from a sequence number on; the answer is that of Submit.
// A runner that has not accepted the job makes sure that it never will before it says so.
type Attach struct {
	JobID   string
	FromSeq uint64
	// Origin tells the runner what "never seen" proves.
	Origin Origin
	// Input resumes the job's stdin: Input messages follow.
	Input bool
}

// Origin is what a client knows of where a job was submitted.
type Origin struct {
	// Ledger identifies the ledger that the job went to; empty if the client has no record of the job.
	Ledger string
	// Age is the age of the job's ID by the client's own clock.
	Age time.Duration
}

// Accepted says that the upload is safe and the job is recorded durably.
type Accepted struct {
	QueuePosition uint32            `cbor:"1,keyasint,omitempty"`
	Network       contract.Network  `cbor:"2,keyasint,omitempty"`
	Platform      contract.Platform `cbor:"3,keyasint,omitempty"`
}

// Phase names a slow step on the way to a job's start.
type Phase string

// The phases. A Notice without one is a remark to print once.
const (
	PhaseConnect  Phase = "connect"
	PhaseSnapshot Phase = "snapshot"
	PhaseUpload   Phase = "upload"
	PhaseQueue    Phase = "queue"
	PhaseFetch    Phase = "fetch"
	PhaseSetup    Phase = "setup"
)

// Notice is a line for people: progress, or a remark. It has no sequence number.
type Notice struct {
	Phase Phase
	Text  string
	// Done and Total count bytes in PhaseUpload.
	Done, Total int64
}

// Started says that the command was released.
type Started contract.Started

// Finished ends a job's stream.
type Finished struct {
	Terminal contract.Terminal `cbor:"1,keyasint"`
	// Notes are remarks for people, such as why the job was stopped.
	Notes []string `cbor:"2,keyasint,omitempty"`
	// Returned counts the kept files that match Job.Return, Kept the other changed files that a fetch would bring.
	Returned int `cbor:"3,keyasint,omitempty"`
	Kept     int `cbor:"4,keyasint,omitempty"`
	// Setup is the time that the runner spent on the workspace, dependencies and sandbox.
	Setup time.Duration `cbor:"5,keyasint,omitempty"`
	// Remarks are the first of those that came as a Notice before the start. The runner repeats them to a later attach.
	Remarks []string `cbor:"6,keyasint,omitempty"`
}

// Input is a piece of a job's stdin, at an offset in it so that a piece sent again is not read twice.
// The runner answers with an Input without Bytes whose Offset is how much the job has taken.
type Input struct {
	Offset uint64
	Bytes  []byte
	EOF    bool
}

// A client has at most InputWindow pieces of at most MaxInput bytes unacknowledged, so that a job which does not read
// its stdin never stops the runner from reading the stream.
const (
	InputWindow = 64
	MaxInput    = 64 << 10
)

// Window is the size of a job's terminal. Sent on a job's stream, it resizes that.
type Window struct {
	Rows, Cols uint16
	// Term is the value for TERM.
	Term string
}

// Cancel stops a job, or makes sure that it never starts. The answer is Done.
type Cancel struct {
	JobID  string
	Origin Origin
}

// StatusQuery asks for a job's Status, and changes nothing.
type StatusQuery struct {
	JobID  string
	Origin Origin
}

// Status answers a StatusQuery.
type Status contract.JobStatus

// Forward asks for a connection to a port on a running job's loopback. After Done, frames of KindData carry
// the bytes both ways, and an empty one ends a direction.
type Forward struct {
	JobID string
	Port  uint16
}

// Done answers a request that has no result.
type Done struct{}

func (Failure) Kind() Kind     { return KindFailure }
func (Submit) Kind() Kind      { return KindSubmit }
func (Attach) Kind() Kind      { return KindAttach }
func (Accepted) Kind() Kind    { return KindAccepted }
func (Notice) Kind() Kind      { return KindNotice }
func (Started) Kind() Kind     { return KindStarted }
func (Finished) Kind() Kind    { return KindFinished }
func (Input) Kind() Kind       { return KindInput }
func (Window) Kind() Kind      { return KindWindow }
func (Cancel) Kind() Kind      { return KindCancel }
func (StatusQuery) Kind() Kind { return KindStatusQuery }
func (Status) Kind() Kind      { return KindStatus }
func (Forward) Kind() Kind     { return KindForward }
func (Done) Kind() Kind        { return KindDone }
