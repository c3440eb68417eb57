// Package runner is the far side of motor: it takes jobs from clients, runs each at most once in a sandbox on its
// workspace, and keeps the result for whoever asks.
package runner

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/build"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/runner/cache"
	"github.com/cortexkit/ck-motor/internal/runner/ledger"
	"github.com/cortexkit/ck-motor/internal/runner/listen"
	"github.com/cortexkit/ck-motor/internal/runner/schedule"
	"github.com/cortexkit/ck-motor/internal/runner/supervisor"
	"github.com/cortexkit/ck-motor/internal/runner/workspace"
)

// errLeaving ends the work of a runner that is closing. Its running jobs go on under the next one.
var errLeaving = errors.New("the runner is leaving")

// Runner is one instance. It is safe for concurrent use.
type Runner struct {
	root    string
	lost    func() bool // see listen.Instance
	log     *slog.Logger
	config  *config.Reloader[config.Runner]
	build   build.Info
	started time.Time
	memory  uint64 // the machine's

	ledger     *ledger.Ledger
	scheduler  *schedule.Scheduler
	workspaces *workspace.Store
	sandboxes  *supervisor.Pool
	cache      *cache.Cache
	tally      tally
	// embedded says that the runner serves its own machine, where there is no time to spare for fills or compression.
	embedded bool

	// weighed is the last ended job whose files makeRoom has looked at.
	weighing sync.Mutex
	weighed  ledger.Turn

	// life ends at Close, which waits for work.
	life context.Context
	stop context.CancelCauseFunc
	work sync.WaitGroup

	// mu is taken before any job's. While it is held no ID enters or leaves jobs, or gets a tombstone.
	mu sync.Mutex
	// jobs holds every job from the first byte of its submission until its end is in the ledger.
	jobs               map[string]*job
	draining, retiring bool
}

// Open starts an instance on its state root, which the caller has locked, and adopts the jobs of the last one.
func Open(instance listen.Instance) (_ listen.Runner, err error) {
	r := &Runner{
		root: instance.Root, lost: instance.Lost, log: instance.Log, config: config.FollowRunner(config.RunnerPath(), instance.Name),
		build: build.Current(), started: fault.Now(), jobs: map[string]*job{}, embedded: instance.Embedded,
	}
	r.life, r.stop = context.WithCancelCause(context.Background())
	r.scheduler = schedule.New(r.host)
	defer func() {
		if err != nil {
			err = errors.Join(err, r.Close())
		}
	}()
	if r.memory, _, err = readMemory(); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(r.jobDir(""), 0o700); err != nil {
		return nil, err
	}
	_, undrained := os.Stat(r.drainMarker())
	r.draining = undrained == nil

	var damaged bool
	if r.ledger, damaged, err = ledger.Open(filepath.Join(r.root, "ledger")); err != nil {
		return nil, err
	}
	if r.sandboxes, err = supervisor.NewPool(supervisor.Options{Root: r.root, Config: r.config.Current, Log: r.log}); err != nil {
		return nil, err
	}
	r.cache = cache.Open(cache.Options{Root: filepath.Join(r.root, "cache"), Sandboxes: r.sandboxes, Log: r.log})
	if r.workspaces, err = workspace.Open(workspace.Options{
		Root: r.root, Config: r.config.Current, Log: r.log, Forget: r.sandboxes.Forget, Count: r.tally.add, Spares: r.cache.Idle,
	}); err != nil {
		return nil, err
	}
	if err := r.recover(damaged); err != nil {
		return nil, err
	}
	r.work.Go(r.keepHouse)
	r.work.Go(r.serveMetrics)
	return r, nil
}

// jobDir holds a job's output, status and kept files.
func (r *Runner) jobDir(jobID string) string { return filepath.Join(r.root, "jobs", jobID) }

// drainMarker exists while the runner is drained.
func (r *Runner) drainMarker() string { return filepath.Join(r.root, "draining") }

// Ledger returns the identity of the runner's ledger.
func (r *Runner) Ledger() string { return r.ledger.Identity() }

// Idle reports whether the runner has no job.
func (r *Runner) Idle() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.jobs) == 0
}

// Retire refuses all further jobs and returns true, unless a job has yet to start: a successor could not run that one.
func (r *Runner) Retire() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.retiring = r.retiring || r.unstarted() == nil
	return r.retiring
}

// unstarted returns any job that a caller waits for and that has yet to start, or nil. The caller holds mu.
func (r *Runner) unstarted() *job {
	for _, j := range r.jobs {
		if !j.mayBeLeft(j.progress()) {
			return j
		}
	}
	return nil
}

// AwaitStart returns when Retire is worth another try, or ctx ends.
func (r *Runner) AwaitStart(ctx context.Context) {
	r.mu.Lock()
	j := r.unstarted()
	r.mu.Unlock()
	if j == nil {
		return
	}
	if _, err := j.await(ctx, j.mayBeLeft); err == nil && j.submit.Job.Prepare {
		// A successor would know nothing of it, so its submitter must have had the answer.
		select {
		case <-j.answered:
		case <-ctx.Done():
		}
	}
}

// Close leaves running jobs to the next runner. Every call of Serve must have returned.
func (r *Runner) Close() error {
	r.stop(errLeaving)
	r.work.Wait()
	var errs []error
	if r.workspaces != nil {
		errs = append(errs, r.workspaces.Close())
	}
	if r.sandboxes != nil {
		errs = append(errs, r.sandboxes.Close())
	}
	if r.ledger != nil {
		errs = append(errs, r.ledger.Close())
	}
	return errors.Join(errs...)
}
