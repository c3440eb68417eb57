package state

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/fault"
)

const (
	// retention is how long a job is kept after it was last asked about. A
	// runner keeps an ended job for the same time.
	retention = 24 * time.Hour
	// bareRetention is the life of a record that has no times of its own.
	bareRetention = 49 * time.Hour
	// unboundedRun stands in for the timeout of a job that has none.
	unboundedRun = 7 * 24 * time.Hour
	never        = ^uint64(0)
)

// Job is what the client remembers of one job. It never holds a command, an
// environment value, output or a secret. What its pointers lead to is shared
// between copies: replace it, never edit it. Times are Unix milliseconds.
type Job struct {
	DirectSecretHash *SecretHash `json:"direct_secret_hash,omitempty"`
	// GateJob marks a job from the command line, which goes ahead of agents' jobs.
	GateJob         bool         `json:"gate_job,omitempty"`
	RunnerInstance  string       `json:"runner_instance,omitempty"`
	Attribution     *Attribution `json:"attribution,omitempty"`
	QueueWaitLimitS uint64       `json:"queue_wait_limit_s"`
	PendingCancel   bool         `json:"pending_cancel"`
	// LocalTerminal is set when the client itself ended the job.
	LocalTerminal         *contract.Terminal `json:"local_terminal"`
	TerminalObservedAtMS  uint64             `json:"terminal_observed_at_ms,omitempty"`
	TerminalDeliveredAtMS uint64             `json:"terminal_delivered_at_ms,omitempty"`
	RetainUntilMS         uint64             `json:"retain_until_ms,omitempty"`
	WorkspaceKey          string             `json:"workspace_key,omitempty"`

	// Host, StateRoot and Pool say where the job went, and Ledger names the
	// runner's ledger at that moment.
	Host      string `json:"host,omitempty"`
	StateRoot string `json:"state_root,omitempty"`
	Ledger    string `json:"ledger,omitempty"`
	Pool      string `json:"pool,omitempty"`
	// TimeoutS bounds how long a job that nobody asks about can still be
	// running. Zero means no limit.
	TimeoutS uint64 `json:"timeout_s,omitempty"`
}

// Attribution says on whose behalf a scoped job ran. It is never consulted.
type Attribution struct {
	Session    string  `json:"session"`
	Preset     *string `json:"preset"`
	ScopeRef   string  `json:"scope_ref"`
	ScopeEpoch uint64  `json:"scope_epoch"`
}

// Retain keeps the job for at least 24 hours from now.
func (j *Job) Retain() {
	j.RetainUntilMS = max(j.RetainUntilMS, after(nowMS(), retention))
}

// Observe notes that the job is known to have ended.
func (j *Job) Observe() {
	if j.TerminalObservedAtMS == 0 {
		j.TerminalObservedAtMS = nowMS()
	}
}

// Deliver notes that a caller has been given the job's terminal record.
func (j *Job) Deliver() {
	j.Observe()
	j.TerminalDeliveredAtMS = nowMS()
	j.Retain()
}

// expiry returns the time after which the job may be forgotten.
func (j *Job) expiry(id string) uint64 {
	if j.PendingCancel {
		return never
	}
	if *j == (Job{QueueWaitLimitS: j.QueueWaitLimitS, LocalTerminal: j.LocalTerminal}) {
		return after(mintedMS(id), bareRetention)
	}
	kept := j.RetainUntilMS
	if kept == 0 {
		kept = after(mintedMS(id), retention)
	}
	switch {
	case j.TerminalObservedAtMS != 0 && j.TerminalDeliveredAtMS != 0:
		return kept
	case j.TerminalObservedAtMS != 0:
		return max(kept, after(j.TerminalObservedAtMS, retention))
	}
	// Nobody fetched the result, so the job stays until the runner must have
	// forgotten it: a day to start, its run, and the runner's own day.
	run := unboundedRun
	if j.TimeoutS != 0 {
		run = contract.Seconds(j.TimeoutS)
	}
	return after(kept, run+retention)
}

// mintedMS returns the time inside a job's ID, or 0 if it is not an ID.
func mintedMS(id string) uint64 {
	minted, _ := contract.JobIDTime(id)
	return uint64(max(minted.UnixMilli(), 0))
}

func nowMS() uint64 { return uint64(fault.Now().UnixMilli()) }

// after adds d to a time, and saturates so that a wild stored time cannot wrap.
func after(ms uint64, d time.Duration) uint64 {
	return ms + min(uint64(d.Milliseconds()), never-ms)
}

// SecretHash is the SHA-256 of a job secret's 64 characters.
type SecretHash [sha256.Size]byte

// NewSecret returns a fresh job secret, for its caller alone, and the hash to store.
func NewSecret() (string, *SecretHash) {
	var random [32]byte
	rand.Read(random[:])
	secret := hex.EncodeToString(random[:])
	return secret, new(SecretHash(sha256.Sum256([]byte(secret))))
}

// CheckSecret reports whether secret is the job's. It does the same work for a
// wrong or malformed secret, a job that has none and an unknown job.
func (s *Store) CheckSecret(id, secret string) bool {
	var stored SecretHash
	job, _ := s.Job(id)
	if job.DirectSecretHash != nil {
		stored = *job.DirectSecretHash
	}
	presented := sha256.Sum256([]byte(secret))
	return subtle.ConstantTimeCompare(presented[:], stored[:]) == 1 && job.DirectSecretHash != nil
}
