package cache

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/runner/workspace"
)

// How long a shelf is kept unused, unless the disk runs short.
const (
	shelfLife = 30 * 24 * time.Hour
	// A seed that a later one has replaced serves only the workspaces that took it.
	replacedSeedLife = 24 * time.Hour
)

// shelf is a shared directory that is kept or removed whole: one tool's store
// of packages, or one seed. Its mtime keeps its last use, to the hour.
type shelf struct {
	users       int
	used, noted time.Time
}

func (c *Cache) loadShelf(dir string) {
	if info, err := os.Lstat(dir); err == nil && info.IsDir() {
		c.shelves[dir] = &shelf{used: info.ModTime(), noted: info.ModTime()}
	}
}

// hold keeps the shelf at dir until release. It reports false if there is no
// such shelf, unless create is set.
func (c *Cache) hold(dir string, create bool) (release func(), ok bool) {
	now := fault.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.shelves[dir]
	switch {
	case s == nil && !create:
		return nil, false
	case s == nil:
		s = &shelf{noted: now}
		c.shelves[dir] = s
	case now.Sub(s.noted) > time.Hour:
		s.noted = now
		_ = os.Chtimes(dir, now, now) // The shelf would only expire sooner.
	}
	s.users++
	s.used = now
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		s.users--
		s.used = fault.Now()
	}, true
}

// Idle lists what could be removed to free disk, least recently used first.
func (c *Cache) Idle() []workspace.Spare {
	c.mu.Lock()
	defer c.mu.Unlock()
	var idle []workspace.Spare
	for dir, s := range c.shelves {
		if s.users == 0 {
			idle = append(idle, workspace.Spare{Path: dir, LastUsed: s.used, Remove: func() bool { return c.evict(dir) }})
		}
	}
	slices.SortFunc(idle, func(a, b workspace.Spare) int { return a.LastUsed.Compare(b.LastUsed) })
	return idle
}

func (c *Cache) expired(idle workspace.Spare) bool {
	life := shelfLife
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.repositories {
		if filepath.Dir(idle.Path) == r.dir && idle.Path != r.seed() {
			life = replacedSeedLife
		}
	}
	return fault.Now().Sub(idle.LastUsed) > life
}

func (c *Cache) evict(dir string) bool {
	c.sandboxes.Forget(dir)
	trash, remove := c.scratch()
	defer remove()
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.shelves[dir]; s == nil || s.users > 0 {
		return false
	}
	// It goes at one stroke, so that a crash leaves no half of it in use.
	_ = os.MkdirAll(filepath.Dir(trash), 0o700) // The rename reports it.
	if err := os.Rename(dir, trash); err != nil && !os.IsNotExist(err) {
		c.log.Error("cannot remove a cache", "error", err)
		return false
	}
	delete(c.shelves, dir)
	return true
}

func (c *Cache) remove(dir string) {
	if err := workspace.RemoveAll(dir); err != nil {
		c.log.Error("cannot remove a directory", "error", err)
	}
}
