// Package gitdir gives each job a real .git. A Store keeps the objects of each
// repository, which its workspaces share and cannot write; a Mirror makes the
// small .git of one workspace, and undoes what a job does to it. Nothing here
// runs git.
package gitdir

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/fault"
)

// Store holds the git objects of every repository on a runner. It is a cache:
// what it loses, clients send again. Any goroutine may use it.
type Store struct {
	dir string
	log *slog.Logger

	mu sync.Mutex
	// repos has every repository on disk, by key. Each is read at its first use.
	repos  map[string]*repository
	closed bool
	// saves counts the repositories with a save due or under way.
	saves sync.WaitGroup
}

// tempName holds what is being written or removed.
const tempName = "tmp"

// Open opens the store in dir, which it makes if need be. Only one Store may use a directory.
func Open(dir string, log *slog.Logger) (*Store, error) {
	s := &Store{dir: dir, log: log, repos: map[string]*repository{}}
	if err := errors.Join(os.RemoveAll(s.temp()), os.MkdirAll(s.temp(), 0o700)); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		key, _, ok := strings.Cut(entry.Name(), "-")
		if info, err := entry.Info(); ok && err == nil {
			s.repos[key] = &repository{store: s, key: key, dir: filepath.Join(dir, entry.Name()), used: info.ModTime()}
		}
	}
	return s, nil
}

func (s *Store) temp() string { return filepath.Join(s.dir, tempName) }

// pin returns a client's repository, which stays until unpin.
func (s *Store) pin(client, path string) (*repository, error) {
	sum := sha256.Sum256([]byte(client + "\x00" + path))
	key := hex.EncodeToString(sum[:12])
	s.mu.Lock()
	r := s.repos[key]
	if r == nil {
		// A name that is never used again, so that no sandbox made for a removed directory is taken for this one.
		dir, err := os.MkdirTemp(s.dir, key+"-")
		if err != nil {
			s.mu.Unlock()
			return nil, err
		}
		r = &repository{store: s, key: key, dir: dir}
		s.repos[key] = r
	}
	r.pins++
	s.mu.Unlock()
	if err := r.load(); err != nil {
		s.unpin(r)
		return nil, fmt.Errorf("open the git objects in %s: %w", r.dir, err)
	}
	return r, nil
}

// useGrain is how stale a repository's time of last use may be on disk.
const useGrain = time.Hour

func (s *Store) unpin(r *repository) {
	now := fault.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	r.pins--
	if now.Sub(r.stamped).Abs() > useGrain {
		_ = os.Chtimes(r.dir, now, now) // at worst the objects are collected early
		r.stamped = now
	}
	if r.used = now; r.pins == 0 && r.untidy {
		s.scheduleSave(r)
	}
}

// saveDelay keeps the writing of new packs to disk out of the way of the job that brought them.
const saveDelay = 2 * time.Second

// saveSoon has r tidied and saved in the background. r must be pinned.
func (s *Store) saveSoon(r *repository) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scheduleSave(r)
}

// scheduleSave is called with mu held.
func (s *Store) scheduleSave(r *repository) {
	if r.timer != nil || s.closed {
		return
	}
	s.saves.Add(1)
	r.timer = time.AfterFunc(saveDelay, func() {
		defer s.saves.Done()
		s.mu.Lock()
		r.timer = nil
		tidy := !s.closed
		s.mu.Unlock()
		if err := r.save(tidy); err != nil {
			s.log.Warn("git objects are not safe on disk; after a restart they may travel again", "dir", r.dir, "error", err)
		}
	})
}

// Forget drops from memory the git state of a client's checkout, whose workspace is gone.
func (s *Store) Forget(client, path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.repos {
		r.forget(checkoutKey{client, path})
	}
}

// Sweep removes the objects of each repository that is not in use and was last
// used at least idle ago, and reports whether it removed any.
func (s *Store) Sweep(idle time.Duration) (removed bool) {
	var gone []*repository
	s.mu.Lock()
	for key, r := range s.repos {
		if r.pins == 0 && (idle == 0 || fault.Now().Sub(r.used) >= idle) {
			delete(s.repos, key)
			gone = append(gone, r)
		}
	}
	s.mu.Unlock()
	for _, r := range gone {
		if err := r.remove(); err != nil {
			s.log.Warn("cannot remove unused git objects", "dir", r.dir, "error", err)
		}
	}
	return len(gone) > 0
}

// Close saves what is new and waits for that.
func (s *Store) Close() {
	s.mu.Lock()
	s.closed = true
	for _, r := range s.repos {
		if r.timer != nil && r.timer.Stop() {
			r.timer.Reset(0)
		}
	}
	s.mu.Unlock()
	s.saves.Wait()
}
