package client

import (
	"context"
	"time"

	"github.com/cortexkit/ck-motor/internal/client/state"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	// cancelPatience bounds how long Cancel waits for the runner before it leaves the rest to the background.
	cancelPatience = 3 * time.Second
	// queryPatience bounds a question about a job. Callers of the daemon give up after 30 s.
	queryPatience = 20 * time.Second
	// A cancellation is sent again until its job is resendAge old, and for resendAtLeast in any case. So a runner that
	// is gone for good is not called, nor the process or the job's record kept, for ever.
	resendAge     = 7 * 24 * time.Hour
	resendAtLeast = 10 * time.Minute
)

// Cancel stores the wish to stop a job and tells the runner, now or as soon as it can be reached, after a restart too.
// The outcome comes on the job's stream. It is idempotent.
func (c *Client) Cancel(ctx context.Context, ticket Ticket) error {
	if job, _ := c.state.Job(ticket.JobID); job.LocalTerminal != nil {
		c.state.Touch(ticket.JobID, (*state.Job).Retain)
		return nil
	}
	where, err := c.find(ticket)
	if err != nil {
		return err
	}
	wish := func(job *state.Job) {
		job.PendingCancel = true
		job.Retain()
	}
	c.remember(ticket, (*state.Job).Retain)
	unstored := c.state.Update(ticket.JobID, wish)

	ctx, stop := context.WithTimeout(ctx, cancelPatience)
	defer stop()
	if c.sendCancel(ctx, where) == nil {
		return nil // the runner has it, which is as durable
	}
	c.state.Touch(ticket.JobID, wish)
	c.resendCancel(ticket)
	return unstored
}

// remember applies a change to a job's record. If the record does not say where the job went, the ticket does.
func (c *Client) remember(ticket Ticket, change func(*state.Job)) {
	target, err := c.opts.Route(ticket.Host, ticket.Platform)
	c.state.Touch(ticket.JobID, func(job *state.Job) {
		if job.RunnerInstance == "" && ticket.Host != "" && err == nil {
			job.Host, job.RunnerInstance, job.StateRoot, job.Ledger = target.Host, target.Instance, target.StateRoot, ticket.Ledger
		}
		change(job)
	})
}

func (c *Client) sendCancel(ctx context.Context, where whereabouts) error {
	_, err := ask[wire.Done](ctx, where.remote, wire.Cancel{JobID: where.jobID, Origin: where.origin()})
	if err == nil {
		c.state.Touch(where.jobID, func(job *state.Job) { job.PendingCancel = false })
	}
	return err
}

// resendCancel keeps sending a job's cancellation until the runner has it, or drops the wish when its time is up.
// If the client closes first, the wish stays stored for the next process.
func (c *Client) resendCancel(ticket Ticket) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.resending[ticket.JobID] || c.life.Err() != nil {
		return
	}
	c.resending[ticket.JobID] = true
	c.background.Go(func() {
		defer func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			delete(c.resending, ticket.JobID)
		}()
		if !c.insist(ticket) && c.life.Err() == nil {
			c.state.Touch(ticket.JobID, func(job *state.Job) { job.PendingCancel = false })
			c.opts.Log.Warn("giving up the cancellation of a job that is over a week old", "job", ticket.JobID)
		}
	})
}

// insist reports whether the runner took the cancellation before its time ran out or the client closed.
func (c *Client) insist(ticket Ticket) bool {
	left := resendAge - whereabouts{jobID: ticket.JobID}.origin().Age
	where, err := c.find(ticket)
	if err != nil {
		// Only a process with another config can deliver it.
		c.opts.Log.Warn("cannot cancel a job", "job", ticket.JobID, "error", err)
		_ = (&backoff{pause: left}).wait(c.life)
		return false
	}
	ctx, stop := context.WithTimeout(c.life, max(resendAtLeast, left))
	defer stop()
	for pause := (backoff{time.Second, 30 * time.Second}); c.sendCancel(ctx, where) != nil; {
		if pause.wait(ctx) != nil {
			return false
		}
	}
	return true
}

// Cancelling reports whether a cancellation has yet to reach its runner, so that the process should stay.
func (c *Client) Cancelling() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.resending) > 0
}

// Status says how far a job has come. It changes nothing on the runner.
func (c *Client) Status(ctx context.Context, ticket Ticket) (contract.JobStatus, error) {
	job, known := c.state.Job(ticket.JobID)
	status := contract.JobStatus{JobID: ticket.JobID, State: contract.StateTombstone, Terminal: job.LocalTerminal}
	if job.LocalTerminal == nil {
		where, err := c.find(ticket)
		if err != nil {
			return contract.JobStatus{}, err
		}
		ctx, stop := context.WithTimeout(ctx, queryPatience)
		defer stop()
		answer, err := ask[wire.Status](ctx, where.remote, wire.StatusQuery{JobID: ticket.JobID, Origin: where.origin()})
		if err != nil {
			return contract.JobStatus{}, err
		}
		status = contract.JobStatus(answer)
	}
	if known {
		c.state.Touch(ticket.JobID, func(job *state.Job) {
			if job.Retain(); status.Terminal != nil {
				job.Deliver()
			}
		})
	}
	return status, nil
}

// Forward connects to a port on a running job's loopback. The caller hands the connection to wire.Splice.
func (c *Client) Forward(ctx context.Context, ticket Ticket, port uint16) (*wire.Conn, error) {
	where, err := c.find(ticket)
	if err != nil {
		return nil, err
	}
	s, err := where.open(ctx, func(string) {})
	if err != nil {
		return nil, err
	}
	if err = s.Send(wire.Forward{JobID: ticket.JobID, Port: port}); err == nil {
		_, err = wire.Expect[wire.Done](s.Conn)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	s.unbind()
	return s.Conn, nil
}
