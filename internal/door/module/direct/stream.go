package direct

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
	"github.com/cortexkit/ck-motor/internal/wire"
)

func (d *daemonDoor) Run(ctx context.Context, req client.Request, to client.Listener) error {
	params, err := runParams(req)
	if err != nil {
		return err
	}
	return d.follow(ctx, envelope(contract.OpRun, params, nil), &translator{emit: to.Emit, detach: req.Detach})
}

func (d *daemonDoor) Attach(ctx context.Context, job door.Job, fromSeq uint64, to client.Listener) error {
	params := contract.AttachParams{JobID: job.JobID, FromSeq: fromSeq}
	return d.follow(ctx, envelope(contract.OpAttach, params, job.Secret), &translator{emit: to.Emit})
}

// follow makes a streaming call. Its records pass through a spool, so that the
// socket is read however long the listener blocks.
func (d *daemonDoor) follow(ctx context.Context, request []byte, events *translator) error {
	records := newSpool(spoolMemory, spoolSegment, d.consumer.Recycle)
	defer records.close()
	var calling sync.WaitGroup
	defer calling.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	calling.Go(func() {
		_, err := d.call(ctx, request, records.push)
		// A terminal record ends the loop below before it meets this.
		records.end(cmp.Or(err, errors.New("the stream ended without an outcome")))
	})

	for first := true; ; first = false {
		body, err := records.pop()
		switch code := subc.ErrorCode(err); {
		case first && (code == contract.CodeRouteNotAdmitted || code == contract.CodeOpNotPermitted):
			return contract.AsRefusal(err, contract.RequestRejected)
		case err != nil:
			return err
		}
		if done, err := events.take(body); done || err != nil {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
}

// translator turns a stream's records into the events of a door.
type translator struct {
	emit    func(client.Event) error
	detach  bool
	scratch []byte
}

// take passes one record on and reports whether the listener needs no more.
func (t *translator) take(body []byte) (done bool, err error) {
	record, err := contract.DecodeRecord(body, t.scratch)
	if err != nil {
		return false, t.emit(client.Event{Notice: &wire.Notice{Text: "skipped an unreadable record: " + err.Error()}})
	}
	for _, note := range record.Notes {
		if err := t.emit(client.Event{Notice: &wire.Notice{Text: note}}); err != nil {
			return false, err
		}
	}
	if record.Terminal != nil {
		result := &client.Result{Finished: wire.Finished{Terminal: *record.Terminal}}
		if record.DirectJob != nil {
			result.Secret = record.DirectJob.Secret
		}
		return true, t.emit(client.Event{Result: result})
	}
	if job := record.DirectJob; job != nil {
		if err := t.emit(client.Event{Submitting: &client.Submitting{Ticket: client.Ticket{JobID: job.JobID}, Secret: job.Secret}}); err != nil {
			return false, err
		}
	}
	switch {
	case record.Accepted != nil:
		err := t.emit(client.Event{Accepted: record.Accepted})
		if err == nil && t.detach && record.DirectJob == nil {
			err = errors.New("the job was accepted without a secret, so nothing can attach to it")
		}
		return t.detach, err
	case record.Started != nil:
		return false, t.emit(client.Event{Started: record.Started})
	case record.Output != nil:
		output := record.Output
		t.scratch = output.Bytes
		return false, t.emit(client.Event{Output: &wire.Output{
			Seq: output.Seq, Stderr: output.Stream == contract.Stderr, Truncated: output.TruncatedBeforeSeq != nil, Bytes: output.Bytes,
		}})
	}
	return false, nil
}
