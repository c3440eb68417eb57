package state

import (
	"bufio"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/durable"
	"github.com/cortexkit/ck-motor/internal/fault"
)

// draft is state.tmp. Every write replaces the whole of state.json, so for a
// large store the jobs that are unlikely to change are written and synced
// between runs. A run then appends the rest, syncs and renames.
type draft struct {
	root string
	file *os.File // nil when nothing is drafted
	ends []int64  // the offset after each drafted job
	// replaced keeps the current state.json open, so that the kernel frees its
	// blocks when we close it between runs and not inside a run's rename.
	replaced *os.File
	buffer   *bufio.Writer
}

func (d *draft) target() string { return filepath.Join(d.root, "state.json") }
func (d *draft) path() string   { return filepath.Join(d.root, "state.tmp") }

// begin starts a new state.tmp with jobs, buffered.
func (d *draft) begin(jobs [][]byte) error {
	d.discard()
	file, err := os.OpenFile(d.path(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if d.buffer == nil {
		d.buffer = bufio.NewWriterSize(nil, 128<<10)
	}
	d.file = file
	d.buffer.Reset(file)
	_, _ = d.buffer.WriteString(opening) // Flush reports it.
	end := int64(len(opening))
	for i, job := range jobs {
		end += d.add(job, i == 0)
		d.ends = append(d.ends, end)
	}
	return nil
}

// add buffers one job and returns the number of bytes that took.
func (d *draft) add(job []byte, first bool) int64 {
	if first {
		job = job[len(separator):]
	}
	_, _ = d.buffer.Write(job) // Flush reports it.
	return int64(len(job))
}

// prepare drafts jobs durably. A failure only leaves more for finish to do.
func (d *draft) prepare(jobs [][]byte) {
	if d.begin(jobs) != nil || d.buffer.Flush() != nil || d.file.Sync() != nil {
		d.discard()
	}
}

// finish makes state.json hold drafted, which is a leading part of what was
// last given to prepare, then rest and the trailer.
func (d *draft) finish(drafted, rest [][]byte, trailer []byte) error {
	if len(drafted) == 0 || !d.resume(len(drafted)) {
		if err := d.begin(drafted); err != nil {
			return err
		}
	}
	for i, job := range rest {
		d.add(job, i == 0 && len(drafted) == 0)
	}
	_, _ = d.buffer.Write(trailer) // Flush reports it.
	if err := errors.Join(fault.At("state.json:write"), d.buffer.Flush()); err != nil {
		d.discard()
		return err
	}
	file := d.file
	d.file, d.ends, d.replaced = nil, d.ends[:0], keepOpen(d.target())
	return durable.Commit(file, d.target())
}

// resume readies the prepared file for appending after its first n jobs, and
// reports whether it could.
func (d *draft) resume(n int) bool {
	if d.file == nil {
		return false
	}
	// The rename goes by name, so the name must still lead to our file.
	ours, err := d.file.Stat()
	named, nameErr := os.Lstat(d.path())
	if err != nil || nameErr != nil || !os.SameFile(ours, named) || ours.Size() != d.ends[len(d.ends)-1] {
		return false
	}
	if n == len(d.ends) {
		return true
	}
	end := d.ends[n-1]
	_, err = d.file.Seek(end, io.SeekStart)
	return err == nil && d.file.Truncate(end) == nil
}

func (d *draft) discard() {
	if d.file != nil {
		_ = d.file.Close()
		_ = os.Remove(d.path())
	}
	if d.replaced != nil {
		_ = d.replaced.Close()
	}
	d.file, d.replaced, d.ends = nil, nil, d.ends[:0]
}

// prepareDraft writes what is due, and drafts the next write unless that is done
// or would not pay.
func (s *Store) prepareDraft() {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	due := s.due
	s.mu.Unlock()
	if due {
		_ = s.write(&batch{}) // After a failure the changes ride on the next write.
	}
	if s.draft.file != nil {
		return
	}
	s.mu.Lock()
	jobs := s.jobs.redraft()
	s.mu.Unlock()
	if len(jobs) > 0 {
		s.draft.prepare(jobs)
	} else {
		s.draft.discard()
	}
}

// drafter runs the preparation of drafts in the background: as soon as the run
// that used the last one is over, or a moment later if that run goes on.
type drafter struct {
	mu      sync.Mutex
	timer   *time.Timer
	running sync.WaitGroup
	stopped bool
}

const draftDelay = 50 * time.Millisecond

func (d *drafter) start(prepare func()) {
	d.timer = time.AfterFunc(0, func() {
		d.mu.Lock()
		if d.stopped {
			d.mu.Unlock()
			return
		}
		d.running.Add(1)
		d.mu.Unlock()
		defer d.running.Done()
		prepare()
	})
}

func (d *drafter) soon()  { d.timer.Reset(draftDelay) }
func (d *drafter) hurry() { d.timer.Reset(0) }

// stop waits for a preparation in progress and prevents any other.
func (d *drafter) stop() {
	d.mu.Lock()
	d.stopped = true
	d.mu.Unlock()
	d.timer.Stop()
	d.running.Wait()
}
