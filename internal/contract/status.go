package contract

// JobState is the stage that a job has reached.
type JobState string

// The states of a job.
const (
	StateUploading JobState = "awaitingbundles"
	StateQueued    JobState = "queued"
	StateRunning   JobState = "running"
	StateTerminal  JobState = "terminal"
	StateTombstone JobState = "tombstone"
	StateLost      JobState = "lost"
	StateNotFound  JobState = "not_found"
)

// JobStatus is the reply to exec.status for one job. Terminal, not State, says whether the job is over.
type JobStatus struct {
	JobID       string    `json:"job_id" contract:"uuid"`
	State       JobState  `json:"state"`
	Terminal    *Terminal `json:"terminal"`
	Unit        *string   `json:"unit"`
	UnitAlive   *bool     `json:"unit_alive"`
	QueueWaitMS *uint64   `json:"queue_wait_ms,omitempty"`
}

// Counts is what a runner did in its last hour.
type Counts struct {
	Refusals            map[Reason]uint64 `json:"refusals"`
	Accepted            uint64            `json:"accepted"`
	Evictions           uint64            `json:"evictions"`
	EvictionBytes       uint64            `json:"eviction_bytes"`
	EvictionFailures    uint64            `json:"eviction_failures"`
	SoftGoalUnmetPasses uint64            `json:"soft_goal_unmet_passes"`
	SkippedRecent       uint64            `json:"skipped_recent"`
	OOMStops            uint64            `json:"oom_stops" contract:"default"`
}

// Disk is the state of a runner's disk. FreeBytes is nil if the probe failed.
type Disk struct {
	FreeBytes    *uint64   `json:"free_bytes"`
	FloorBytes   uint64    `json:"floor_bytes"`
	LastEviction *Eviction `json:"last_eviction"`
}

// Eviction is one workspace or cache that was removed to free disk.
type Eviction struct {
	Path       string `json:"path"`
	Bytes      uint64 `json:"bytes"`
	LastUsedMS uint64 `json:"last_used_ms"`
	EvictedMS  uint64 `json:"evicted_ms"`
}

// Repository is the state of one repository's shared cache.
type Repository struct {
	RepositoryRoot    string  `json:"repository_root"`
	WarmTargetAgeS    *uint64 `json:"warm_target_age_s"`
	PublishedCommit   *string `json:"published_commit"`
	LastRebuildResult *string `json:"last_rebuild_result"`
}

// Underuse is a job that ran for over ten minutes on under a quarter of the CPUs that it claimed.
type Underuse struct {
	JobID         string `json:"job_id" contract:"uuid"`
	WorkspaceKey  string `json:"workspace_key"`
	VCPUs         uint32 `json:"vcpus"`
	CPUTimeNS     uint64 `json:"cpu_time_ns"`
	WallMS        uint64 `json:"wall_ms"`
	AverageUsePPM uint64 `json:"average_use_ppm"`
}

// Dropped is the reply to workspace.drop.
type Dropped struct {
	Dropped       bool     `json:"dropped"`
	CancelledJobs []string `json:"cancelled_jobs"`
}
