package client

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/client/fleet"
	"github.com/cortexkit/ck-motor/internal/client/link"
	"github.com/cortexkit/ck-motor/internal/client/snapshot"
	"github.com/cortexkit/ck-motor/internal/client/state"
	"github.com/cortexkit/ck-motor/internal/client/upload"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// connectBudget bounds the attempts to reach a runner before a job is refused. An attempt that is under way,
// which may be installing the runner, has the link's own limits.
const connectBudget = 15 * time.Second

// Origin says who asked for a run. It is stored with the job and decides nothing.
type Origin struct {
	// Gate marks a job from the command line.
	Gate        bool
	Attribution *state.Attribution
}

// run is one job on its way to a runner.
type run struct {
	*follower
	req    Request
	origin Origin
	secret string
	hash   *state.SecretHash

	target    link.Target
	paths     snapshot.Paths
	snapshot  *snapshot.Snapshot
	submitted bool

	// These are set only for a job in a pool.
	pool    string
	lease   *fleet.Lease
	unspool func()
}

func (c *Client) newRun(req Request, origin Origin, to Listener) *run {
	r := &run{follower: c.newFollower(contract.NewJobID(fault.Now()), 0, to), req: req, origin: origin}
	r.wantAccepted, r.detach, r.unrecorded = true, req.Detach, req.Job.Prepare
	if req.Secret {
		r.secret, r.hash = state.NewSecret()
	}
	return r
}

// Run submits a job once and follows it to its Result, whatever happens to the link. A refusal is a Result too.
// An error means that the caller was detached or the runner stayed out of reach; if no Submitting event came before it,
// nothing ran.
func (c *Client) Run(ctx context.Context, req Request, origin Origin, to Listener) error {
	r := c.newRun(req, origin, to)
	defer c.state.Hold(r.jobID)()
	defer r.offerTip(ctx)
	defer r.leavePool()

	s, err := r.getReady(ctx)
	if ctx.Err() != nil {
		if s != nil {
			s.close()
		}
		return context.Cause(ctx)
	}
	if err != nil {
		return r.deliver(r.refuse(contract.AsRefusal(err, contract.RequestRejected)))
	}
	return r.submit(ctx, s)
}

// Refuse mints and stores a job that a door has turned down, and returns the Result for its caller.
func (c *Client) Refuse(req Request, origin Origin, why *contract.Refusal) Result {
	r := c.newRun(req, origin, Listener{})
	result := r.refuse(why)
	r.note((*state.Job).Deliver)
	return result
}

// getReady does everything that cannot start the job, and returns the stream that it will go down.
func (r *run) getReady(ctx context.Context) (s *stream, err error) {
	if r.target, err = r.c.opts.Route(r.req.Host, r.req.Job.Platform); err != nil {
		return nil, contract.AsRefusal(err, contract.PlatformUnsupported)
	}
	if r.c.opts.Precheck != nil {
		if err := r.c.opts.Precheck(ctx); err != nil {
			return nil, err
		}
	}
	if err := r.findPaths(ctx); err != nil {
		return nil, contract.AsRefusal(err, contract.WorkspaceKeyRejected)
	}

	began := time.Now()
	if _, err := r.capture(ctx); err != nil {
		return nil, err
	}
	r.result.Snapshot = time.Since(began)
	for _, note := range r.snapshot.Notes {
		r.notify(wire.Notice{Text: note})
	}

	began = time.Now()
	defer func() { r.result.Connect = time.Since(began) }()
	if pool, ok := config.PoolName(r.target.Host); ok {
		r.pool = pool
		return r.place(ctx)
	}
	r.remote = r.c.remote(r.target)
	return r.connect(ctx)
}

func (r *run) findPaths(ctx context.Context) (err error) {
	if r.req.Workspace == "" {
		r.paths, err = r.c.snapshots.Locate(ctx, r.req.Cwd)
		return err
	}
	r.paths = snapshot.Paths{Key: r.req.Workspace, RepositoryRoot: r.req.RepositoryRoot, Cwd: r.req.Cwd}
	return r.c.snapshots.Check(ctx, r.paths)
}

func (r *run) capture(ctx context.Context) (*snapshot.Snapshot, error) {
	if r.c.opts.Config().InjectSnapshotFailure {
		return nil, &contract.Refusal{Reason: contract.SnapshotFailed, Detail: "inject_snapshot_failure is set in the config"}
	}
	r.notify(wire.Notice{Phase: wire.PhaseSnapshot, Text: "reading the checkout"})
	captured, err := r.c.snapshots.Capture(ctx, snapshot.Spec{
		Paths: r.paths, Siblings: r.req.Siblings, Include: r.req.Include, Rescan: r.req.Rescan,
		IndexFile: r.req.IndexFile, Commit: r.req.Commit, Quiet: r.req.Quiet,
	})
	if err != nil {
		refusal := *contract.AsRefusal(err, contract.SnapshotFailed)
		refusal.Detail = redact(refusal.Detail, r.req.Job.Env, r.c.opts.Root)
		return nil, &refusal
	}
	r.snapshot = captured
	return captured, nil
}

func (r *run) connect(ctx context.Context) (*stream, error) {
	giveUp := time.Now().Add(connectBudget)
	pause := backoff{250 * time.Millisecond, 2 * time.Second}
	for {
		s, err := r.remote.open(ctx, r.connecting)
		if err == nil {
			return s, nil
		}
		refusal := contract.AsRefusal(err, contract.Unreachable)
		if permanent(err) || refusal.Reason != contract.Unreachable || time.Until(giveUp) < pause.pause || pause.wait(ctx) != nil {
			if failure, ok := errors.AsType[*link.Error](err); ok {
				r.result.FailedAt = failure.Stage
			}
			return nil, refusal
		}
	}
}

// submit sends the job down s. From its first byte on, only the runner can say that the job did not start.
func (r *run) submit(ctx context.Context, s *stream) error {
	r.ledger = s.hello.Ledger
	ticket := Ticket{JobID: r.jobID, Host: r.req.Host, Platform: r.req.Job.Platform, Ledger: r.ledger}
	// Only the record says which node of a pool has the job, so that cannot wait. Nor can a secret's hash while writes
	// fail: now is the last moment at which the job can be refused.
	recordFirst := !r.unrecorded && (r.pool != "" || r.hash != nil && r.c.state.Failing())
	if recordFirst {
		if err := r.c.state.Update(r.jobID, r.describe); err != nil {
			s.close()
			return r.deliver(r.refuse(&contract.Refusal{
				Reason: contract.RequestRejected,
				Detail: "the job cannot be recorded here, so nothing could find it again: " + err.Error() + "; free or repair that disk",
			}))
		}
	}
	if err := r.emit(Event{Submitting: &Submitting{ticket, r.secret}}); err != nil {
		s.close()
		return err
	}

	// The record is written while the job travels. The caller hears Accepted after both.
	var storing sync.WaitGroup
	defer storing.Wait()
	if !recordFirst {
		storing.Go(func() {
			if !r.record(r.describe) && r.to.Unstored != nil {
				r.to.Unstored()
			}
		})
	}
	r.submitted, r.stored, r.accepted = true, storing.Wait, r.noteCommits

	began := time.Now()
	first, err := r.upload(ctx, s)
	r.result.Upload = time.Since(began)
	if err != nil {
		s.close()
		if refusal, ok := errors.AsType[*contract.Refusal](err); ok {
			r.abandoned = refusal
		}
		return r.follow(ctx, err)
	}
	return r.follow(ctx, r.relay(ctx, s, &first))
}

// upload sends the job and its snapshot, and returns the runner's first word on the job.
func (r *run) upload(ctx context.Context, s *stream) (wire.Frame, error) {
	cfg := r.c.opts.Config()
	submit := wire.Submit{
		JobID: r.jobID, Job: r.req.Job,
		Workspace: r.paths.Key, RepositoryRoot: r.paths.RepositoryRoot, Cwd: r.snapshot.Cwd,
		Task: isTask(r.paths.Key, cfg.WorktreeRoots),
	}
	write := s.Write
	if r.lease != nil {
		// Only the Submit keeps the allocation alive, and the upload may have to wait for another's.
		submit.Lease, write = r.lease.Token(), s.Send
	}
	if err := write(submit); err != nil {
		return wire.Frame{}, err
	}
	sent, err := upload.Send(ctx, s.Conn, r.remote.belief(r.ledger), upload.Options{
		Snapshot:      r.snapshot,
		Recapture:     r.capture,
		Accepted:      r.notedCommit,
		Stream:        r.remote.link.OpenBulk,
		ForceMismatch: cfg.InjectTreeHashMismatch,
		Progress: func(done, total int64) {
			r.notify(wire.Notice{Phase: wire.PhaseUpload, Text: "uploading", Done: done, Total: total})
		},
	})
	r.result.BytesSent = sent.Bytes
	return sent.Next, err
}

// noteCommits remembers on which commits the runner has accepted the workspace.
func (r *run) noteCommits() {
	commits := map[string]string{}
	for _, root := range r.snapshot.Roots {
		if len(root.Repos) > 0 && root.Repos[0].Head != (tree.ID{}) {
			commits[r.repositoryOf(root)] = root.Format.Hex(root.Repos[0].Head)
		}
	}
	r.c.state.SetSnapshot(r.paths.Key, commits)
}

// notedCommit returns what noteCommits last stored for a root, or zero.
func (r *run) notedCommit(root *snapshot.Root) tree.ID {
	commit, _ := root.Format.Parse(r.c.state.AcceptedCommit(r.paths.Key, r.repositoryOf(root))) // It is only a hint.
	return commit
}

// repositoryOf gives the path under which a root's commit is stored.
func (r *run) repositoryOf(root *snapshot.Root) string {
	if root == r.snapshot.Roots[0] {
		return r.paths.RepositoryRoot
	}
	return root.Path
}

// isTask reports whether a workspace is at or below one of the worktree roots.
func isTask(workspace string, roots []string) bool {
	return slices.ContainsFunc(roots, func(root string) bool {
		root, err := filepath.EvalSymlinks(root)
		if err != nil {
			return false
		}
		canonical, err := filepath.EvalSymlinks(workspace)
		return err == nil && strings.HasPrefix(canonical+"/", strings.TrimSuffix(root, "/")+"/")
	})
}

// refuse ends a job that was never submitted.
func (r *run) refuse(why *contract.Refusal) Result {
	result := r.result
	result.Terminal = why.Terminal(r.jobID)
	if r.snapshot != nil {
		root := r.snapshot.Roots[0]
		result.Terminal.TreeHash = new(root.Format.Hex(root.Tree.ID))
	}
	stored := r.record(func(job *state.Job) {
		r.describe(job)
		job.LocalTerminal = &result.Terminal
		job.Observe()
	})
	if stored {
		result.Secret = r.secret
	}
	return result
}

// describe fills in the job's record.
func (r *run) describe(job *state.Job) {
	job.Retain()
	job.DirectSecretHash, job.GateJob, job.Attribution = r.hash, r.origin.Gate, r.origin.Attribution
	job.QueueWaitLimitS, job.TimeoutS = uint64(r.req.Job.QueueLimit/time.Second), uint64(r.req.Job.Timeout/time.Second)
	job.WorkspaceKey, job.RunnerInstance, job.Ledger, job.Pool = r.paths.Key, r.target.Instance, r.ledger, r.pool
	// The module's one host is not stored: it goes by the instance's name.
	if r.req.Host != "" || r.pool != "" {
		job.Host, job.StateRoot = r.target.Host, r.target.StateRoot
	}
}
