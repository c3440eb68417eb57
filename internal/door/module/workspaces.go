package module

import (
	"context"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// prepare warms a workspace at a commit. A refusal is a reply like any other.
func (c *call) prepare(ctx context.Context, p contract.PrepareParams) (contract.PrepareReply, error) {
	if p.BaseCommit == "" { // The client would send the files on disk.
		why := contract.Refusal{Reason: contract.SnapshotFailed, Detail: "base_commit is empty"}
		return prepareReply(why.Terminal(contract.NewJobID(fault.Now()))), nil
	}
	req := client.Request{
		Workspace: stated(p.WorkspaceKey), RepositoryRoot: p.RepositoryRoot, Cwd: p.WorkspaceKey,
		Siblings: p.Siblings, Commit: p.BaseCommit,
		Job: wire.Job{Prepare: true, Class: wire.ClassAgent, QueueLimit: contract.Seconds(c.cfg.QueueWaitLimitS)},
	}
	var end contract.Terminal
	err := c.client.Run(ctx, req, client.Origin{}, client.Listener{Emit: func(event client.Event) error {
		if event.Result != nil {
			end = event.Result.Terminal
			c.refusals.count(event.Result, true)
		}
		return nil
	}})
	return prepareReply(end), err
}

func prepareReply(end contract.Terminal) contract.PrepareReply {
	switch {
	case end.Outcome == contract.Outcome{Type: contract.Exit}:
		return contract.PrepareReply{TransferID: end.JobID, Outcome: contract.Outcome{Type: contract.Prepared}}
	case end.Outcome.Type != contract.RefusedBeforeStart:
		why := contract.Refusal{Reason: contract.WorkspaceSetupFailed, Detail: "preparing ended with the outcome " + string(end.Outcome.Type)}
		end = why.Terminal(end.JobID)
	}
	end = end.Conforming()
	return contract.PrepareReply{TransferID: end.JobID, Outcome: end.Outcome, RefusalDetail: end.RefusalDetail, RetryAfterMS: end.RetryAfterMS}
}

func (c *call) drop(ctx context.Context, p contract.DropParams) (contract.Dropped, error) {
	dropped, err := c.client.Drop(ctx, "", p.WorkspaceKey)
	dropped.CancelledJobs = contract.List(dropped.CancelledJobs)
	return dropped, err
}
