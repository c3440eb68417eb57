package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/cortexkit/ck-motor/internal/client/fleet"
	"github.com/cortexkit/ck-motor/internal/client/link"
	"github.com/cortexkit/ck-motor/internal/client/snapshot"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/shell"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// parallelNodes bounds the nodes of a pool that are asked something at once.
const parallelNodes = 16

// place finds the job a node in its pool, and returns a stream to it. No node has been sent the job by then.
func (r *run) place(ctx context.Context) (*stream, error) {
	job := r.req.Job
	if cmp.Or(job.Platform, contract.Linux) != contract.Linux {
		return nil, &contract.Refusal{Reason: contract.PlatformUnsupported, Detail: "a pool runs only Linux jobs; name the Windows machine with --host"}
	}
	need := fleet.Need{
		Pool: r.pool, Workspace: r.paths.Key, Repository: r.paths.RepositoryRoot, Memory: job.Memory, Limit: job.QueueLimit,
		Waiting: func(text string) error {
			// Whoever hears of the wait may take it that edits are safe.
			err := r.spool(ctx)
			if err == nil {
				r.notify(wire.Notice{Phase: wire.PhaseQueue, Text: text})
			}
			return err
		},
		Progress: r.connecting, TakeUp: r.takeUp,
	}
	if job.VCPUs != nil {
		need.VCPUs = *job.VCPUs
	}
	var err error
	if r.lease, err = r.c.fleet.Acquire(ctx, need); err != nil {
		return nil, err
	}
	// The job's tools are sized to what Nomad has reserved, not to the node.
	r.req.Job.VCPUs = &r.lease.VCPUs
	return r.remote.open(ctx, r.connecting)
}

func (r *run) connecting(text string) { r.notify(wire.Notice{Phase: wire.PhaseConnect, Text: text}) }

// takeUp makes a node the job's target, and has its runner hold the job's allocation.
func (r *run) takeUp(ctx context.Context, host string, request func() wire.Lease) error {
	r.target.Host = host
	r.remote = r.c.node(r.target)
	s, err := r.remote.open(ctx, r.connecting)
	if err != nil {
		return err
	}
	defer s.close()
	if err = s.Send(request()); err == nil {
		_, err = wire.Expect[wire.Done](s.Conn)
	}
	return err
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

// askNodes sends a request to nodes of a pool. One that cannot be asked has its fault for an answer.
func askNodes[T any, P wire.Pointer[T]](ctx context.Context, c *Client, nodes []fleet.Node, target link.Target, request wire.Message) []answer[T] {
	answers := make([]answer[T], len(nodes))
	var asking errgroup.Group
	asking.SetLimit(parallelNodes)
	for i, node := range nodes {
		if answers[i] = (answer[T]{node: node, err: node.Fault}); node.Fault != nil {
			continue
		}
		asking.Go(func() error {
			r, leave := c.visit(link.Target{Host: node.Host, Instance: target.Instance, StateRoot: target.StateRoot})
			defer leave()
			answers[i].value, answers[i].err = ask[T, P](ctx, r, request)
			return nil
		})
	}
	_ = asking.Wait() // None fails.
	return answers
}

// dropInPool drops a workspace on each node that may hold it, even one that Nomad has lost, since its runner may live.
func (c *Client) dropInPool(ctx context.Context, pool string, target link.Target, request wire.Drop) ([]answer[wire.Dropped], error) {
	nodes, err := c.fleet.Nodes(ctx, pool, request.Workspace)
	answers := askNodes[wire.Dropped](ctx, c, nodes, target, request)
	for i, a := range answers {
		if a.err == nil {
			c.fleet.Dropped(pool, request.Workspace, a.node)
		} else {
			why := contract.AsRefusal(a.err, contract.Unreachable)
			answers[i].err = &contract.Refusal{Reason: why.Reason, Detail: fmt.Sprintf(
				"node %s may still hold the workspace, so drop it again when that is back: %s", a.node.Name, why.Detail)}
		}
	}
	return answers, err
}

// reportPool adds up the reports of a pool's nodes. A node that does not answer is a failed check, and one that Nomad
// has lost a warning.
func (c *Client) reportPool(ctx context.Context, pool string, target link.Target, query wire.ReportQuery) (wire.Report, error) {
	nodes, err := c.fleet.Nodes(ctx, pool, "")
	if err != nil {
		return wire.Report{}, err
	}
	sum := wire.Report{Jobs: []wire.JobInfo{}}
	sum.Counts.Add(contract.Counts{})
	var up []fleet.Node
	for _, node := range nodes {
		if node.Down {
			sum.Checks = append(sum.Checks, wire.Check{Name: node.Name + ": nomad", Verdict: wire.Warning, Detail: node.Closed + ", so it was not asked"})
		} else {
			up = append(up, node)
		}
	}
	open := 0
	for _, a := range askNodes[wire.Report](ctx, c, up, target, query) {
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
	check := wire.Check{Name: "pool", Verdict: wire.OK, Detail: fmt.Sprintf("Nomad answers, and %d of %d nodes take jobs", open, len(nodes))}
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
	} else if node.Fault != nil {
		check.Name, check.Remedy = node.Name+": nomad", "nomad node status -verbose "+node.ID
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
	if report.Draining {
		report.Checks = append(report.Checks, wire.Check{
			Name: "admission", Verdict: wire.Warning, Detail: "its runner is draining", Remedy: shell.Join("ck-motor", "resume", "--host", node.Host),
		})
	}
	if free := report.Disk.FreeBytes; free != nil && *free < report.Disk.FloorBytes {
		report.Checks = append(report.Checks, wire.Check{
			Name: "disk", Verdict: wire.Failed, Detail: "it has too little free to take jobs", Remedy: shell.Join("ck-motor", "doctor", "--host", node.Host),
		})
	}
	for _, check := range report.Checks {
		check.Name = node.Name + ": " + check.Name
		sum.Checks = append(sum.Checks, check)
	}
}
