package client

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cortexkit/ck-motor/internal/client/link"
	"github.com/cortexkit/ck-motor/internal/client/snapshot"
	"github.com/cortexkit/ck-motor/internal/client/state"
	"github.com/cortexkit/ck-motor/internal/client/tip"
	"github.com/cortexkit/ck-motor/internal/client/upload"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// maxWatchedTips bounds the repositories whose tips are remembered.
const maxWatchedTips = 256

// filler offers runners the verified tips of the repositories that they are used for. The zero value is ready.
type filler struct {
	mu       sync.Mutex
	verifier *tip.Verifier
	watches  map[tipOn]*tipWatch
}

// tipOn is one repository on one runner.
type tipOn struct {
	root   string
	remote *remote
}

// tipWatch is what was last seen of a repository's tip. Its lock is held for each look.
type tipWatch struct {
	// due is set while a look waits for the one under way, which may have begun before the tip moved.
	due atomic.Bool

	sync.Mutex
	repo      *git.Repo
	seen      git.Stamps
	candidate tip.Candidate
	offered   time.Time
}

// offerTip has the run's repository filled, if its tip is new. It is called once the caller has its answer, and returns
// at once.
func (r *run) offerTip(caller context.Context) {
	c, f := r.c, &r.c.filler
	if !r.submitted || r.target.Host == link.Local {
		return
	}
	on := tipOn{r.paths.RepositoryRoot, r.remote}
	f.mu.Lock()
	if f.verifier == nil {
		f.verifier = tip.NewVerifier(c.state, c.opts.Log)
	}
	if f.watches == nil || len(f.watches) > maxWatchedTips {
		f.watches = map[tipOn]*tipWatch{}
	}
	if f.watches[on] == nil {
		f.watches[on] = &tipWatch{}
	}
	watch := f.watches[on]
	f.mu.Unlock()

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() == nil && !watch.due.Swap(true) {
		c.background.Go(func() {
			watch.Lock()
			defer watch.Unlock()
			watch.due.Store(false)
			if err := r.lookAtTip(git.WithEnvironmentOf(c.life, caller), on, watch); err != nil && c.life.Err() == nil {
				c.opts.Log.Warn("cannot offer a tip for the shared cache", "repository", on.root, "error", err)
			}
		})
	}
}

// lookAtTip costs a few stats unless the tip has moved or a minute has passed.
func (r *run) lookAtTip(ctx context.Context, on tipOn, w *tipWatch) (err error) {
	c, before := r.c, w.candidate
	if !w.seen.Current() {
		if w.repo == nil {
			if w.repo, err = git.Open(ctx, on.root); err != nil {
				return err
			}
		}
		w.seen = git.Stamps{}
		if w.candidate, err = tip.Find(ctx, w.repo, &w.seen); err != nil {
			w.repo, w.seen = nil, git.Stamps{}
			return err
		}
	}
	if w.candidate == before && fault.Now().Sub(w.offered).Abs() < tip.FailureLife {
		return nil
	}
	w.offered = fault.Now()
	if !c.filler.verifier.Verify(ctx, w.repo, w.candidate) {
		return nil
	}
	answer, err := ask[wire.FillWanted](ctx, on.remote, wire.FillQuery{RepositoryRoot: on.root, Commit: w.candidate.Commit})
	if err != nil || !answer.Wanted {
		return err
	}
	captured, err := c.captureTip(ctx, on.root, w.candidate.Commit)
	if err != nil {
		return err
	}
	// A sibling's code runs in the fill too, so it goes at its own verified tip or not at all.
	for _, sibling := range r.snapshot.Roots[1:] {
		repo, err := git.Open(ctx, sibling.Path)
		if err != nil {
			return err
		}
		if candidate, err := tip.Find(ctx, repo, new(git.Stamps)); err == nil && c.filler.verifier.Verify(ctx, repo, candidate) {
			more, err := c.captureTip(ctx, sibling.Path, candidate.Commit)
			if err != nil {
				return err
			}
			captured.Roots = append(captured.Roots, more.Roots...)
		}
	}
	return r.sendFill(ctx, on, captured)
}

func (c *Client) captureTip(ctx context.Context, root, commit string) (*snapshot.Snapshot, error) {
	return c.snapshots.Capture(ctx, snapshot.Spec{Paths: snapshot.Paths{Key: root, RepositoryRoot: root, Cwd: root}, Commit: commit})
}

// sendFill returns once the runner has the snapshot. It does not wait for the build.
func (r *run) sendFill(ctx context.Context, on tipOn, captured *snapshot.Snapshot) error {
	s, err := on.remote.open(ctx, func(string) {})
	if err != nil {
		return err
	}
	defer s.close()
	jobID, workspace := contract.NewJobID(fault.Now()), wire.FillWorkspace(on.root)
	if r.req.Host != "" {
		// The service's owner sees the fill in `ps`, and this leads a cancel to it.
		r.c.state.Touch(jobID, func(job *state.Job) {
			r.describe(job)
			job.WorkspaceKey, job.DirectSecretHash = workspace, nil
			job.Deliver()
		})
	}
	err = s.Write(wire.Submit{
		JobID: jobID, Job: wire.Job{Prepare: true, Class: wire.ClassFill},
		Workspace: workspace, RepositoryRoot: on.root, Cwd: captured.Cwd, Task: true,
	})
	if err != nil {
		return err
	}
	// A belief of its own leaves that of the checkouts as their next runs need it.
	_, err = upload.Send(ctx, s.Conn, upload.NewPeer(), upload.Options{
		Snapshot:  captured,
		Recapture: func(context.Context) (*snapshot.Snapshot, error) { return captured, nil },
		Progress:  func(int64, int64) {},
	})
	return err
}
