package runner

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/durable"
	"github.com/cortexkit/ck-motor/internal/runner/schedule"
	"github.com/cortexkit/ck-motor/internal/runner/workspace"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Serve answers the one request that opens a stream, and closes it. Ending ctx detaches the client and stops no job.
func (r *Runner) Serve(ctx context.Context, stream wire.Link, peer wire.Greeting) {
	line := &guarded{Link: stream}
	conn := wire.NewConn(line, !r.embedded)
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	frame, err := conn.Read()
	if err != nil {
		return // a stream that was opened ahead and never used
	}
	if err := (request{r, line, conn, peer}).dispatch(ctx, frame); err != nil {
		r.log.Debug("request failed", "kind", frame.Kind, "error", err)
		_ = conn.Send(wire.Fail(err)) // the stream itself may be what failed
	}
}

// request is one client's stream.
type request struct {
	*Runner
	line *guarded
	conn *wire.Conn
	peer wire.Greeting
}

func (q request) dispatch(ctx context.Context, frame wire.Frame) error {
	switch frame.Kind {
	case wire.KindSubmit:
		return wire.Handle(ctx, frame, q.submit)
	case wire.KindAttach:
		return wire.Handle(ctx, frame, q.attach)
	case wire.KindCancel:
		return wire.Handle(ctx, frame, q.cancel)
	case wire.KindStatusQuery:
		return wire.Handle(ctx, frame, q.status)
	case wire.KindReportQuery:
		return wire.Handle(ctx, frame, q.report)
	case wire.KindFillQuery:
		return wire.Handle(ctx, frame, q.fillQuery)
	case wire.KindDrain:
		return wire.Handle(ctx, frame, q.drain)
	case wire.KindDrop:
		return wire.Handle(ctx, frame, q.drop)
	case wire.KindLease:
		return wire.Handle(ctx, frame, q.lease)
	case wire.KindBulk:
		return wire.Handle(ctx, frame, q.bulk)
	case wire.KindFetch:
		return wire.Handle(ctx, frame, q.fetch)
	case wire.KindForward:
		return wire.Handle(ctx, frame, q.forward)
	}
	return fmt.Errorf("the runner does not know message %d", frame.Kind)
}

func (q request) bulk(_ context.Context, bulk wire.Bulk) error {
	defer q.line.guard(func() { _ = q.conn.Close() })()
	return q.workspaces.ReceiveBulk(q.conn, q.peer.Client, bulk)
}

func (q request) attach(ctx context.Context, attach wire.Attach) error {
	unseen := contract.Refusal{Reason: contract.TransferInterrupted, Detail: "the job never reached the runner; run it again"}
	j, err := q.findOrBury(q.peer.Client, attach.Origin, unseen.Terminal(attach.JobID))
	if err != nil {
		return err
	}
	return q.stream(ctx, q.conn, j, attach)
}

func (q request) cancel(ctx context.Context, cancel wire.Cancel) error {
	j, err := q.findOrBury(q.peer.Client, cancel.Origin, contract.NotRun(cancel.JobID, contract.Cancelled))
	if err == nil {
		err = j.cancel(ctx)
	}
	if err != nil {
		return err
	}
	return q.conn.Send(wire.Done{})
}

func (q request) drain(_ context.Context, drain wire.Drain) (err error) {
	q.mu.Lock()
	if !drain.Resume {
		err = durable.WriteFile(q.drainMarker(), nil)
	} else if err = os.Remove(q.drainMarker()); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if err == nil {
		q.draining = !drain.Resume
	}
	q.mu.Unlock()
	if err != nil {
		return err
	}
	return q.conn.Send(wire.Done{})
}

// drop deletes a workspace and, for a main checkout, the one in which its repository's shared cache is filled.
func (q request) drop(ctx context.Context, drop wire.Drop) error {
	answer, err := q.dropWorkspace(ctx, drop.Workspace, errCancelled)
	if err == nil {
		_, err = q.dropWorkspace(ctx, wire.FillWorkspace(drop.Workspace), errDropped)
	}
	if err != nil {
		return err
	}
	return q.conn.Send(answer)
}

func (q request) dropWorkspace(ctx context.Context, name string, cause error) (wire.Dropped, error) {
	key := workspace.Key{Client: q.peer.Client, Path: name}
	answer := wire.Dropped{CancelledJobs: []string{}}
	var doomed []*job
	for _, j := range q.liveJobs() {
		if j.progress().workspace() == key {
			// All are told before any is waited for, or the next in line would start.
			j.abort(cause)
			doomed = append(doomed, j)
		}
	}
	for _, j := range doomed {
		if err := j.cancel(ctx); err != nil {
			return answer, err
		}
		if j.recorded() {
			answer.CancelledJobs = append(answer.CancelledJobs, j.submit.JobID)
		}
	}
	release, err := q.exclude(ctx, key)
	if err != nil {
		return answer, err
	}
	defer release()
	answer.Dropped, err = q.workspaces.Drop(key)
	return answer, err
}

// exclude waits for a workspace's jobs to be done with it, and keeps any other out until release.
func (r *Runner) exclude(ctx context.Context, key workspace.Key) (release func(), err error) {
	ticket, err := r.scheduler.Enqueue(schedule.Job{ID: rand.Text(), Workspace: queueName(key)})
	if err != nil {
		return nil, err
	}
	if err := ticket.Wait(ctx, func(string) {}); err != nil {
		ticket.Release()
		return nil, err
	}
	return ticket.Release, nil
}

func (q request) forward(ctx context.Context, forward wire.Forward) error {
	j, err := q.find(forward.JobID)
	if err != nil {
		return err
	}
	var now progress
	if j != nil {
		now, _ = j.await(ctx, progress.decided)
	}
	if now.state() != contract.StateRunning {
		return fmt.Errorf("job %s is not running", forward.JobID)
	}
	inside, err := now.process.Dial(forward.Port)
	if err != nil {
		return err
	}
	if err := q.conn.Send(wire.Done{}); err != nil {
		return errors.Join(err, inside.Close())
	}
	return wire.Splice(q.conn, inside)
}
