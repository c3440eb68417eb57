package wire

import "github.com/cortexkit/ck-motor/internal/contract"

// ReportQuery asks a runner for its Report.
type ReportQuery struct {
	// Recent is how many of this client's ended jobs to list after the live ones.
	Recent int
	// Checks asks for the runner's self-examination, which takes a while.
	Checks bool
}

// Report is the state of a runner.
type Report struct {
	Version string `json:"version"`
	OS      string `json:"os"`
	Arch    string `json:"arch"`
	// NowMS is the runner's clock and SinceMS its start, in Unix milliseconds.
	NowMS    uint64 `json:"now_ms"`
	SinceMS  uint64 `json:"since_ms"`
	Draining bool   `json:"draining"`
	VCPUs    uint32 `json:"vcpus"`
	Memory   uint64 `json:"memory_bytes"`
	// Jobs holds the running jobs, then the waiting ones, then the ended ones that were asked for, newest first.
	Jobs         []JobInfo             `json:"jobs"`
	Disk         contract.Disk         `json:"disk"`
	Counts       contract.Counts       `json:"counts"`
	Underused    []contract.Underuse   `json:"underused,omitempty"`
	Repositories []contract.Repository `json:"repositories,omitempty"`
	RustcVersion string                `json:"rustc_version,omitempty"`
	Checks       []Check               `json:"checks,omitempty"`
}

// JobInfo is one line of a runner's job list.
type JobInfo struct {
	JobID     string            `json:"job_id"`
	State     contract.JobState `json:"state"`
	Workspace string            `json:"workspace"`
	// Host is the node of a pool that has the job.
	Host string `json:"host,omitempty"`
	// Command is the start of the command. It is kept in memory only, and shown only to the client that sent it.
	Command string `json:"command,omitempty"`
	VCPUs   uint32 `json:"vcpus"`
	Memory  uint64 `json:"memory_bytes,omitempty"`
	// ElapsedMS is the time spent waiting or running so far; for an ended job, its run time.
	ElapsedMS  uint64            `json:"elapsed_ms"`
	WaitingFor string            `json:"waiting_for,omitempty"`
	Outcome    *contract.Outcome `json:"outcome,omitempty"`
	Killed     contract.Killed   `json:"killed,omitempty"`
}

// Verdict grades a Check.
type Verdict string

// The verdicts.
const (
	OK      Verdict = "ok"
	Warning Verdict = "warning"
	Failed  Verdict = "failed"
)

// Check is one finding of doctor.
type Check struct {
	Name    string  `json:"name"`
	Verdict Verdict `json:"verdict"`
	Detail  string  `json:"detail"`
	// Remedy can be pasted into a shell where possible.
	Remedy string `json:"remedy,omitempty"`
}

// Drain closes a runner to new jobs or, with Resume, reopens it. The answer is Done.
type Drain struct{ Resume bool }

// Drop cancels a workspace's jobs and deletes it. The answer is Dropped.
type Drop struct{ Workspace string }

// Dropped answers a Drop.
type Dropped contract.Dropped

func (ReportQuery) Kind() Kind { return KindReportQuery }
func (Report) Kind() Kind      { return KindReport }
func (Drain) Kind() Kind       { return KindDrain }
func (Drop) Kind() Kind        { return KindDrop }
func (Dropped) Kind() Kind     { return KindDropped }
