package module

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
)

// maxNotes bounds the encoded remarks on one record.
const maxNotes = 64 << 10

// recordWriter turns a job's events into the records of one call's stream.
type recordWriter struct {
	ctx  context.Context // the call's
	call *call

	envNotForwarded []string
	wantsNetwork    bool

	jobID string // known once the job may have reached the runner
	// directJob is owed to the first record. By the time of that record the
	// client has stored the secret's hash, or set unstored.
	directJob *contract.DirectJob
	unstored  atomic.Bool
	// notes are owed to the next record.
	notes  []string
	buffer []byte
}

func (w *recordWriter) listener() client.Listener {
	return client.Listener{Emit: w.emit, Unstored: func() { w.unstored.Store(true) }}
}

func (w *recordWriter) emit(event client.Event) error {
	if err := w.ctx.Err(); err != nil {
		return err
	}
	var record contract.Record
	switch {
	case event.Output != nil:
		output := event.Output.Record()
		record.Output = &output
	case event.Started != nil:
		record.Started = event.Started
	case event.Submitting != nil:
		w.own(event.Submitting.Ticket.JobID, event.Submitting.Secret)
		return nil
	case event.Accepted != nil:
		accepted := *event.Accepted
		accepted.EnvNotForwarded = contract.List(w.envNotForwarded)
		if !w.wantsNetwork {
			accepted.Network = ""
		}
		record.Accepted = &accepted
	case event.Result != nil:
		record.Terminal = deliverable(event.Result.Terminal)
		if w.call.envelope.Op == contract.OpRun {
			w.call.refusals.count(event.Result, false)
			w.own(record.Terminal.JobID, event.Result.Secret)
		}
		for _, note := range event.Result.Notes {
			w.remark(note)
		}
	default:
		if event.Notice.Phase == "" { // The contract has no place for progress.
			w.remark(event.Notice.Text)
		}
		return nil
	}
	return w.write(record)
}

// remark passes a line for people on to a direct caller. Any other has no way to
// show it, so it is logged.
func (w *recordWriter) remark(text string) {
	if w.call.route.role != roleDirect {
		w.call.log.Info(text, "job", w.jobID)
	} else if len(subc.Encode(w.notes))+len(subc.Encode(text)) < maxNotes {
		w.notes = append(w.notes, text)
	}
}

// own notes the job of this stream, and gives a direct route its right to it.
func (w *recordWriter) own(jobID, secret string) {
	if w.call.route.role == roleDirect {
		w.call.route.remember(jobID)
	}
	if secret != "" {
		w.directJob = &contract.DirectJob{JobID: jobID, Secret: secret}
	}
	w.jobID = jobID
}

func (w *recordWriter) write(record contract.Record) (err error) {
	if w.directJob != nil && w.unstored.Load() {
		w.directJob = nil
		w.remark("the job therefore has no secret, and only this command can follow or cancel it")
	}
	record.DirectJob, record.Notes, w.directJob, w.notes = w.directJob, w.notes, nil, nil
	if w.buffer, err = record.AppendJSON(w.buffer[:0]); err != nil {
		return err
	}
	return w.call.conn.Write(w.call.request.Reply(subc.StreamData, w.buffer))
}

// explain tells a caller whose stream failed how to find its job again.
func (w *recordWriter) explain(err error) error {
	if err == nil || w.jobID == "" {
		return err
	}
	return fmt.Errorf("job_id=%s: %w; query exec.status or exec.attach by job_id", w.jobID, err)
}

// deliverable returns t as a caller must see it. A list of changes too long for
// a frame is cut short, since the daemon would otherwise drop the outcome too.
func deliverable(t contract.Terminal) *contract.Terminal {
	t = t.Conforming()
	changes := t.WorkspaceChanges
	if len(changes) == 0 {
		return &t
	}
	const wrapping = maxNotes + 1024 // with the frame's header, and a status reply or a secret
	t.WorkspaceChanges = nil
	room := subc.MaxReply - wrapping - len(subc.Encode(t))
	fit := 0
	for ; fit < len(changes); fit++ {
		if room -= len(subc.Encode(changes[fit])) + len(","); room < 0 {
			break
		}
	}
	t.WorkspaceChanges = changes[:fit]
	return &t
}
