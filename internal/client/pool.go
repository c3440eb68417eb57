package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cortexkit/ck-motor/internal/client/fleet"
	"github.com/cortexkit/ck-motor/internal/client/link"
	"github.com/cortexkit/ck-motor/internal/client/snapshot"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	// maxMoves bounds the nodes that may turn one job down.
	maxMoves = 3
	// parallelNodes bounds the nodes of a pool that are asked something at once.
	parallelNodes = 16
)

// place finds the job a node in its pool, and returns a stream to it. A job moves on only from a node that has not
// been sent it.
func (r *run) place(ctx context.Context) (*stream, error) {
	job := r.req.Job
	if cmp.Or(job.Platform, contract.Linux) != contract.Linux {
		return nil, &contract.Refusal{Reason: contract.PlatformUnsupported, Detail: "a pool runs only Linux jobs; name the Windows machine with --host"}
	}
	need := fleet.Need{
		Pool: r.pool, Workspace: r.paths.Key, Repository: r.paths.RepositoryRoot, Memory: job.Memory, Limit: job.QueueLimit,
		Waiting: func(text string) error {
			r.notify(wire.Notice{Phase: wire.PhaseQueue, Text: text})
			return r.spool(ctx)
		},
	}
	if job.VCPUs != nil {
		need.VCPUs = *job.VCPUs
	}
	var turnedDown *contract.Refusal
	for range maxMoves {
		lease, err := r.c.fleet.Acquire(ctx, need)
		if err != nil {
			if turnedDown != nil && contract.AsRefusal(err, "").Reason == contract.Unreachable {
				break
			}
			return nil, err
		}
		s, err := r.takeUp(ctx, lease)
		if err == nil {
			r.lease = lease
			return s, nil
		}
		lease.Release(fleet.Unfit)
		refusal := contract.AsRefusal(err, contract.Unreachable)
		turnedDown = &contract.Refusal{Reason: refusal.Reason, Detail: "node " + lease.Node.Name + ": " + refusal.Detail}
		r.c.opts.Log.Warn("a node turned a job down", "job", r.jobID, "error", turnedDown)
		if !lease.Shared {
			need.Avoid = append(need.Avoid, lease.Node.ID)
		}
	}
	return nil, turnedDown
}

func (r *run) takeUp(ctx context.Context, lease *fleet.Lease) (*stream, error) {
	if lease.Node.Closed != "" {
		return nil, errors.New(lease.Node.Closed)
	}
	r.target.Host = lease.Node.Host
	r.remote = r.c.node(r.target)
	if lease.Fresh {
		if _, err := ask[wire.Done](ctx, r.remote, wire.Lease{Token: lease.Token}); err != nil {
			return nil, err
		}
	}
	return r.remote.open(ctx, func(string) {})
}

// spool copies the snapshot's bytes aside, so that edits made while the job waits for a node do not reach it.
func (r *run) spool(ctx context.Context) error {
	for tries := 1; r.unspool == nil; tries++ {
		spooled, release, err := r.snapshot.Spool(ctx, r.c.opts.spools())
		switch {
		case err == nil:
			r.snapshot, r.unspool = spooled, release
		case !errors.Is(err, snapshot.ErrChanged) || tries == 3:
			return contract.AsRefusal(err, contract.SnapshotFailed)
		default:
			if _, err := r.capture(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// leavePool gives back what a run took for its pool.
func (r *run) leavePool() {
	if r.unspool != nil {
		r.unspool()
	}
	if r.lease == nil {
		return
	}
	switch outcome := r.result.Terminal.Outcome.Type; {
	case !r.submitted || outcome == contract.RefusedBeforeStart || outcome == contract.OutcomeUnknown:
		r.lease.Release(fleet.Unfit)
	case outcome == "":
		r.lease.Release(fleet.Detached)
	case r.resumed || !r.started.IsZero() && time.Since(r.started)-time.Duration(r.result.Terminal.WallMS)*time.Millisecond > fleet.Slack:
		r.lease.Release(fleet.Late)
	default:
		r.lease.Release(fleet.Ended)
	}
}

// answer is what one node of a pool said.
type answer[T any] struct {
	node  fleet.Node
	value T
	err   error
}

// askPool sends a request to a pool's nodes or, given a workspace, to those on which that has run.
func askPool[T any, P interface {
	*T
	wire.Message
}](ctx context.Context, c *Client, pool string, target link.Target, workspace string, request wire.Message) ([]answer[T], error) {
	nodes, err := c.fleet.Nodes(ctx, pool, workspace)
	answers := make([]answer[T], len(nodes))
	var asking errgroup.Group
	asking.SetLimit(parallelNodes)
	for i, node := range nodes {
		asking.Go(func() error {
			r, leave := c.visit(link.Target{Host: node.Host, Instance: target.Instance, StateRoot: target.StateRoot})
			defer leave()
			value, err := ask[T, P](ctx, r, request)
			answers[i] = answer[T]{node, value, err}
			return nil
		})
	}
	return answers, errors.Join(err, asking.Wait())
}

// reportPool adds up the reports of a pool's nodes. A node that does not answer is a failed check.
func (c *Client) reportPool(ctx context.Context, pool string, target link.Target, query wire.ReportQuery) (wire.Report, error) {
	answers, err := askPool[wire.Report](ctx, c, pool, target, "", query)
	if err != nil {
		return wire.Report{}, err
	}
	sum := wire.Report{Jobs: []wire.JobInfo{}}
	sum.Counts.Add(contract.Counts{})
	open := 0
	for _, a := range answers {
		if a.err != nil {
			sum.Checks = append(sum.Checks, nodeFailure(a.node, a.err))
			continue
		}
		addNode(&sum, a.node, a.value)
		if a.node.Closed == "" && !a.value.Draining {
			open++
		}
	}
	sum.Draining = open == 0
	check := wire.Check{Name: "pool", Verdict: wire.OK, Detail: fmt.Sprintf("Nomad answers, and %d of %d nodes take jobs", open, len(answers))}
	if open == 0 {
		check.Verdict, check.Remedy = wire.Failed, "nomad node status  # a node must be ready and eligible, and have meta.motor_ssh"
	}
	sum.Checks = slices.Insert(sum.Checks, 0, check)
	slices.SortStableFunc(sum.Jobs, func(a, b wire.JobInfo) int {
		stage := func(j wire.JobInfo) int {
			return slices.Index([]contract.JobState{contract.StateUploading, contract.StateQueued, contract.StateRunning}, j.State)
		}
		if stage(a) < 0 && stage(b) < 0 {
			return cmp.Compare(b.JobID, a.JobID)
		}
		return cmp.Compare(stage(b), stage(a))
	})
	return sum, nil
}

func nodeFailure(node fleet.Node, err error) wire.Check {
	check := wire.Check{Name: node.Name + ": ssh", Verdict: wire.Failed, Detail: err.Error()}
	if failure, ok := errors.AsType[*link.Error](err); ok {
		check.Name, check.Detail = node.Name+": "+string(failure.Stage), failure.Detail
	}
	return check
}

// addNode folds one node's report into a pool's, whose disk is the fullest node's.
func addNode(sum *wire.Report, node fleet.Node, report wire.Report) {
	sum.Version, sum.OS, sum.Arch, sum.NowMS = report.Version, report.OS, report.Arch, report.NowMS
	sum.SinceMS = max(sum.SinceMS, report.SinceMS)
	sum.VCPUs += report.VCPUs
	sum.Memory += report.Memory
	sum.Counts.Add(report.Counts)
	sum.Underused = append(sum.Underused, report.Underused...)
	sum.Repositories = append(sum.Repositories, report.Repositories...)
	if free := report.Disk.FreeBytes; sum.Disk.FreeBytes == nil || free != nil && *free < *sum.Disk.FreeBytes {
		sum.Disk = report.Disk
	}
	for _, job := range report.Jobs {
		job.Host = node.Name
		sum.Jobs = append(sum.Jobs, job)
	}
	if node.Closed != "" {
		report.Checks = append(report.Checks, wire.Check{Name: "nomad", Verdict: wire.Warning, Detail: node.Closed})
	}
	for _, check := range report.Checks {
		check.Name = node.Name + ": " + check.Name
		sum.Checks = append(sum.Checks, check)
	}
}
