package cache

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/durable"
	"github.com/cortexkit/ck-motor/internal/fault"
)

const (
	// refillAfter is when a seed is made again at the same commit, which catches
	// a new toolchain, and retryAfter when a fill that gave none is.
	refillAfter = 24 * time.Hour
	retryAfter  = time.Hour
)

// The results of a fill, as exec.status names them.
const (
	building = "building"
	built    = "ok"
	failed   = "failed"
)

// Repository names the worktrees that share a seed: those of one main checkout
// on one client.
type Repository struct {
	Client string `json:"client"`
	Root   string `json:"root"`
}

// repository is the state of one repository's seeds. Cache.mu guards it.
type repository struct {
	Repository
	// Seed names the directory of the current seed, made at Commit.
	Seed      string    `json:"seed"`
	Commit    string    `json:"commit"`
	Published time.Time `json:"published"`
	// Cold is when a fill last began from nothing.
	Cold time.Time `json:"cold"`
	// DraftConfig is a digest of the cargoConfig under which the last draft was begun.
	DraftConfig string `json:"draft_config"`
	// Tried is the commit of the last fill to end. Result is empty if that had nothing to do.
	Tried   string    `json:"tried"`
	TriedAt time.Time `json:"tried_at"`
	Result  string    `json:"result"`

	dir     string
	filling bool
}

func (r *repository) seed() string { return filepath.Join(r.dir, cmp.Or(r.Seed, "none")) }

func (r *repository) file() string { return filepath.Join(r.dir, "repository.json") }

func (c *Cache) loadRepositories() {
	seeds := filepath.Join(c.root, "seeds")
	entries, _ := os.ReadDir(seeds) // There are none at first.
	for _, entry := range entries {
		r := &repository{dir: filepath.Join(seeds, entry.Name())}
		data, err := os.ReadFile(r.file())
		parts, _ := os.ReadDir(r.dir)
		if err != nil || json.Unmarshal(data, r) != nil || len(parts) == 1 && fault.Now().Sub(r.TriedAt) > shelfLife {
			c.remove(r.dir)
			continue
		}
		c.repositories[r.Repository] = r
		for _, part := range parts {
			c.loadShelf(filepath.Join(r.dir, part.Name()))
		}
	}
}

// update changes a repository's state, on disk and then in memory. Only the
// holder of its fill may call it.
func (c *Cache) update(r *repository, change func(*repository)) error {
	c.mu.Lock()
	next := *r
	c.mu.Unlock()
	change(&next)
	data, err := json.Marshal(next)
	if err == nil {
		err = os.MkdirAll(r.dir, 0o700)
	}
	if err == nil {
		err = durable.WriteFile(r.file(), data)
	}
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		change(r)
	}
	return err
}

func (c *Cache) currentSeed(of Repository) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r := c.repositories[of]; r != nil {
		return r.seed()
	}
	return ""
}

// Wants reports whether a fill at commit is worth sending.
func (c *Cache) Wants(of Repository, commit string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.wants(c.repositories[of], commit)
}

func (c *Cache) wants(r *repository, commit string) bool {
	if r == nil {
		return true
	}
	rest := retryAfter
	if r.Result == "" || r.Result == built && c.shelves[r.seed()] != nil {
		rest = refillAfter
	}
	return !r.filling && (r.Tried != commit || fault.Now().Sub(r.TriedAt).Abs() > rest)
}

// Report returns the state of the seeds of one client's repositories.
func (c *Cache) Report(client string) []contract.Repository {
	c.mu.Lock()
	defer c.mu.Unlock()
	var reports []contract.Repository
	for _, r := range c.repositories {
		report := contract.Repository{RepositoryRoot: r.Root}
		if c.shelves[r.seed()] != nil {
			report.PublishedCommit, report.WarmTargetAgeS = new(r.Commit), new(uint64(max(0, fault.Now().Sub(r.Published).Seconds())))
		}
		if r.filling {
			report.LastRebuildResult = new(building)
		} else if r.Result != "" {
			report.LastRebuildResult = new(r.Result)
		}
		if r.Client == client {
			reports = append(reports, report)
		}
	}
	slices.SortFunc(reports, func(a, b contract.Repository) int { return cmp.Compare(a.RepositoryRoot, b.RepositoryRoot) })
	return reports
}
