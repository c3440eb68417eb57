package runner

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/cortexkit/ck-motor/internal/runner/joblog"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// stream tells one client about a job, from a sequence number to its end, and passes that client's input on.
func (r *Runner) stream(ctx context.Context, conn *wire.Conn, j *job, how wire.Attach) error {
	ctx, detach := context.WithCancel(ctx)
	defer detach()
	input := make(chan wire.Input, wire.InputWindow)
	if how.Input {
		// A job that does not read its stdin blocks feed until it ends, so this stream does not wait for it.
		r.work.Go(func() { feed(ctx, conn, j, input) })
	}
	var listening sync.WaitGroup
	defer listening.Wait()
	listening.Go(func() {
		defer detach()
		hear(ctx, conn, j, input)
	})

	if err := r.tell(ctx, conn, j, how.FromSeq); err != nil {
		if ctx.Err() == nil {
			_ = conn.Send(wire.Fail(err)) // the stream itself may be what failed
		}
		return errors.Join(err, conn.Close())
	}
	return nil // once the client, having read it all, closes the stream
}

func (r *Runner) tell(ctx context.Context, conn *wire.Conn, j *job, fromSeq uint64) error {
	now, err := tellWaiting(ctx, conn, j, fromSeq)
	if err != nil {
		return err
	}
	if now.Started != nil {
		if fromSeq == 0 {
			if err := conn.Write(now.Started); err != nil {
				return err
			}
		}
		var log *joblog.Reader
		if now.process != nil {
			log = now.process.Follow(fromSeq)
		} else {
			log = joblog.Open(r.jobDir(now.JobID), fromSeq)
		}
		if err := errors.Join(tellOutput(ctx, conn, log), log.Close()); err != nil {
			return err
		}
	}
	if now, err = j.await(ctx, progress.finished); err != nil {
		return err
	}
	return conn.Send(now.Finished)
}

// tellWaiting reports on a job until it has started or ended. What it wrote last is not yet flushed.
func tellWaiting(ctx context.Context, conn *wire.Conn, j *job, fromSeq uint64) (progress, error) {
	var told progress
	if fromSeq > 0 { // Every remark comes before the start, which this client has heard of.
		told.remarks = j.progress().remarks
	}
	for {
		now := j.progress()
		var errs []error
		if now.Accepted != nil && told.Accepted == nil {
			errs = append(errs, conn.Write(now.Accepted))
		}
		for _, remark := range now.remarks[len(told.remarks):] {
			errs = append(errs, conn.Write(wire.Notice{Text: remark}))
		}
		if now.decided() {
			return now, errors.Join(errs...)
		}
		if now.phase != told.phase {
			errs = append(errs, conn.Write(now.phase))
		}
		if err := errors.Join(append(errs, conn.Flush())...); err != nil {
			return now, err
		}
		told = now
		if _, err := j.await(ctx, func(p progress) bool { return p.changed != now.changed }); err != nil {
			return now, err
		}
	}
}

func tellOutput(ctx context.Context, conn *wire.Conn, log *joblog.Reader) error {
	for {
		if !log.Ready() {
			if err := conn.Flush(); err != nil {
				return err
			}
		}
		chunk, err := log.Next(ctx)
		if errors.Is(err, io.EOF) {
			return conn.Flush()
		} else if err != nil {
			return err
		}
		if err := conn.WriteOutput(chunk); err != nil {
			return err
		}
	}
}

// hear reads what the client sends on a job's stream, until it closes that or breaks the rules.
func hear(ctx context.Context, conn *wire.Conn, j *job, input chan<- wire.Input) {
	for {
		frame, err := conn.Read()
		if err != nil {
			return
		}
		if frame.Kind == wire.KindWindow {
			var window wire.Window
			if frame.Decode(&window) != nil {
				return
			}
			if now, _ := j.await(ctx, progress.decided); now.process != nil {
				_ = now.process.Resize(window) // the job may have ended
			}
			continue
		}
		var piece wire.Input
		if frame.Decode(&piece) != nil {
			return
		}
		select {
		case input <- piece:
		case <-ctx.Done():
			return
		}
	}
}

// feed writes a client's input to the job, and acknowledges how much the job has taken, first of all before any input.
func feed(ctx context.Context, conn *wire.Conn, j *job, input <-chan wire.Input) {
	now, _ := j.await(ctx, progress.decided)
	if now.process == nil {
		return
	}
	for piece := (wire.Input{}); ; {
		taken, err := now.process.Input(piece.Offset, piece.Bytes)
		if err == nil && piece.EOF {
			err = now.process.CloseInput()
		}
		if err != nil || conn.Send(wire.Input{Offset: taken}) != nil {
			return
		}
		select {
		case piece = <-input:
		case <-ctx.Done():
			return
		}
	}
}
