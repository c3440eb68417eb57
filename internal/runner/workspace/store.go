// Package workspace keeps a runner's copies of its callers' checkouts. It receives a snapshot, makes a directory equal
// to it before each job, tells what the job changed, and gives disk space back.
//
// Everything here can be made again from the caller's checkout, so nothing waits for the disk, and whatever a crash
// leaves is mended by the next run.
package workspace

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/runner/gitdir"
	"github.com/cortexkit/ck-motor/internal/runner/guest"
	"github.com/cortexkit/ck-motor/internal/tree"
)

// The directories of a store, under Options.Root.
const (
	workspacesDir = "workspaces"
	contentDir    = "content"
	historyDir    = "history"
	trashDir      = "trash"
)

// Options configure a Store.
type Options struct {
	// Root is the runner's state directory.
	Root   string
	Config func() *config.Runner
	Log    *slog.Logger
	// Forget, if set, is told of each directory that is about to be deleted.
	Forget func(dir string)
	// Count, if set, is told of evictions.
	Count func(contract.Counts)
	// Spares, if set, lists the caches that may go, least recently used first.
	Spares func() []Spare
}

// Key names a workspace: a client machine, and a checkout's path on it.
type Key struct{ Client, Path string }

// Store is a runner's workspaces and the content that they are made from. It is safe for concurrent use.
type Store struct {
	opts     Options
	trackers *tree.Pool
	places   *guest.Places
	history  *gitdir.Store
	// adopted counts the jobs that an earlier runner started, whose history nothing pins.
	adopted atomic.Int32
	// exhausted says that the last attempt to make room ended in a refusal.
	exhausted atomic.Bool
	// boot tells this boot of the machine from others.
	boot string
	// space measures the disk. Tests replace it.
	space func(path string) (free, size uint64, err error)

	stockroom stockroom

	// cleaning lets one caller at a time delete and collect. It is taken before a slot's lock, and that before mu.
	cleaning sync.Mutex

	mu           sync.Mutex
	slots        map[Key]*slot
	repositories map[string]*repository
	lastEviction *contract.Eviction
}

// Open finds the workspaces under the root. Only one Store may use a root.
func Open(opts Options) (*Store, error) {
	if opts.Forget == nil {
		opts.Forget = func(string) {}
	}
	if opts.Count == nil {
		opts.Count = func(contract.Counts) {}
	}
	s := &Store{opts: opts, boot: bootID(), space: diskSpace, slots: map[Key]*slot{}, repositories: map[string]*repository{}}
	s.places = guest.Open(s.path(placesFile))
	for _, dir := range []string{workspacesDir, contentDir, trashDir} {
		if err := os.MkdirAll(s.path(dir), 0o700); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(s.discard(s.path(stockDir)), s.findSlots(), s.findRepositories()); err != nil {
		return nil, fmt.Errorf("reading the runner's workspaces: %w", err)
	}
	var err error
	if s.history, err = gitdir.Open(s.path(historyDir), opts.Log); err != nil {
		return nil, err
	}
	s.stockroom.stocks, s.stockroom.wanted = map[*repository]*stock{}, map[*repository]tree.ID{}
	s.trackers = tree.NewPool(opts.Log)
	return s, nil
}

// Close saves what makes the next start quick. Jobs that are running keep their directories.
func (s *Store) Close() error {
	s.cleaning.Lock()
	defer s.cleaning.Unlock()
	s.closeStockroom()
	s.trackers.Close()
	s.history.Close()
	return nil
}

func (s *Store) path(parts ...string) string {
	return filepath.Join(s.opts.Root, filepath.Join(parts...))
}

// dirName makes a short file name out of any strings.
func dirName(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:10])
}

func refuse(reason contract.Reason, format string, args ...any) error {
	return &contract.Refusal{Reason: reason, Detail: fmt.Sprintf(format, args...)}
}

func uniqueName() string { return rand.Text() }
