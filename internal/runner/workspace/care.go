package workspace

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/runner/scrub"
	"github.com/cortexkit/ck-motor/internal/tree"
)

const (
	// taskLife is how long a task workspace may be idle.
	taskLife = 24 * time.Hour
	// restAfter is how long a workspace or repository may be idle before it gives up its memory and watches.
	restAfter = 30 * time.Minute
	// historyMargin is more than the error in the time at which history was last used.
	historyMargin = 2 * time.Hour
	// A file of the content store is compacted when this share of it is waste: usually, and when disk is short.
	usualWaste, urgentWaste = 0.5, 0.1
)

func (s *Store) measure() (free, floor uint64, err error) {
	free, size, err := s.space(s.opts.Root)
	return free, uint64(s.opts.Config().Floor(config.Size(size))), err
}

// Disk reports the free space, the floor and the last eviction.
func (s *Store) Disk() contract.Disk {
	free, floor, err := s.measure()
	s.mu.Lock()
	defer s.mu.Unlock()
	report := contract.Disk{FloorBytes: floor, LastEviction: s.lastEviction}
	if err == nil {
		report.FreeBytes = &free
	}
	return report
}

func refuseFull(free, floor uint64) error {
	return refuse(contract.RunnerDiskFull, "runner_disk_full: free_bytes=%d floor_bytes=%d", free, floor)
}

// HasRoom reports whether so many bytes fit above the floor. They do on a disk that cannot be measured.
func (s *Store) HasRoom(incoming uint64) bool {
	free, floor, err := s.measure()
	return err != nil || free >= floor && free-floor >= incoming
}

// MakeRoom gets the free space above the floor, or refuses. Garbage goes first, and then idle workspaces, the least
// recently used first. It costs one system call when there is room.
func (s *Store) MakeRoom() error { return s.makeRoom(0) }

// makeRoom also tries to leave room for so many bytes. That is an estimate from above, so it refuses only below the
// floor, or at once and with nothing removed if no eviction could help.
func (s *Store) makeRoom(incoming uint64) error {
	if s.HasRoom(incoming) {
		s.exhausted.Store(false)
		return nil
	}
	if _, size, err := s.space(s.opts.Root); err == nil && incoming/2 > size {
		free, floor, _ := s.measure()
		return refuseFull(free, floor)
	}
	s.cleaning.Lock()
	defer s.cleaning.Unlock()
	s.dropStocks(func(*repository) bool { return true })
	for step := 0; !s.HasRoom(incoming); step++ {
		// Since a refusal no job has been let in to make garbage, so a collection pays only after an eviction.
		if (step > 0 || s.exhausted.Load()) && !s.evictOldest() && !s.sweepHistory(0) {
			s.opts.Count(contract.Counts{SoftGoalUnmetPasses: 1})
			break
		}
		s.collectAll(true)
		if err := s.emptyTrash(); err != nil {
			s.opts.Log.Error("cannot free disk space", "error", err)
			s.opts.Count(contract.Counts{EvictionFailures: 1})
		}
	}
	free, floor, err := s.measure()
	if s.exhausted.Store(err == nil && free < floor); s.exhausted.Load() {
		return refuseFull(free, floor)
	}
	return nil
}

// idleSlots lists the workspaces that nobody uses, the least recently used first.
func (s *Store) idleSlots() []*slot {
	s.mu.Lock()
	defer s.mu.Unlock()
	idle := slices.DeleteFunc(slices.Collect(maps.Values(s.slots)), func(sl *slot) bool { return sl.users > 0 })
	slices.SortFunc(idle, func(a, b *slot) int { return a.used.Compare(b.used) })
	return idle
}

// ifIdle calls do with a slot's lock held, if nobody uses the slot. A job that comes meanwhile waits for the lock.
func (s *Store) ifIdle(sl *slot, do func(m *manifest, used time.Time)) {
	if !sl.mu.TryLock() {
		return
	}
	defer sl.mu.Unlock()
	s.mu.Lock()
	idle, m, used := sl.users == 0 && sl.manifest != nil, sl.manifest, sl.used
	if idle {
		sl.users++
	}
	s.mu.Unlock()
	if idle {
		do(m, used)
		s.leaveSlot(sl)
	}
}

func (s *Store) remove(sl *slot, why string) bool {
	removed, err := s.empty(sl)
	s.opts.Log.Info("removing a workspace", "workspace", sl.key.Path, "why", why, "error", err)
	return removed
}

func (s *Store) evictOldest() (evicted bool) {
	if s.opts.Spares != nil && s.evictSpare(s.opts.Spares()) {
		return true
	}
	for _, sl := range s.idleSlots() {
		before, _, _ := s.measure()
		eviction := contract.Eviction{Path: sl.key.Path, EvictedMS: uint64(fault.Now().UnixMilli())}
		s.ifIdle(sl, func(_ *manifest, used time.Time) {
			evicted, eviction.LastUsedMS = s.remove(sl, "disk is short"), uint64(used.UnixMilli())
		})
		if evicted {
			_ = s.emptyTrash() // the caller tries again, and reports
			s.noteEviction(eviction, before)
			return true
		}
	}
	return false
}

// Drop deletes a workspace, and reports whether there was one. The caller sees to it that no job runs there.
func (s *Store) Drop(key Key) (bool, error) {
	s.cleaning.Lock()
	defer s.cleaning.Unlock()
	sl := s.useSlot(key)
	sl.mu.Lock()
	dropped, err := s.empty(sl)
	sl.mu.Unlock()
	s.leaveSlot(sl)
	s.dropStocks(func(r *repository) bool { return s.countWorkspaces(r) == 0 })
	s.discardOrphans()
	return dropped, errors.Join(err, s.emptyTrash())
}

// Sweep removes expired task workspaces and content that nothing needs, frees the memory of what has long been idle,
// and keeps the disk above its floor if it can. Call it every few minutes.
func (s *Store) Sweep() error {
	s.cleaning.Lock()
	for _, sl := range s.idleSlots() {
		s.ifIdle(sl, func(m *manifest, used time.Time) {
			if idle := fault.Now().Sub(used); m.Task && idle > taskLife {
				s.remove(sl, "it has expired")
			} else if idle > restAfter {
				s.closeMirrors(sl)
			}
		})
	}
	s.dropStocks(func(r *repository) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return r.users == 1 // the stock itself, now that every workspace of it rests
	})
	s.collectAll(false)
	err := s.emptyTrash()
	s.exhausted.Store(false)
	s.cleaning.Unlock()
	if full := s.MakeRoom(); full != nil {
		s.opts.Log.Warn("the disk is below its floor and nothing idle is left to remove", "error", full)
	}
	return err
}

// sweepHistory removes the history that has been unused for that long, unless an adopted job may be reading it.
func (s *Store) sweepHistory(idle time.Duration) (removed bool) {
	return s.adopted.Load() == 0 && s.history.Sweep(idle)
}

// discardOrphans removes the content and history that no workspace and no upload uses.
func (s *Store) discardOrphans() {
	// History that was last used well before any workspace was belongs to none.
	var idle time.Duration
	s.mu.Lock()
	for _, sl := range s.slots {
		if sl.manifest != nil {
			idle = max(idle, time.Since(sl.used)+historyMargin)
		}
	}
	s.mu.Unlock()
	s.sweepHistory(idle)

	s.mu.Lock()
	defer s.mu.Unlock()
	needed := map[string]bool{}
	for _, sl := range s.slots {
		if sl.manifest != nil {
			for _, record := range sl.manifest.Mirrors {
				needed[record.Repository] = true
			}
		}
	}
	for name, r := range s.repositories {
		if r.users > 0 || needed[name] {
			continue
		}
		if err := s.discard(r.dir); err != nil {
			s.opts.Log.Error("cannot remove unused content", "error", err)
			continue
		}
		delete(s.repositories, name)
	}
}

// collectAll needs the cleaning lock. Unless disk is short it leaves out the repositories that are not loaded, which
// have gained no garbage since they were.
func (s *Store) collectAll(urgent bool) {
	s.discardOrphans()
	s.mu.Lock()
	all := slices.Collect(maps.Values(s.repositories))
	s.mu.Unlock()
	for _, r := range all {
		if !urgent && !r.loaded() {
			continue
		}
		if err := r.load(); err != nil {
			s.opts.Log.Error("cannot load content", "error", err)
			continue
		}
		s.collect(r, urgent)
		s.mu.Lock()
		if r.users == 0 && time.Since(r.used) > restAfter {
			s.repositories[r.name()] = &repository{dir: r.dir, format: r.format}
		}
		s.mu.Unlock()
	}
}

// collect needs the cleaning lock.
func (s *Store) collect(r *repository, urgent bool) {
	recent, waste := recentTrees, usualWaste
	if urgent {
		recent, waste = 0, urgentWaste
	}
	if err := r.collect(s.treesInUse, recent, waste); err != nil {
		s.opts.Log.Error("cannot collect unused content", "error", err)
	}
}

func (s *Store) treesInUse() map[tree.ID]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	used := map[tree.ID]bool{}
	for _, sl := range s.slots {
		if sl.manifest == nil {
			continue
		}
		for _, record := range sl.manifest.Mirrors {
			used[record.Tree] = true
			for _, id := range record.Earlier {
				used[id] = true
			}
		}
	}
	return used
}

// emptyTrash needs the cleaning lock.
func (s *Store) emptyTrash() error {
	trash, err := os.OpenRoot(s.path(trashDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer trash.Close()
	entries, err := fs.ReadDir(trash.FS(), ".")
	for _, entry := range entries {
		err = errors.Join(err, scrub.Remove(trash, entry.Name()))
	}
	return err
}
