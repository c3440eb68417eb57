package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door"
)

// motor's own exit statuses. Any other is the command's.
const (
	// exitFindings is for a verb that did its work and found something wrong, such as doctor.
	exitFindings  = 1
	exitRefused   = 200
	exitUnknown   = 201
	exitTimeout   = 202
	exitCancelled = 203
	exitUsage     = 204
)

// An ending is an exit status and the line, if any, that explains it. A verb returns one as its error.
type ending struct {
	status int
	line   string
	// refusal is set if the job was refused with no terminal record to say so.
	refusal *contract.Refusal
}

func (e ending) Error() string { return e.line }

func endf(status int, format string, args ...any) ending {
	return ending{status: status, line: fmt.Sprintf(format, args...)}
}

// endingOf is the table from a job's terminal record to an exit status. The first row that matches wins.
func endingOf(t contract.Terminal) ending {
	switch outcome := t.Outcome; {
	case t.Killed == contract.KilledDeadline:
		return endf(exitTimeout, "job_id=%s reached its timeout and was stopped", t.JobID)
	case t.Killed == contract.KilledCancel, outcome.Type == contract.Cancelled:
		return endf(exitCancelled, "job_id=%s was cancelled", t.JobID)
	case outcome.Type == contract.RefusedBeforeStart:
		// Further lines are a remedy, which must stay fit to paste.
		line, remedy, _ := strings.Cut(refused(&contract.Refusal{Reason: outcome.Reason, Detail: t.RefusalDetail}).line, "\n")
		if t.RetryAfterMS != nil {
			line += fmt.Sprintf(" (retry after %d ms)", *t.RetryAfterMS)
		}
		return ending{status: exitRefused, line: strings.TrimSpace(fmt.Sprintf("%s (job_id=%s)\n%s", line, t.JobID, remedy))}
	case outcome.Type == contract.Exit, outcome.Type == contract.WindowsExit:
		if outcome.Code < 0 || outcome.Code > 255 {
			return endf(1, "job_id=%s exited with status %d (%#x), which does not fit in an exit status here",
				t.JobID, outcome.Code, uint32(outcome.Code))
		}
		return ending{status: int(outcome.Code)}
	case outcome.Type == contract.Signal:
		if outcome.Signal < 0 || outcome.Signal > 127 {
			return ending{status: 255}
		}
		return ending{status: 128 + int(outcome.Signal)}
	case outcome.Type == contract.HistoryExpired:
		return endf(exitUnknown, "outcome unknown (%s) for job_id=%s; its record is no longer kept", outcome.Type, t.JobID)
	default:
		return endf(exitUnknown, "outcome unknown (%s) for job_id=%s; the command may have run", outcome.Type, t.JobID)
	}
}

func refused(cause error) ending {
	end := endf(exitRefused, "refused before start: %v", cause)
	end.refusal = contract.AsRefusal(cause, contract.RequestRejected)
	return end
}

// unknown is the ending of a job that was lost sight of.
func unknown(what, jobID string) ending {
	if jobID == "" {
		return endf(exitUnknown, "%s; the job ID was never received", what)
	}
	return endf(exitUnknown, "%s. job_id=%s; the job may still be running until it ends or reaches its timeout; "+
		"follow it with `ck-motor attach %[2]s`, or stop it with `ck-motor cancel %[2]s`", what, jobID)
}

// aboutJob is the ending of a failed request about an existing job. It is a refusal only if the door said no:
// a runner that is out of reach leaves the job's fate unknown.
func aboutJob(err error) ending {
	refusal, ok := errors.AsType[*contract.Refusal](err)
	if errors.Is(err, door.ErrNoSuchJob) || ok && refusal.Reason == contract.RequestRejected {
		return endf(exitRefused, "%v", err)
	}
	return endf(exitUnknown, "%v", err)
}

// conclude prints what a verb returned and gives the exit status. A plain error means that the verb was not carried out.
func (a *app) conclude(cmd *cobra.Command, err error) int {
	a.console.clearProgress()
	if err == nil {
		return 0
	}
	if mistake, ok := errors.AsType[usageError](err); ok {
		a.console.warn(fmt.Sprintf("%s\n\nUsage: %s\nSee `%s --help`.", mistake, useLine(cmd), cmd.CommandPath()))
		return exitUsage
	}
	end, ok := errors.AsType[ending](err)
	if !ok {
		end = endf(exitRefused, "%v", err)
	}
	if end.line != "" {
		a.console.warn(end.line)
	}
	return end.status
}
