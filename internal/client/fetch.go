package client

import (
	"context"
	"fmt"

	"github.com/cortexkit/ck-motor/internal/client/fetch"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Fetch brings an ended job's files into the checkout that it was sent from: those that it was asked to return and,
// unless returnedOnly, the others that it changed. It is safe to repeat. The result is valid after an error too.
func (c *Client) Fetch(ctx context.Context, ticket Ticket, returnedOnly bool) (fetch.Result, error) {
	submitted, err := contract.JobIDTime(ticket.JobID)
	if err != nil {
		return fetch.Result{}, err
	}
	job, _ := c.state.Job(ticket.JobID)
	if job.LocalTerminal != nil {
		return fetch.Result{}, fmt.Errorf("job %s never ran, so it has no files", ticket.JobID)
	}
	// Where files may be written is never the runner's to say.
	if job.WorkspaceKey == "" {
		return fetch.Result{}, fmt.Errorf("job %s is not on record here; fetch it on the machine that sent it, or run it again", ticket.JobID)
	}
	repo, err := git.Open(ctx, job.WorkspaceKey)
	if err != nil {
		return fetch.Result{}, fmt.Errorf("the checkout that job %s was sent from is gone: %w", ticket.JobID, err)
	}
	where, err := c.find(ticket)
	if err != nil {
		return fetch.Result{}, err
	}
	s, err := where.open(ctx, func(string) {})
	if err != nil {
		return fetch.Result{}, err
	}
	defer s.close()
	if err := s.Send(wire.Fetch{JobID: ticket.JobID, ReturnedOnly: returnedOnly}); err != nil {
		return fetch.Result{}, err
	}
	return fetch.Receive(s.Conn, fetch.Target{
		Dir: job.WorkspaceKey, GitDirs: []string{repo.Dir, repo.CommonDir}, Submitted: submitted, ReturnedOnly: returnedOnly,
	})
}
