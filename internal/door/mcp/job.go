package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	// defaultWait is under the minute after which many clients give up on a tool.
	defaultWait = 45 * time.Second
	longestWait = time.Hour
	// shortestWait leaves time to learn that a job has ended, which a caller that polls with no wait never would.
	shortestWait = time.Second

	defaultBytes = 16 << 10
	fewestBytes  = 256
	mostBytes    = 256 << 10
	// mostNotes and mostPaths bound the rest of a reply.
	mostNotes = 10
	mostPaths = 50
)

// reading says how long a call waits and how much it returns.
type reading struct {
	WaitSeconds *uint32 `json:"wait_seconds,omitempty" jsonschema:"how long to wait for the job to end before returning finished=false (default 45, from 1 to 3600)"`
	MaxBytes    int     `json:"max_bytes,omitempty" jsonschema:"most output to return (default 16384, from 256 to 262144)"`
}

// A jobReply is the answer of run, attach and cancel.
type jobReply struct {
	JobID         string      `json:"job_id"`
	Finished      bool        `json:"finished" jsonschema:"false: there is more to wait for or to read; call attach with next_cursor"`
	ExitStatus    *int        `json:"exit_status,omitempty" jsonschema:"the command's own, or with a message: 200 refused (nothing ran), 201 outcome unknown, 202 timed out, 203 cancelled"`
	Message       string      `json:"message,omitempty"`
	Output        string      `json:"output" jsonschema:"stdout and stderr, merged"`
	OmittedBytes  uint64      `json:"omitted_bytes,omitempty"`
	OmittedCursor string      `json:"omitted_cursor,omitempty" jsonschema:"where the part left out of output begins"`
	NextCursor    string      `json:"next_cursor,omitempty" jsonschema:"where the output goes on"`
	ChangedFiles  []string    `json:"changed_files,omitempty" jsonschema:"up to 50 files that the job changed on the runner; fetch brings them here"`
	Returned      *fetchReply `json:"returned,omitempty" jsonschema:"what became of the files that run was asked to return"`
	Notes         []string    `json:"notes,omitempty"`

	// faulty says that the status is motor's, for a job that was refused or lost.
	faulty bool
}

// text is the reply for a client that shows the model no structured content.
func (r jobReply) text() string {
	lines := []string{"job_id=" + r.JobID}
	if r.ExitStatus != nil {
		lines[0] += fmt.Sprintf(" exit_status=%d", *r.ExitStatus)
	}
	if !r.Finished {
		lines[0] += fmt.Sprintf(" finished=false next_cursor=%q", r.NextCursor)
	}
	if r.Message != "" {
		lines = append(lines, r.Message)
	}
	if len(r.ChangedFiles) > 0 {
		lines = append(lines, "changed on the runner: "+strings.Join(r.ChangedFiles, ", "))
	}
	if r.Returned != nil {
		lines = append(lines, r.Returned.lines()...)
	}
	return strings.Join(append(append(lines, r.Notes...), r.Output), "\n")
}

var (
	errWaited   = errors.New("waited long enough")
	errPageFull = errors.New("the page is full")
)

// A reader turns one stream of a job's events into one reply.
type reader struct {
	*server
	job     door.Job
	excerpt *excerpt
	page    bool
	wait    time.Duration
	// safe is called once leaving the job cannot harm it.
	safe func()

	waiting wire.Notice
	notes   []string
	result  *client.Result
}

func (s *server) newReader(how reading, from cursor, page bool) *reader {
	limit := min(max(cmp.Or(how.MaxBytes, defaultBytes), fewestBytes), mostBytes)
	wait := defaultWait
	if how.WaitSeconds != nil {
		wait = min(max(time.Duration(*how.WaitSeconds)*time.Second, shortestWait), longestWait)
	}
	return &reader{server: s, excerpt: newExcerpt(from, limit, page), page: page, wait: wait}
}

func (r *reader) note(text string) {
	if len(r.notes) < mostNotes {
		r.notes = append(r.notes, text)
	}
}

// read follows a stream until the job ends, the page is full or the wait is over.
// A job that is still uploading is never left: that would end it.
func (r *reader) read(ctx context.Context, stream func(context.Context, client.Listener) error) (jobReply, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	deadline := time.Now().Add(r.wait)
	timer := time.AfterFunc(end, func() { stop(errWaited) })
	defer timer.Stop()
	r.safe = func() { timer.Reset(time.Until(deadline)) }
	if r.job.JobID != "" {
		r.safe()
	}

	err := stream(ctx, client.Listener{Emit: r.emit, Patience: door.Patience})
	if r.result != nil || errors.Is(err, errPageFull) || errors.Is(context.Cause(ctx), errWaited) {
		return r.reply(), nil
	}
	if _, proven := errors.AsType[*contract.Refusal](err); proven && r.job.JobID == "" {
		return jobReply{}, fmt.Errorf("refused before start, so nothing ran: %w", err)
	}
	if errors.Is(err, door.ErrNoSuchJob) {
		return jobReply{}, err
	}
	return jobReply{}, fmt.Errorf("outcome unknown: %w. The job may be running: attach to job_id=%s, and do not run it again",
		err, cmp.Or(r.job.JobID, "(see ps)"))
}

func (r *reader) emit(e client.Event) error {
	switch {
	case e.Submitting != nil:
		r.remember(e.Submitting.Ticket.JobID, e.Submitting.Secret)
		r.job.Ticket = e.Submitting.Ticket
	case e.Accepted != nil:
		// A job joins the queue or begins its setup before its acceptance is durable, so word of that may come first.
		if r.waiting.Phase != wire.PhaseQueue && r.waiting.Phase != wire.PhaseSetup {
			r.waiting = wire.Notice{}
		}
		r.safe()
	case e.Started != nil:
		r.waiting = wire.Notice{}
		r.safe()
	case e.Notice != nil && e.Notice.Phase == "":
		r.note(e.Notice.Text)
	case e.Notice != nil:
		r.waiting = *e.Notice
	case e.Output != nil:
		r.waiting = wire.Notice{}
		if e.Output.Truncated {
			r.note("some earlier output is no longer kept")
		}
		if r.excerpt.add(*e.Output); r.page && r.excerpt.overflowed() {
			return errPageFull
		}
	case e.Result != nil:
		r.result = e.Result
	}
	return nil
}

func (r *reader) reply() jobReply {
	p := r.excerpt.passage(r.result != nil)
	reply := jobReply{JobID: r.job.JobID, Output: p.text, OmittedBytes: p.omitted}
	if p.omitted > 0 {
		reply.OmittedCursor = p.gap.String()
	}
	if r.result == nil {
		reply.NextCursor, reply.Message, reply.Notes = p.next.String(), r.waiting.Text, r.notes
		return reply
	}
	terminal := r.result.Terminal
	status, line := r.doors.Grade(terminal)
	reply.JobID, reply.Finished, reply.ExitStatus, reply.Message = terminal.JobID, true, &status, line
	reply.faulty = terminal.Killed == "" && (terminal.Outcome.Type == contract.RefusedBeforeStart ||
		terminal.Outcome.Type == contract.OutcomeUnknown || terminal.Outcome.Type == contract.HistoryExpired)
	reply.ChangedFiles = firstPaths(terminal.WorkspaceChanges)
	for _, note := range r.result.Notes {
		r.note(note)
	}
	reply.Notes = r.notes
	return reply
}

func firstPaths[T any](paths []T) []T { return paths[:min(len(paths), mostPaths)] }
