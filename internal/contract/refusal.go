package contract

import (
	"errors"
	"strings"
)

// Reason says why a job was refused before it started.
type Reason string

// The reasons that motor gives.
const (
	Unreachable                Reason = "unreachable"
	RunnerVersionMismatch      Reason = "runner_version_mismatch"
	RunnerAuthenticationFailed Reason = "runner_authentication_failed"
	WorkspaceKeyRejected       Reason = "workspace_key_rejected"
	SnapshotFailed             Reason = "snapshot_failed"
	PlatformUnsupported        Reason = "platform_unsupported"
	NetworkUnsupported         Reason = "network_unsupported"
	RequestRejected            Reason = "request_rejected"
	RunnerFull                 Reason = "runner_full"
	RunnerDraining             Reason = "runner_draining"
	RunnerDiskFull             Reason = "runner_disk_full"
	QueueWaitExceeded          Reason = "queue_wait_exceeded"
	TransferInterrupted        Reason = "transfer_interrupted"
	BundleRejected             Reason = "bundle_rejected"
	TreeHashMismatch           Reason = "tree_hash_mismatch"
	WorkspaceSetupFailed       Reason = "workspace_setup_failed"
	LostToRestart              Reason = "lost_to_restart"
)

// maxDetail bounds a refusal's detail, in bytes.
const maxDetail = 1024

// Refusal is an error that says why a job did not start.
type Refusal struct {
	Reason Reason
	// Detail is for people: the cause and the remedy, never a secret.
	Detail string
}

func (r *Refusal) Error() string {
	if r.Detail == "" {
		return string(r.Reason)
	}
	return string(r.Reason) + ": " + r.Detail
}

// AsRefusal returns the Refusal in err's chain, or else one that gives err under the fallback reason.
func AsRefusal(err error, fallback Reason) *Refusal {
	if r, ok := errors.AsType[*Refusal](err); ok {
		return r
	}
	return &Refusal{Reason: fallback, Detail: err.Error()}
}

// Terminal is the record of a job that was refused for this cause.
func (r *Refusal) Terminal(jobID string) Terminal {
	t := NotRun(jobID, RefusedBeforeStart)
	t.Outcome.Reason = r.Reason
	t.RefusalDetail = cutDetail(r.Detail)
	return t
}

func cutDetail(detail string) string {
	return strings.ToValidUTF8(detail[:min(len(detail), maxDetail)], "")
}
