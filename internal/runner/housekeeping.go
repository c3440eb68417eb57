package runner

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/runner/joblog"
	"github.com/cortexkit/ck-motor/internal/runner/kept"
)

const (
	// sweepEvery is how often expired records, output and workspaces are removed.
	sweepEvery = 15 * time.Minute
	// worthDropping is the size from which an ended job's files are given up for disk space before their time.
	worthDropping = 1 << 20
)

// keepHouse sweeps now and then until the runner leaves.
func (r *Runner) keepHouse() {
	booted := time.Now()
	ticker := time.NewTicker(sweepEvery)
	defer ticker.Stop()
	for {
		// A clock that jumps ahead must not end anything's retention early, so time passes no faster than it ticks.
		now := time.UnixMilli(min(fault.Now().UnixMilli(), r.started.UnixMilli()+time.Since(booted).Milliseconds()))
		r.cache.Sweep()
		if err := errors.Join(r.expireJobs(now), r.workspaces.Sweep()); err != nil {
			r.log.Error("cannot sweep", "error", err)
		}
		select {
		case <-ticker.C:
		case <-r.life.Done():
			return
		}
	}
}

// expireJobs forgets the jobs that are past their retention, and removes every job directory that has no record.
func (r *Runner) expireJobs(now time.Time) error {
	errs := []error{r.ledger.Expire(now)}
	entries, err := os.ReadDir(r.jobDir(""))
	for _, entry := range entries {
		r.mu.Lock()
		known := r.jobs[entry.Name()] != nil || r.ledger.Has(entry.Name())
		r.mu.Unlock()
		if !known {
			errs = append(errs, os.RemoveAll(r.jobDir(entry.Name())))
		}
	}
	return errors.Join(append(errs, err)...)
}

// makeRoom gets the disk above its floor or refuses the job. Idle workspaces go first, because they can be made again,
// and then the bulky output of ended jobs, oldest first. Their outcomes stay. No job's files are weighed twice.
func (r *Runner) makeRoom() error {
	full := r.workspaces.MakeRoom()
	if full == nil {
		return nil
	}
	r.weighing.Lock()
	defer r.weighing.Unlock()
	for !r.workspaces.HasRoom(0) {
		jobID, turn, ok := r.ledger.NextEnded(r.weighed)
		if !ok {
			break
		}
		r.weighed = turn
		if dir := r.jobDir(jobID); diskUse(dir) >= worthDropping {
			r.log.Warn("dropping a job's output to free disk", "job", jobID, "error", errors.Join(joblog.Discard(dir), kept.Discard(dir)))
		}
	}
	if r.workspaces.HasRoom(0) {
		return nil
	}
	return full
}

func diskUse(dir string) (size int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error { // what cannot be read counts for nothing
		if err == nil {
			if info, err := entry.Info(); err == nil {
				size += info.Size()
			}
		}
		return nil
	})
	return size
}
