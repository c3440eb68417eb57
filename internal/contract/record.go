// Package contract holds exec-remote/v1: the requests, records and outcomes that callers of motor see.
package contract

// Platform names the operating system that a job asks for. Empty means Linux.
type Platform string

// The platforms that motor serves.
const (
	Linux   Platform = "linux"
	Windows Platform = "windows"
)

// Network names the network that a job asks for. Empty means offline.
type Network string

// Outbound lets a job reach public addresses.
const Outbound Network = "outbound"

// Stream names one of a job's two output streams.
type Stream string

// The output streams.
const (
	Stdout Stream = "stdout"
	Stderr Stream = "stderr"
)

// Accepted says that the runner has recorded the job durably.
type Accepted struct {
	JobID           string   `json:"job_id" contract:"uuid"`
	QueuePosition   uint32   `json:"queue_position"`
	EnvNotForwarded []string `json:"env_not_forwarded,omitzero"`
	Network         Network  `json:"network,omitempty"`
	Platform        Platform `json:"platform,omitempty"`
}

// Started says that the command was released. Its Seq is always 0.
type Started struct {
	Seq         uint64       `json:"seq"`
	QueueWaitMS uint64       `json:"queue_wait_ms"`
	StartedAtMS uint64       `json:"started_at_ms"`
	PathMapping *PathMapping `json:"path_mapping,omitempty"`
}

// PathMapping says where the caller's paths are on a Windows runner.
type PathMapping struct {
	HostPrefix  string `json:"host_prefix"`
	GuestPrefix string `json:"guest_prefix"`
}

// Output is one chunk of a job's output.
type Output struct {
	Seq    uint64 `json:"seq"`
	Stream Stream `json:"stream"`
	Bytes  []byte `json:"bytes"`
	// TruncatedBeforeSeq is set on the first chunk of a replay that has lost its beginning.
	TruncatedBeforeSeq *uint64 `json:"truncated_before_seq,omitempty"`
}
