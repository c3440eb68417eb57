// Package cache gives a job what its checkout lacks: the packages that its lock
// files pin, the project's setup, and the build output of its repository's
// verified tip. What is shared is never writable by a job, which gets a private
// layer over it. Every command here runs in a sandbox.
package cache

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
	"github.com/cortexkit/ck-motor/internal/runner/supervisor"
	"github.com/cortexkit/ck-motor/internal/tree"
)

// Options configure a Cache.
type Options struct {
	// Root is a directory of the cache's own.
	Root      string
	Sandboxes *supervisor.Pool
	Log       *slog.Logger
}

// Cache is safe for concurrent use.
type Cache struct {
	root       string
	sandboxes  *supervisor.Pool
	log        *slog.Logger
	ecosystems []*ecosystem
	// fetching has a lock for each tool's store, held while that is written.
	fetching map[string]chan struct{}
	// canLayer reports whether this disk can hold a private layer.
	canLayer func() bool

	// mu is never held while a command runs or a tree is removed.
	mu           sync.Mutex
	shelves      map[string]*shelf // by directory
	repositories map[Repository]*repository
	surveys      map[string]surveyed // by a workspace's home, followed for a sibling by its path
	failures     map[string]failure
	leftovers    []func() // each removes the directory of a step that has ended
}

type surveyed struct {
	*survey
	of *tree.Dir
	at time.Time
}

// Open loads the cache, and stops any step that an earlier runner left running.
func Open(options Options) *Cache {
	c := &Cache{
		root: options.Root, sandboxes: options.Sandboxes, log: options.Log, ecosystems: ecosystems(),
		fetching: map[string]chan struct{}{}, shelves: map[string]*shelf{}, repositories: map[Repository]*repository{},
		surveys: map[string]surveyed{}, failures: map[string]failure{},
	}
	c.canLayer = sync.OnceValue(c.probeLayers)
	c.stopOrphans()
	for _, e := range c.ecosystems {
		c.fetching[e.tool] = make(chan struct{}, 1)
		c.loadShelf(c.storeDir(e))
	}
	c.loadRepositories()
	return c
}

// probeLayers tries one. An overlay cannot lie on NFS or, as in most
// containers, on another overlay; there a workspace gets copies instead.
func (c *Cache) probeLayers() bool {
	dir, remove := c.scratch()
	defer remove()
	lower, home := filepath.Join(dir, "lower"), filepath.Join(dir, "home")
	err := errors.Join(os.MkdirAll(lower, 0o700), os.Mkdir(home, 0o700))
	if err == nil {
		err = c.run(context.Background(), sandbox.Spec{
			Home: home, Mounts: []sandbox.Mount{{Source: lower, Target: sandbox.HomePath + "/probe", Private: true}},
		}, supervisor.Command{Dir: sandbox.HomePath, Script: ": >probe/file"})
	}
	if err != nil {
		c.log.Warn("workspaces will get copies of shared caches, since layers do not work here", "error", err)
	}
	return err == nil
}

// survey returns the survey of a workspace's tree, taking one only if a file
// that bears on it has changed since the last job there.
func (c *Cache) survey(name string, root Root) *survey {
	c.mu.Lock()
	last := c.surveys[name]
	c.mu.Unlock()
	if last.survey == nil || !stillHolds(last.of, root.Tree) {
		last.survey = takeSurvey(root, c.ecosystems)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.surveys[name] = surveyed{last.survey, root.Tree, time.Now()}
	return last.survey
}

// Sweep forgets and removes what has long been unused.
func (c *Cache) Sweep() {
	c.mu.Lock()
	maps.DeleteFunc(c.surveys, func(_ string, s surveyed) bool { return time.Since(s.at) > 10*time.Minute })
	maps.DeleteFunc(c.failures, func(_ string, f failure) bool { return time.Since(f.until) > time.Hour })
	leftovers := c.leftovers
	c.leftovers = nil
	c.mu.Unlock()
	for _, remove := range leftovers {
		remove()
	}
	for _, idle := range c.Idle() {
		if c.expired(idle) {
			idle.Remove()
		}
	}
}
