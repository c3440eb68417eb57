package contract

// RunnerStatus is the reply to exec.status without a job.
type RunnerStatus struct {
	QueueDepth      uint32       `json:"queue_depth"`
	RunningJobs     []RunningJob `json:"running_jobs"`
	ServerReachable bool         `json:"server_reachable"`
	Repositories    []Repository `json:"repositories"`
	RustcVersion    string       `json:"rustc_version"`
	Disk            *Disk        `json:"disk,omitempty"`
	Health          *Health      `json:"health,omitempty"`
}

// RunningJob is a job in a RunnerStatus. Weight is its claim of vCPUs.
type RunningJob struct {
	JobID        string `json:"job_id" contract:"uuid"`
	WorkspaceKey string `json:"workspace_key"`
	Weight       uint32 `json:"weight"`
}

// Health is the reply to runner.health.
type Health struct {
	RunnerVersion string `json:"runner_version"`
	SinceMS       uint64 `json:"since_ms"`
	// WindowMinutes is the span that Counts covers.
	WindowMinutes uint32 `json:"window_minutes"`
	// FreeBytes is nil if the probe failed.
	FreeBytes  *uint64     `json:"free_bytes"`
	QueueDepth uint32      `json:"queue_depth"`
	Running    []JobWeight `json:"running"`
	Counts     Counts      `json:"counts"`
	Underused  []Underuse  `json:"underused_reservations,omitempty"`
}

// JobWeight is a running job in a Health report, which shows no path or command.
type JobWeight struct {
	JobID  string `json:"job_id" contract:"uuid"`
	Weight uint32 `json:"weight"`
}

// Prepared is the outcome of a workspace.prepare that was not refused.
const Prepared OutcomeType = "prepared"

// PrepareReply is the reply to workspace.prepare.
type PrepareReply struct {
	TransferID    string  `json:"transfer_id" contract:"uuid"`
	Outcome       Outcome `json:"outcome"`
	RefusalDetail string  `json:"refusal_detail,omitempty"`
	RetryAfterMS  *uint64 `json:"retry_after_ms,omitempty"`
}
