// Package door says what the command line needs of a way in to the client: the service's socket or the CortexKit daemon.
package door

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/contract"
)

// Job names a job and proves the right to it.
type Job struct {
	client.Ticket
	// Secret is nil if the caller gave none.
	Secret *string
}

// Door is one way in. Cancel and Status may be called while a stream is open.
//
// An error that is a *contract.Refusal proves that nothing ran; any other error from Run proves nothing.
// Ending ctx detaches from a job and never stops it.
type Door interface {
	// Run submits a job and returns nil once the listener has had its Result, or Accepted for a detached run.
	// It is never safe to repeat.
	Run(ctx context.Context, req client.Request, to client.Listener) error
	// Attach replays a job's records from a sequence number on, and follows it to its Result.
	Attach(ctx context.Context, job Job, fromSeq uint64, to client.Listener) error
	// Cancel returns once the wish is durable. The outcome comes on the job's stream.
	Cancel(ctx context.Context, job Job) error
	Status(ctx context.Context, job Job) (contract.JobStatus, error)
	Close() error
}

// ErrNoSuchJob is every door's one answer to an unknown job ID and to a wrong secret.
var ErrNoSuchJob = errors.New("ck-motor has no such job for this caller")

// The budgets of a run from the command line, through either door.
const (
	DefaultTimeout   = time.Hour
	DirectQueueLimit = 30 * time.Minute
	// Patience is how long a job may be out of reach before its caller is told that the outcome is unknown.
	Patience = time.Minute
)

// CheckTimeout refuses a direct run whose timeout, in seconds, is missing or above the configured cap.
func CheckTimeout(seconds *uint64, limit uint64) *contract.Refusal {
	var what string
	switch {
	case seconds == nil:
		what = fmt.Sprintf("a direct exec.run needs a timeout of at most %d seconds", limit)
	case *seconds > limit:
		what = fmt.Sprintf("timeout %d seconds exceeds the direct-job cap of %d seconds", *seconds, limit)
	default:
		return nil
	}
	return &contract.Refusal{
		Reason: contract.RequestRejected,
		Detail: "direct_timeout_refused: " + what + ": a caller may never come back for its job, so each has a limit; " +
			"ask for less, or raise direct_exec_max_timeout_secs in the config",
	}
}
