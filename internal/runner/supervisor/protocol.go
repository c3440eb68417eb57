// Package supervisor runs each job under a process of its own, which outlives the runner. That process enforces the
// timeout, cancellation and the memory limit, and writes the output and the status to the job's directory.
//
// The runner's half is Pool, Ready and Process; the supervisor's half is Main. What a platform adds is a host in the
// runner, which starts and finds supervisors, and a box in the supervisor, which holds the job's processes.
package supervisor

import (
	"syscall"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/runner/joblog"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Result is how a job ended.
type Result struct {
	Outcome contract.Outcome `cbor:"1,keyasint"`
	Killed  contract.Killed  `cbor:"2,keyasint,omitempty"`
	Wall    time.Duration    `cbor:"3,keyasint,omitempty"`
	CPU     time.Duration    `cbor:"4,keyasint,omitempty"`
	// Lost says that the supervisor died and left no status. The Outcome is then unknown.
	Lost bool `cbor:"5,keyasint,omitempty"`
	// OutOfMemory says that the job was stopped at its memory limit.
	OutOfMemory bool `cbor:"6,keyasint,omitempty"`
	// Note is for people: why the job was stopped, or what got in its way.
	Note string `cbor:"7,keyasint,omitempty"`
	// Unstarted says that the supervisor left without starting the command. Only an adopted job ends so.
	Unstarted bool `cbor:"8,keyasint,omitempty"`
}

// A supervisor serves a runner of a later build, so these numbers and the messages' fields keep their meaning.
const (
	kindSetUp wire.Kind = 160 + iota
	kindBuilt
	kindLaunch
	kindLaunched
	kindProgress
	kindEnded
	kindHold
	kindStop
	kindVisit
	kindRelease
)

// launch describes the command, and release then lets it run. The answer to both is launched; from then on the
// connection is the job's control connection.
type launch struct {
	Shell   string        `cbor:"1,keyasint"`
	Script  string        `cbor:"2,keyasint"`
	Dir     string        `cbor:"3,keyasint"`
	Env     []string      `cbor:"4,keyasint"`
	Timeout time.Duration `cbor:"5,keyasint,omitempty"`
	Memory  uint64        `cbor:"6,keyasint,omitempty"`
	Stdin   bool          `cbor:"7,keyasint,omitempty"`
	TTY     *wire.Window  `cbor:"8,keyasint,omitempty"`
	// JobDir is for a platform that does not pass the directory as a descriptor.
	JobDir string `cbor:"9,keyasint,omitempty"`
	// Cgroup says that the descriptor after the directory's is the job's cgroup.
	Cgroup bool `cbor:"10,keyasint,omitempty"`
	// Grace replaces killAfter unless it is zero.
	Grace time.Duration `cbor:"11,keyasint,omitempty"`
}

type release struct{}

// launched with a Failure proves that the command did not start.
type launched struct {
	Failure string `cbor:"1,keyasint,omitempty"`
	// Errno is why the job's files could not be made, if that is the failure.
	Errno uint32 `cbor:"2,keyasint,omitempty"`
}

func (l launched) Error() string { return l.Failure }
func (l launched) Unwrap() error { return syscall.Errno(l.Errno) }

// On a control connection the supervisor sends progress and at last ended, and closes it once the job's sandbox is
// out of the way; to a runner that adopts it, it also sends launched. The runner sends hold, wire.Window and stop,
// which the supervisor sends back when it has acted.
type (
	progress joblog.Progress
	ended    Result
	hold     struct{ Offset uint64 }
	stop     struct{}
)

type purpose uint8

const (
	// toControl makes the connection the control connection.
	toControl purpose = iota
	// toFeed is followed by wire.Input, each answered with the offset that the job has reached.
	toFeed
	// toDial is answered with one byte, zero if Port is connected; then the connection carries that stream.
	toDial
)

// visit is the first message of a connection to the socket in a job's directory.
type visit struct {
	Purpose purpose
	Port    uint16
}

func (launch) Kind() wire.Kind   { return kindLaunch }
func (release) Kind() wire.Kind  { return kindRelease }
func (launched) Kind() wire.Kind { return kindLaunched }
func (progress) Kind() wire.Kind { return kindProgress }
func (ended) Kind() wire.Kind    { return kindEnded }
func (hold) Kind() wire.Kind     { return kindHold }
func (stop) Kind() wire.Kind     { return kindStop }
func (visit) Kind() wire.Kind    { return kindVisit }
