package link

import (
	"errors"

	"github.com/cortexkit/ck-motor/internal/contract"
)

// Stage is the link of the chain that failed.
type Stage string

// The stages, in the order in which they are reached.
const (
	StageConnect Stage = "ssh"
	StageHostKey Stage = "host key"
	StageSignIn  Stage = "sign-in"
	StageShell   Stage = "login shell"
	StageInstall Stage = "install"
	StageStart   Stage = "start"
	StageVersion Stage = "runner build"
	StageSession Stage = "session"
)

// Error says why there is no session. Nothing was submitted.
type Error struct {
	Reason contract.Reason
	// Detail is for people: the cause, in ssh's own words where it has any, and then the remedy.
	Detail string
	// Remedy is the end of Detail that says what to do. It may be empty.
	Remedy string
	// Permanent says that another attempt is of no use until somebody changes something.
	Permanent bool
	Stage     Stage
	cause     error
}

func (e *Error) Error() string { return e.Detail }

// Unwrap gives the failure as a *contract.Refusal, and its cause.
func (e *Error) Unwrap() []error {
	return []error{&contract.Refusal{Reason: e.Reason, Detail: e.Detail}, e.cause}
}

// failure makes an Error that is not permanent out of err, unless err already says more.
func (d *dialer) failure(stage Stage, err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	if refusal, ok := errors.AsType[*contract.Refusal](err); ok {
		permanent := refusal.Reason != contract.Unreachable
		return &Error{Reason: refusal.Reason, Detail: refusal.Detail, Permanent: permanent, Stage: stage, cause: err}
	}
	return &Error{Reason: contract.Unreachable, Detail: d.Target.Host + ": " + err.Error(), Stage: stage, cause: err}
}

// permanent makes an Error that needs somebody to act.
func (d *dialer) permanent(stage Stage, err error, remedy string) *Error {
	e := d.failure(stage, err).withRemedy(remedy)
	e.Permanent = true
	return e
}

func (e *Error) withRemedy(remedy string) *Error {
	if remedy != "" {
		e.Remedy, e.Detail = remedy, e.Detail+"\n"+remedy
	}
	return e
}
