package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"github.com/cortexkit/ck-motor/internal/client/fleet"
	"github.com/cortexkit/ck-motor/internal/client/link"
	"github.com/cortexkit/ck-motor/internal/client/snapshot"
	"github.com/cortexkit/ck-motor/internal/client/state"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/durable"
)

// Options is what a door tells its client.
type Options struct {
	// Root is the storage root. One client at a time may have it.
	Root   string
	Config func() *config.Client
	// Route says which runner serves a host and platform. Its error should be a refusal.
	Route func(host string, platform contract.Platform) (link.Target, error)
	SSH   link.SSH
	// Precheck, if set, may refuse a run before any snapshot or connection.
	Precheck func(context.Context) error
	Log      *slog.Logger
}

func (o Options) spools() string { return filepath.Join(o.Root, "spools") }

// Client is safe for concurrent use.
type Client struct {
	opts      Options
	id        string
	state     *state.Store
	snapshots *snapshot.Set
	filler    filler
	fleet     *fleet.Fleet

	// life ends at Close, which waits for background.
	life       context.Context
	stop       context.CancelFunc
	background sync.WaitGroup

	mu      sync.Mutex
	remotes map[link.Target]*remote
	// resending holds the jobs whose cancellation is being sent in the background.
	resending map[string]bool
}

// Open takes the storage root, and sends again any cancellation that an earlier process could not deliver.
// It fails with state.ErrLeaseBusy if another process has the root.
func Open(opts Options) (*Client, error) {
	store, err := state.Open(opts.Root)
	if err != nil {
		return nil, err
	}
	id, err := identity(filepath.Join(opts.Root, "client-id"))
	if err = errors.Join(err, clearSpools(opts.spools())); err != nil {
		return nil, errors.Join(err, store.Close())
	}
	c := &Client{
		opts: opts, id: id, state: store,
		snapshots: snapshot.NewSet(snapshot.Options{
			CacheDir: filepath.Join(opts.Root, "trackers"), SpoolDir: opts.spools(), Config: opts.Config, Log: opts.Log,
		}),
		fleet:     fleet.New(fleet.Options{File: filepath.Join(opts.Root, "pools.json"), Config: opts.Config, Log: opts.Log}),
		remotes:   map[link.Target]*remote{},
		resending: map[string]bool{},
	}
	c.life, c.stop = context.WithCancel(context.Background())
	for _, jobID := range store.PendingCancels() {
		c.resendCancel(Ticket{JobID: jobID})
	}
	return c, nil
}

// clearSpools makes the directory, or removes from it what a killed process left.
func clearSpools(dir string) error {
	left, _ := os.ReadDir(dir) // MkdirAll reports what matters.
	for _, entry := range left {
		_ = os.RemoveAll(filepath.Join(dir, entry.Name())) // What stays costs only space.
	}
	return os.MkdirAll(dir, 0o700)
}

// identity returns the name under which runners keep this client's workspaces.
func identity(path string) (string, error) {
	id, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		id = []byte(rand.Text())
		err = durable.WriteFile(path, id)
	}
	if err != nil {
		return "", fmt.Errorf("the client's identity: %w", err)
	}
	return string(id), nil
}

// Snapshots gives the client's view of checkouts, for callers that look without running.
func (c *Client) Snapshots() *snapshot.Set { return c.snapshots }

// CheckSecret reports, in constant time and without any runner, whether secret is the job's.
func (c *Client) CheckSecret(jobID, secret string) bool { return c.state.CheckSecret(jobID, secret) }

// Knows reports whether the client has a record of the job.
func (c *Client) Knows(jobID string) bool {
	_, ok := c.state.Job(jobID)
	return ok
}

// Close ends the links and gives up the root. Jobs go on. The caller's own calls must have returned.
func (c *Client) Close() error {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.background.Wait()
	c.fleet.Close()
	for _, r := range c.remotes {
		r.link.Close()
	}
	return errors.Join(c.snapshots.Close(), c.state.Close())
}
