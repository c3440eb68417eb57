package daemon

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/testrig"
)

// Transcript is what a stream has carried so far.
type Transcript struct {
	Bodies         []string // every record but output, as it was sent
	Accepted       *contract.Accepted
	Started        *contract.Started
	Terminal       *contract.Terminal
	DirectJob      *contract.DirectJob
	Stdout, Stderr string
	// Next is the sequence number from which to attach again.
	Next uint64
}

// Stream is an exec.run or exec.attach. It fails the test on anything that would
// make AFT abandon it, and on a gap or a repeat, which AFT would have to mend.
type Stream struct {
	t      testrig.T
	cancel context.CancelFunc
	ended  chan struct{}
	err    error

	mu             sync.Mutex
	seen           Transcript
	stdout, stderr strings.Builder
	isRun          bool
	jobID          string
	records        int
}

// Stream begins a streaming call.
func (c *Caller) Stream(request []byte) *Stream {
	c.t.Helper()
	envelope, err := contract.DecodeEnvelope(request)
	testrig.Check(c.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	s := &Stream{t: c.t, cancel: cancel, ended: make(chan struct{}), isRun: envelope.Op == contract.OpRun}
	if attach, err := contract.Decode[contract.AttachParams](envelope.Params); err == nil && !s.isRun {
		s.jobID, s.seen.Next = attach.JobID, attach.FromSeq
	}
	go func() {
		defer close(s.ended)
		_, s.err = c.Consumer.Stream(ctx, c.Route, request, s.take)
	}()
	c.t.Cleanup(s.Detach)
	return s
}

// Run submits a job.
func (c *Caller) Run(params contract.RunParams, more ...string) *Stream {
	c.t.Helper()
	params.Siblings = contract.List(params.Siblings)
	if params.Env == nil {
		params.Env = map[string]string{}
	}
	return c.Stream(Request(contract.OpRun, params, more...))
}

// Attach follows a job from a sequence number on.
func (c *Caller) Attach(jobID string, fromSeq uint64, more ...string) *Stream {
	c.t.Helper()
	return c.Stream(Request(contract.OpAttach, contract.AttachParams{JobID: jobID, FromSeq: fromSeq}, more...))
}

func (s *Stream) take(body []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	record, err := contract.DecodeRecord(body, nil)
	if err == nil {
		err = s.check(record)
	}
	if err != nil {
		s.t.Errorf("bad stream at record %d, %.300s: %v", s.records, body, err)
	}
	if s.records++; record.Output == nil {
		s.seen.Bodies = append(s.seen.Bodies, string(body))
	}
	return err
}

func (s *Stream) check(r contract.Record) error {
	if s.seen.Terminal != nil {
		return errors.New("it follows the terminal")
	}
	if r.DirectJob != nil {
		if !s.isRun || s.records > 0 {
			return errors.New("only the first record of a run may carry a secret")
		}
		s.seen.DirectJob, s.jobID = r.DirectJob, r.DirectJob.JobID
	}
	switch {
	case r.Accepted != nil:
		if !s.isRun || s.records > 0 || r.Accepted.EnvNotForwarded == nil {
			return errors.New("accepted must be the first record of a run, and report env_not_forwarded")
		}
		s.seen.Accepted = r.Accepted
		return s.checkJob(r.Accepted.JobID)
	case r.Started != nil:
		if r.Started.Seq != 0 {
			return errors.New("started must be number 0")
		}
		s.seen.Started = r.Started
		return s.checkSeq(0, nil)
	case r.Output != nil:
		if r.Output.Stream == contract.Stderr {
			s.stderr.Write(r.Output.Bytes)
		} else {
			s.stdout.Write(r.Output.Bytes)
		}
		return s.checkSeq(r.Output.Seq, r.Output.TruncatedBeforeSeq)
	case r.Terminal != nil:
		s.seen.Terminal = r.Terminal
		return errors.Join(s.checkJob(r.Terminal.JobID), s.checkTerminal(r.Terminal))
	}
	return errors.New("its type is unknown")
}

func (s *Stream) checkJob(id string) error {
	if s.jobID != "" && s.jobID != id {
		return fmt.Errorf("the job is %s", s.jobID)
	}
	s.jobID = id
	return nil
}

func (s *Stream) checkSeq(seq uint64, truncatedBefore *uint64) error {
	next := s.seen.Next
	s.seen.Next = seq + 1
	switch {
	case s.isRun && s.seen.Accepted == nil:
		return errors.New("it comes before accepted")
	case truncatedBefore != nil && *truncatedBefore != seq:
		return errors.New("truncated_before_seq is not the record's own number")
	case seq < next || seq > next && truncatedBefore == nil:
		return fmt.Errorf("number %d was due", next)
	}
	return nil
}

func (s *Stream) checkTerminal(t *contract.Terminal) error {
	ran := t.Ran != nil && *t.Ran == contract.RanRemote
	refused := t.Outcome.Type == contract.RefusedBeforeStart
	switch {
	case (t.Ran == nil) != (t.Outcome.Type == contract.HistoryExpired):
		return errors.New("ran is null exactly when the history has expired")
	case ran != (t.WorkspaceChanges != nil):
		return errors.New("workspace_changes is a list exactly when the command ran")
	case refused && (ran || s.seen.Started != nil):
		return errors.New("a refused job never starts")
	case !refused && t.RetryAfterMS != nil:
		return errors.New("only a refusal has retry_after_ms")
	case len(t.RefusalDetail) > 1024:
		return errors.New("refusal_detail is over 1024 bytes")
	}
	return nil
}

// Seen returns what the stream has carried so far.
func (s *Stream) Seen() Transcript {
	s.mu.Lock()
	defer s.mu.Unlock()
	seen := s.seen
	seen.Stdout, seen.Stderr = s.stdout.String(), s.stderr.String()
	return seen
}

// Ended reports whether the call is over.
func (s *Stream) Ended() bool {
	select {
	case <-s.ended:
		return true
	default:
		return false
	}
}

// Await waits until the job is accepted, if this is a run, and its stdout holds text.
func (s *Stream) Await(text string) Transcript {
	s.t.Helper()
	var seen Transcript
	found := false
	testrig.Within(testrig.Patience, func() bool {
		ended := s.Ended()
		seen = s.Seen()
		found = (seen.Accepted != nil || !s.isRun) && strings.Contains(seen.Stdout, text)
		return found || ended
	})
	if !found {
		s.t.Fatalf("%q never came: %+v", text, seen)
	}
	return seen
}

// Err waits for the call to end, and returns nil if it ended cleanly.
func (s *Stream) Err() error {
	s.t.Helper()
	select {
	case <-s.ended:
	case <-time.After(testrig.Patience):
		s.t.Fatalf("the stream did not end: %.2000v", fmt.Sprint(s.Seen()))
	}
	return s.err
}

// Wait waits for a terminal record and a clean end.
func (s *Stream) Wait() Transcript {
	s.t.Helper()
	err := s.Err()
	seen := s.Seen()
	if err != nil || seen.Terminal == nil {
		s.t.Fatalf("the stream ended with %v after %q", err, seen.Bodies)
	}
	return seen
}

// Exits is Wait for a job that must exit with this code.
func (s *Stream) Exits(code int64) Transcript {
	s.t.Helper()
	seen := s.Wait()
	if seen.Terminal.Outcome != (contract.Outcome{Type: contract.Exit, Code: code}) {
		s.t.Fatalf("want exit %d, got %q and stderr %q", code, seen.Bodies, seen.Stderr)
	}
	return seen
}

// Refused is Wait for a job that must be refused for this reason, with this in the detail.
func (s *Stream) Refused(reason contract.Reason, detail string) Transcript {
	s.t.Helper()
	seen := s.Wait()
	if seen.Terminal.Outcome.Reason != reason || !strings.Contains(seen.Terminal.RefusalDetail, detail) {
		s.t.Fatalf("want a refusal for %s with %q, got %q", reason, detail, seen.Bodies)
	}
	return seen
}

// Detach sends a Cancel frame, which leaves the job running.
func (s *Stream) Detach() {
	s.cancel()
	<-s.ended
}
