// Package state keeps the client's state.json: its jobs, the commits that the
// runner has accepted and the verified tips of repositories.
package state

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/gofrs/flock"
)

var (
	// ErrLeaseBusy means that another process has the store open.
	ErrLeaseBusy = errors.New("another process holds the lease")
	// ErrClosed is returned by a change to a closed store.
	ErrClosed = errors.New("the store is closed")
)

// Store is an open state.json. It is safe for concurrent use, and no reader
// ever waits for the disk.
type Store struct {
	lease *flock.Flock

	// writing is held for each write of the file, and guards draft and closed.
	// It is taken before mu.
	writing sync.Mutex
	draft   draft
	closed  bool

	mu        sync.Mutex
	jobs      table
	snapshots map[string]Snapshot
	tips      map[string]Tip
	waiting   *batch // changes for the next write
	inFlight  *batch // changes being written now
	unwritten bool   // memory has changes that wait for a write to ride on
	due       bool   // some of those must not wait for long
	failing   bool   // the last write failed

	drafter drafter
}

// Open takes the lease on root, which it creates if need be, and loads the
// store. A file that cannot be read is an error and is left as it is.
func Open(root string) (*Store, error) {
	if err := os.MkdirAll(root, 0o700); err != nil {
		return nil, err
	}
	lease := flock.New(filepath.Join(root, "lease"))
	switch held, err := lease.TryLock(); {
	case err != nil:
		return nil, fmt.Errorf("lock %s: %w", lease.Path(), err)
	case !held:
		return nil, fmt.Errorf("%s: %w", lease.Path(), ErrLeaseBusy)
	}
	s := &Store{lease: lease, draft: draft{root: root}}
	if err := s.load(s.draft.target()); err != nil {
		return nil, errors.Join(err, lease.Unlock())
	}
	s.drafter.start(s.prepareDraft)
	return s, nil
}

// Close writes the changes that were waiting for a write, and gives up the lease.
func (s *Store) Close() error {
	s.drafter.stop()
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.closed {
		return nil
	}
	s.mu.Lock()
	unwritten := s.unwritten
	s.mu.Unlock()
	var err error
	if unwritten {
		err = s.write(&batch{})
	}
	s.closed = true
	s.draft.discard()
	return errors.Join(err, s.lease.Unlock())
}

// Job returns the record of a job, if there is one.
func (s *Store) Job(id string) (Job, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.jobs.get(id)
}

// Update changes a job's record, making it if need be, and returns once that is
// durable. Concurrent updates share a write. After an error memory is as it
// was. change runs under the store's lock.
func (s *Store) Update(id string, change func(*Job)) error {
	return s.commit(func(b *batch) { b.changes = append(b.changes, jobChange{id, change}) })
}

// Failing reports whether the last write failed.
func (s *Store) Failing() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failing
}

// Touch changes a job's record in memory, making it if need be, and leaves the
// change to ride on the next write. It suits what may be lost in a crash.
// change runs under the store's lock, and may be applied to two copies.
func (s *Store) Touch(id string, change func(*Job)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	job, _ := s.jobs.get(id)
	change(&job)
	s.jobs.put(id, job, nil)
	s.unwritten = true
	if s.inFlight != nil && s.inFlight.staged[id] != nil {
		staged := s.inFlight.staged[id]
		change(&staged.job)
		staged.encoded = nil
	}
}

// Hold keeps a job, which need not exist yet, from being pruned until release
// is called. A stream holds its job for as long as it is open.
func (s *Store) Hold(id string) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.jobs.hold(id, +1)
	return sync.OnceFunc(func() {
		s.mu.Lock()
		s.jobs.hold(id, -1)
		s.mu.Unlock()
		s.drafter.hurry()
	})
}

// PendingCancels returns, oldest first, the jobs whose cancellation the runner
// has not acknowledged.
func (s *Store) PendingCancels() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var ids []string
	for id, e := range s.jobs.byID {
		if e.job.PendingCancel {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}
