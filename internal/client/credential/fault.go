package credential

import "github.com/cortexkit/ck-motor/internal/contract"

// Code names a fault. It is safe to show to any caller.
type Code string

// The faults. The first four are retried; the rest stand until a restart.
const (
	CredentialMissing      Code = "runner_credential_missing"
	CredentialGrantRefused Code = "runner_credential_grant_refused"
	CredentialUnavailable  Code = "runner_credential_unavailable"
	AgentStartFailed       Code = "runner_agent_start_failed"
	SSHConfigInvalid       Code = "runner_ssh_config_invalid"
	AgentStopped           Code = "runner_agent_stopped"
	SignMissing            Code = "runner_sign_missing"
	SignGrantRefused       Code = "runner_sign_grant_refused"
	SignInvalidResponse    Code = "runner_sign_invalid_response"
	SignUnavailable        Code = "runner_sign_unavailable"
)

// Fault is a reason why the module cannot sign in to the runner.
type Fault struct {
	Code Code
	// Cause is for the operator. It never holds a payload or a signature.
	Cause string
}

// String gives the code, the cause and the remedy.
func (f *Fault) String() string { return string(f.Code) + "; " + f.Cause + "; " + f.remedy() }

func (f *Fault) retried() bool {
	switch f.Code {
	case CredentialMissing, CredentialGrantRefused, CredentialUnavailable, AgentStartFailed:
		return true
	default:
		return false
	}
}

func (f *Fault) remedy() string {
	switch f.Code {
	case CredentialMissing, CredentialGrantRefused:
		return "mint " + ID + " and grant reserved:ck-motor read and sign on it (no restart is needed)"
	case CredentialUnavailable:
		return "check that the vault is running and unlocked (no restart is needed)"
	case AgentStartFailed:
		return "check the storage root (starting is tried again)"
	case SSHConfigInvalid:
		return "make `ssh -G " + Alias + "` work, then restart ck-motor"
	case SignMissing, SignGrantRefused:
		return "grant reserved:ck-motor sign on " + ID + ", then restart ck-motor"
	case SignInvalidResponse:
		return "if the key was rotated, update the runner's authorized_keys; then restart ck-motor"
	case SignUnavailable:
		return "check that the vault is running and unlocked, then restart ck-motor"
	default:
		return "restart ck-motor"
	}
}

// refusal is the fault as a caller sees it: the code and nothing else.
func (f *Fault) refusal() error {
	if f == nil {
		return nil
	}
	return &contract.Refusal{Reason: contract.RunnerAuthenticationFailed, Detail: string(f.Code)}
}
