package runner

import (
	"context"
	"errors"
	"runtime"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/runner/cache"
	"github.com/cortexkit/ck-motor/internal/runner/workspace"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// errYielded stops a fill whose CPUs a real job wants.
var errYielded = errors.New("a job needs the runner")

// errDropped stops a fill whose repository's main workspace is being deleted.
var errDropped = errors.New("the workspace was dropped")

func (q request) fillQuery(_ context.Context, query wire.FillQuery) error {
	wanted := !q.embedded && runtime.GOOS == "linux" && q.open() == nil && q.cache.Wants(cache.Repository{Client: q.peer.Client, Root: query.RepositoryRoot}, query.Commit)
	return q.conn.Send(wire.FillWanted{Wanted: wanted})
}

// fill builds a repository's shared cache from a snapshot of its verified tip. Nobody waits for it, and its result
// shows only in reports. One that is cancelled counts as failed, so that the next run does not start it again.
func (x *execution) fill(pinned *workspace.Pinned) {
	x.record.Accepted = &wire.Accepted{}
	x.advance(func(p *progress) { p.Record = x.record })

	cancelled := func() bool { return errors.Is(context.Cause(x.wanted), errCancelled) }
	if fill := x.r.cache.BeginFill(x.repository(), pinned.Head); fill != nil {
		err := cache.ErrNothingToWarm
		if _, trees := pinned.Trees(); cache.MayWarm(trees[0]) {
			for err = errYielded; errors.Is(err, errYielded); {
				err = x.tryFill(fill, pinned)
			}
		}
		fill.End(err, x.wanted.Err() != nil && !cancelled())
	}
	finished := wire.Finished{Terminal: contract.Terminal{JobID: x.record.JobID, Outcome: contract.Outcome{Type: contract.Exit}}}
	if cancelled() {
		// Whoever cancelled it asks next how it ended.
		finished.Terminal = contract.NotRun(x.record.JobID, contract.Cancelled)
		_ = x.r.ledger.Put(conclude(x.record, finished)) // if this fails, the end's Sync stores it or says so
	}
	x.r.end(x.job, x.record, finished)
}

// tryFill waits for spare capacity, and builds until the fill is done or must yield.
func (x *execution) tryFill(fill *cache.Fill, pinned *workspace.Pinned) error {
	ticket, err := x.r.scheduler.Enqueue(x.progress().scheduled(wire.ClassFill, 0))
	if err != nil {
		return err
	}
	defer ticket.Release()
	x.advance(func(p *progress) { p.ticket = ticket })
	if err := ticket.Wait(x.wanted, func(string) {}); err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(x.wanted)
	defer stop(nil)
	x.r.work.Go(func() {
		select {
		case <-ticket.Yield():
			stop(errYielded)
		case <-ctx.Done():
		}
	})
	w, err := x.acquire(ctx, pinned)
	if err == nil {
		w.Notify = func(notice wire.Notice) { x.r.log.Info(notice.Text, "workspace", x.record.Workspace) }
		err = fill.Build(ctx, w)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
