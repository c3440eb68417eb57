package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// The pause before attaching to a restarted service starts at the first of these and doubles up to the second.
const (
	firstPause = 20 * time.Millisecond
	lastPause  = 2 * time.Second
)

// Run submits a job and follows it, through any restart of the service.
//
// The service writes the Submitting event before the job can reach a runner, and a socket delivers what a dead
// process wrote. So a line that ends without that event proves that nothing ran, and the request is made again;
// after it, Run only ever attaches. Every error before that event is a Refusal, also when ctx ended, but for a hung
// service where the system gives no such proof.
func (d *Door) Run(ctx context.Context, req client.Request, to client.Listener) error {
	s := &stream{door: d, to: to, detach: req.Detach}
	var err error
	for range tries {
		err = s.follow(ctx, runCall{s.call(), req})
		if s.job.JobID != "" {
			return s.resume(ctx, err)
		}
		if err == nil || isHung(err) && !closeIsProof {
			return err
		}
		if !isLost(err) || isHung(err) {
			return contract.AsRefusal(err, contract.Unreachable)
		}
	}
	return contract.AsRefusal(d.seeLog(err), contract.Unreachable)
}

// Attach replays a job from a sequence number on and follows it, through any restart of the service.
func (d *Door) Attach(ctx context.Context, job door.Job, fromSeq uint64, to client.Listener) error {
	s := &stream{door: d, to: to, job: job, next: fromSeq}
	err := s.attach(ctx)
	if errors.Is(err, door.ErrNoSuchJob) || isHung(err) && !s.heard {
		return err
	}
	return s.resume(ctx, err)
}

// A stream is one caller's view of one job, over as many lines as it takes.
type stream struct {
	door   *Door
	to     client.Listener
	detach bool

	job  door.Job // empty until the job is submitted
	next uint64   // the sequence number of the next record to emit
	// heard says that the current line has delivered a record, so the service reached the runner.
	heard bool
	// attached says that the current line is an attach, which gives no Accepted.
	attached bool
	input    inputLog
	// remarked holds the remarks that the listener has had, which an attach may bring again.
	remarked []string
}

func (s *stream) call() streamCall {
	return streamCall{Input: s.to.Input != nil, InputOffset: s.input.offset, Patience: s.to.Patience}
}

func (s *stream) attach(ctx context.Context) error {
	s.attached = true
	return s.follow(ctx, attachCall{s.call(), s.job, s.next})
}

// resume attaches again for as long as err says that the service was lost.
func (s *stream) resume(ctx context.Context, err error) error {
	lostAt, pause := time.Now(), firstPause
	for isLost(err) {
		if s.heard {
			lostAt, pause = time.Now(), firstPause
		}
		if s.to.Patience > 0 && time.Since(lostAt) > s.to.Patience {
			return s.door.seeLog(fmt.Errorf("no contact for %s: %w", s.to.Patience, err))
		}
		if isHung(err) {
			if err := s.notify(client.Event{Notice: &wire.Notice{Text: err.Error()}}); err != nil {
				return err
			}
		}
		if !sleep(ctx, pause) {
			return ctx.Err()
		}
		pause = min(2*pause, lastPause)
		err = s.attach(ctx)
	}
	if refusal, ok := errors.AsType[*contract.Refusal](err); ok {
		// Only the job's Result can prove now that it did not start.
		return errors.New(refusal.Error())
	}
	return err
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// follow makes one request and emits its events. It returns nil when the listener has had its last.
func (s *stream) follow(ctx context.Context, request wire.Message) error {
	s.heard = false
	l, err := s.door.open(ctx, request)
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil && s.job.JobID != "" {
		return lostError{err}
	}
	if err != nil {
		return err
	}
	var feeder sync.WaitGroup
	defer feeder.Wait()
	defer l.Close()
	ended := make(chan struct{})
	defer close(ended)
	feed := sync.OnceFunc(func() { feeder.Go(func() { s.input.feed(l, s.to.Input, ended) }) })
	var submitted atomic.Bool
	defer context.AfterFunc(ctx, func() { l.hangUp(submitted.Load()) })()

	for {
		submitted.Store(s.job.JobID != "")
		if submitted.Load() && ctx.Err() != nil {
			return ctx.Err()
		}
		if submitted.Load() && s.to.Input != nil {
			feed()
		}
		frame, err := l.Read()
		if ctx.Err() != nil && err != nil {
			return ctx.Err()
		}
		if err != nil {
			return lostError{err}
		}
		if last, err := s.emit(frame); last || err != nil {
			return err
		}
	}
}

// hangUp tells the service that the caller is leaving. Until the job is known to be submitted it keeps
// the line readable, for the service to close: a Submitting event may be on its way.
func (l *line) hangUp(submitted bool) {
	socket, ok := l.socket.(interface{ CloseWrite() error })
	switch {
	case submitted:
		_ = l.Close()
	case ok:
		_ = socket.CloseWrite()
	}
}

func (s *stream) emit(frame wire.Frame) (last bool, err error) {
	if frame.Kind == wire.KindOutput {
		output, err := frame.Output()
		if err != nil {
			return false, err
		}
		s.heard, s.next = true, output.Seq+1
		return false, s.to.Emit(client.Event{Output: &output})
	}
	var e event
	if err := decode(frame, &e); err != nil {
		return false, err
	}
	switch {
	case e.Submitting != nil:
		s.job.Ticket = e.Submitting.Ticket
	case e.Started != nil:
		s.next = max(s.next, 1)
	}
	onRunner := e.Accepted != nil || e.Started != nil || e.Notice != nil && pastUpload(e.Notice.Phase)
	s.heard = s.heard || onRunner
	if s.detach && s.attached && onRunner && e.Accepted == nil {
		// The acceptance was lost with the service, but the runner has the job.
		e = event{Accepted: &contract.Accepted{JobID: s.job.JobID}}
	}
	return e.Result != nil || s.detach && e.Accepted != nil, s.notify(client.Event(e))
}

// notify passes an event on, unless it repeats a remark.
func (s *stream) notify(e client.Event) error {
	if e.Notice != nil && e.Notice.Phase == "" {
		if slices.Contains(s.remarked, e.Notice.Text) {
			return nil
		}
		s.remarked = append(s.remarked, e.Notice.Text)
	}
	return s.to.Emit(e)
}

func pastUpload(phase wire.Phase) bool {
	return phase == wire.PhaseQueue || phase == wire.PhaseFetch || phase == wire.PhaseSetup
}
