package contract

import (
	"encoding/json"
	"errors"
	"time"
)

// Capability is the name under which callers find a provider of this contract.
const Capability = "exec-remote/v1"

// ModuleID is the name under which motor is placed in the daemon.
const ModuleID = "ck-motor"

// Op names an operation.
type Op string

// The operations.
const (
	OpRun     Op = "exec.run"
	OpAttach  Op = "exec.attach"
	OpCancel  Op = "exec.cancel"
	OpStatus  Op = "exec.status"
	OpHealth  Op = "runner.health"
	OpPrepare Op = "workspace.prepare"
	OpDrop    Op = "workspace.drop"
)

// Envelope is the body of a call.
type Envelope struct {
	Op Op `json:"op"`
	// Params is left undecoded until the caller is known to be allowed Op.
	Params json.RawMessage `json:"params,omitempty"`
	// DirectSecret is empty if it was missing or not a string.
	DirectSecret string  `json:"direct_secret,omitempty"`
	Preset       *string `json:"preset,omitempty"`
}

// DecodeEnvelope reads the body of a call, whose operation may be named by
// either "op" or "method". Missing or null params come back as an empty object.
func DecodeEnvelope(data []byte) (Envelope, error) {
	body, err := Decode[struct {
		Op           *Op             `json:"op"`
		Method       *Op             `json:"method"`
		Params       json.RawMessage `json:"params,omitempty"`
		DirectSecret json.RawMessage `json:"direct_secret,omitempty"`
		Preset       *string         `json:"preset"`
	}](data)
	if err != nil {
		return Envelope{}, err
	}
	envelope := Envelope{Params: body.Params, Preset: body.Preset}
	switch {
	case body.Op != nil && body.Method == nil:
		envelope.Op = *body.Op
	case body.Op == nil && body.Method != nil:
		envelope.Op = *body.Method
	default:
		return Envelope{}, errors.New("exactly one of op and method must name the operation")
	}
	if envelope.Params == nil {
		envelope.Params = json.RawMessage("{}")
	}
	// A malformed secret must be refused like a wrong one, not reported here.
	envelope.DirectSecret, _ = Decode[string](body.DirectSecret)
	return envelope, nil
}

// NamedJob reports whether the params have a job_id key at all, and returns
// the ID if that holds one. It looks at nothing else.
func (e Envelope) NamedJob() (id string, named bool) {
	object, _ := members(e.Params)
	member, named := object["job_id"]
	text, _ := Decode[string](member)
	id, _ = ParseJobID(text)
	return id, named
}

// RunParams are the params of exec.run. Its times are in seconds.
type RunParams struct {
	WorkspaceKey    string            `json:"workspace_key"`
	RepositoryRoot  string            `json:"repository_root"`
	Cwd             string            `json:"cwd"`
	Command         string            `json:"command"`
	Env             map[string]string `json:"env" contract:"default"`
	Siblings        []string          `json:"siblings" contract:"default"`
	WeightHint      *uint32           `json:"weight_hint,omitempty"`
	Timeout         *uint64           `json:"timeout,omitempty"`
	QueueWaitLimitS *uint64           `json:"queue_wait_limit_s,omitempty"`
	Network         *Network          `json:"network,omitempty"`
	Platform        *Platform         `json:"platform,omitempty"`
}

// Seconds converts a number of seconds from a caller, holding it to a century
// so that no deadline made from it can overflow.
func Seconds(n uint64) time.Duration {
	const century = 100 * 365 * 24 * 60 * 60
	return time.Duration(min(n, century)) * time.Second
}

// AttachParams are the params of exec.attach. FromSeq is inclusive.
type AttachParams struct {
	JobID   string `json:"job_id" contract:"uuid"`
	FromSeq uint64 `json:"from_seq"`
}

// JobRef is the params and the reply of exec.cancel, and the params of
// exec.status for one job.
type JobRef struct {
	JobID string `json:"job_id" contract:"uuid"`
}

// RunnerParams are the params of runner.health, and of exec.status for a runner.
type RunnerParams struct {
	Platform *Platform `json:"platform,omitempty"`
	// Disk asks exec.status for the disk and health reports too.
	Disk bool `json:"disk,omitempty"`
}

// PrepareParams are the params of workspace.prepare.
type PrepareParams struct {
	WorkspaceKey   string   `json:"workspace_key"`
	RepositoryRoot string   `json:"repository_root"`
	BaseCommit     string   `json:"base_commit"`
	Siblings       []string `json:"siblings" contract:"default"`
}

// DropParams are the params of workspace.drop.
type DropParams struct {
	WorkspaceKey string `json:"workspace_key"`
}

// The codes of the errors that end a call or refuse a route.
const (
	CodeDirectRefused     = "motor_direct_refused"
	CodeUnverifiedRefused = "motor_unverified_refused"
	CodePrincipalRefused  = "motor_principal_refused"
	CodeRouteNotAdmitted  = "motor_route_not_admitted"
	CodeOpNotPermitted    = "motor_op_not_permitted_for_principal"
	CodeJobNotFound       = "motor_job_not_found"
	CodeHealthUnavailable = "runner_health_unavailable"
	// CodeOther says nothing of whether a command ran.
	CodeOther = "exec_remote_error"
)

// HealthCounters begins the last part of the detail of the module's health. A fault, if any, comes before it.
const HealthCounters = "unreachable_refusals_since_boot: "

// The capabilities beyond Capability that newer daemons and callers look for.
const (
	FlowCapability    = "flow-scopes/v1"
	WindowsCapability = "exec-remote-windows/v1"
	NetworkCapability = "exec-remote-net/v1"
)
