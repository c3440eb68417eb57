package contract

// Terminal is the last record of a job.
type Terminal struct {
	JobID       string  `json:"job_id" contract:"uuid"`
	Outcome     Outcome `json:"outcome"`
	WallMS      uint64  `json:"wall_ms"`
	QueueWaitMS uint64  `json:"queue_wait_ms"`
	BundleBytes uint64  `json:"bundle_bytes"`
	// Ran is nil only when the history has expired.
	Ran      *Ran    `json:"ran"`
	TreeHash *string `json:"tree_hash"`
	// WorkspaceChanges is non-nil exactly when the command ran.
	WorkspaceChanges []string        `json:"workspace_changes" contract:"nullable"`
	Killed           Killed          `json:"killed,omitempty"`
	Pipestatus       []int32         `json:"pipestatus,omitzero"`
	RefusalDetail    string          `json:"refusal_detail,omitempty"`
	RetryAfterMS     *uint64         `json:"retry_after_ms,omitempty"`
	GitStateChanged  *GitStateChange `json:"git_state_changed,omitempty"`
	UntrackedFiles   *UntrackedFiles `json:"untracked_files,omitempty"`
	IgnoredWrites    *IgnoredWrites  `json:"ignored_writes,omitempty"`
}

// Ran says whether the command started.
type Ran string

// The values of Ran.
const (
	RanRemote Ran = "remote"
	RanNone   Ran = "none"
)

// Killed says why the runner stopped a running command. It outranks the outcome.
type Killed string

// The values of Killed.
const (
	KilledDeadline Killed = "deadline"
	KilledCancel   Killed = "cancel"
)

// OutcomeType tags an Outcome.
type OutcomeType string

// The outcomes. Only RefusedBeforeStart lets a caller run the command elsewhere.
const (
	Exit               OutcomeType = "exit"
	WindowsExit        OutcomeType = "windows_exit"
	Signal             OutcomeType = "signal"
	Cancelled          OutcomeType = "cancelled"
	RefusedBeforeStart OutcomeType = "refused_before_start"
	OutcomeUnknown     OutcomeType = "outcome_unknown"
	HistoryExpired     OutcomeType = "history_expired"
)

// Outcome is how a job ended. Type says which other field counts.
type Outcome struct {
	Type   OutcomeType `json:"type"`
	Code   int64       `json:"code"`
	Signal int32       `json:"signal"`
	Reason Reason      `json:"reason"`
}

// GitStateChange compares the workspace's repository before and after a job.
type GitStateChange struct {
	HeadBefore       *string `json:"head_before"`
	HeadAfter        *string `json:"head_after"`
	RefBefore        *string `json:"ref_before"`
	RefAfter         *string `json:"ref_after"`
	IndexTreeBefore  *string `json:"index_tree_before"`
	IndexTreeAfter   *string `json:"index_tree_after"`
	StashCountBefore uint32  `json:"stash_count_before"`
	StashCountAfter  uint32  `json:"stash_count_after"`
}

// UntrackedFiles lists at most 100 files that a job made and git does not ignore.
type UntrackedFiles struct {
	Paths     []string `json:"paths"`
	Truncated bool     `json:"truncated"`
}

// IgnoredWrites counts the ignored files that a job wrote, and names at most 20.
type IgnoredWrites struct {
	Count       uint64   `json:"count"`
	SamplePaths []string `json:"sample_paths"`
}

// NotRun is the terminal of a job whose command is not known to have started.
func NotRun(jobID string, outcome OutcomeType) Terminal {
	t := Terminal{JobID: jobID, Outcome: Outcome{Type: outcome}}
	if outcome != HistoryExpired {
		t.Ran = new(RanNone)
	}
	return t
}

// Conforming returns t as callers must see it, whatever the runner left unset:
// changes are a list exactly when the command ran, no other list is null, and
// only a refusal has a retry hint.
func (t Terminal) Conforming() Terminal {
	t.WorkspaceChanges = List(t.WorkspaceChanges)
	if t.Ran == nil || *t.Ran != RanRemote {
		t.WorkspaceChanges = nil
	}
	if t.Outcome.Type != RefusedBeforeStart {
		t.RetryAfterMS = nil
	}
	t.RefusalDetail = cutDetail(t.RefusalDetail)
	if files := t.UntrackedFiles; files != nil {
		t.UntrackedFiles = &UntrackedFiles{List(files.Paths), files.Truncated}
	}
	if writes := t.IgnoredWrites; writes != nil {
		t.IgnoredWrites = &IgnoredWrites{writes.Count, List(writes.SamplePaths)}
	}
	return t
}
