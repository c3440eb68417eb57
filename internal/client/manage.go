package client

import (
	"context"
	"errors"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Report returns the state of a runner or of a whole pool. It makes one attempt to reach each machine.
func (c *Client) Report(ctx context.Context, host string, platform contract.Platform, query wire.ReportQuery) (wire.Report, error) {
	target, err := c.opts.Route(host, platform)
	if err != nil {
		return wire.Report{}, err
	}
	if pool, ok := config.PoolName(target.Host); ok {
		return c.reportPool(ctx, pool, target, query)
	}
	return ask[wire.Report](ctx, c.remote(target), query)
}

// Drain closes a runner to new jobs or, with resume, reopens it. Either lasts across the runner's restarts.
func (c *Client) Drain(ctx context.Context, host string, resume bool) error {
	target, err := c.opts.Route(host, "")
	if err != nil {
		return err
	}
	if _, ok := config.PoolName(target.Host); ok {
		return errors.New("a pool's nodes are closed and opened with `nomad node drain`; or name one node's SSH destination with --host")
	}
	_, err = ask[wire.Done](ctx, c.remote(target), wire.Drain{Resume: resume})
	return err
}

// Drop cancels a workspace's jobs, waits for them to stop and deletes it, on every node of a pool that has it.
// The checkout need not exist any more.
func (c *Client) Drop(ctx context.Context, host, workspace string) (contract.Dropped, error) {
	target, err := c.opts.Route(host, "")
	if err != nil {
		return contract.Dropped{}, err
	}
	request, answers := wire.Drop{Workspace: workspace}, make([]answer[wire.Dropped], 1)
	if pool, ok := config.PoolName(target.Host); ok {
		answers, err = c.dropInPool(ctx, pool, target, request)
	} else {
		answers[0].value, err = ask[wire.Dropped](ctx, c.remote(target), request)
	}
	dropped := contract.Dropped{CancelledJobs: []string{}}
	for _, a := range answers {
		dropped.Dropped = dropped.Dropped || a.value.Dropped
		dropped.CancelledJobs = append(dropped.CancelledJobs, a.value.CancelledJobs...)
		err = errors.Join(err, a.err)
	}
	if err == nil {
		c.state.SetSnapshot(workspace, nil)
	}
	return dropped, err
}
