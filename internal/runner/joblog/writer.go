package joblog

import (
	"errors"
	"math"
	"os"
	"slices"
	"sync"

	"github.com/cortexkit/ck-motor/internal/durable"
	"github.com/cortexkit/ck-motor/internal/fault"
)

// Free is the hold of a log that nobody follows.
const Free = math.MaxUint64

// Writer numbers and stores a job's output. Its methods may be called concurrently.
type Writer struct {
	dir     string
	status  *os.File
	changed chan struct{}

	mu       sync.Mutex
	room     sync.Cond
	limits   limits
	widened  bool
	hold     uint64
	next     position
	segments []position
	file     *os.File // the last segment, unless that is finished
	unsaved  []unsaved
	failure  error
}

// Create starts the log in dir, held at its beginning. It fails if dir has had a log before.
func Create(dir string) (*Writer, error) {
	status, err := reserveStatus(dir)
	if err != nil {
		return nil, err
	}
	w := &Writer{dir: dir, status: status, changed: make(chan struct{}, 1), limits: defaultLimits(), next: position{Seq: 1}}
	w.room.L = &w.mu
	return w, nil
}

// Hold keeps the writer within a window of offset, which comes from a Live log, or lets it run Free.
func (w *Writer) Hold(offset uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hold = offset
	w.room.Broadcast()
}

// Widen doubles the window, so that a job's last words need not wait for a slow reader.
func (w *Writer) Widen() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.widened = true
	w.room.Broadcast()
}

// held is true while the job must wait for a reader.
func (w *Writer) held() bool {
	window := w.limits.window
	if w.widened {
		window *= 2
	}
	return w.next.Offset > w.hold && w.next.Offset-w.hold >= window
}

// append stores a stamped record, after waiting for room unless the job is over.
func (w *Writer) append(r record, over func() bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.held() && !over() {
		w.room.Wait()
	}
	if err := w.save(r); err != nil {
		w.failure = err
		w.unsaved = append(w.unsaved, unsaved{w.next, slices.Clone(r)})
	}
	w.next = w.next.after(len(r))
	w.unsaved = trimUnsaved(w.unsaved, w.next.Offset, w.limits.unsavedLimit())
	for len(w.segments) > 1 && w.next.Offset-w.segments[1].Offset >= w.limits.kept {
		// Where a reader's open file prevents this, the segment goes with the job's directory.
		_ = os.Remove(w.segments[0].path(w.dir))
		w.segments = w.segments[1:]
	}
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

// save adds r to the last segment. A segment is only ever appended to, and a failed write finishes it.
func (w *Writer) save(r record) error {
	if w.file == nil {
		file, err := os.OpenFile(w.next.path(w.dir), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		w.file, w.segments = file, append(w.segments, w.next)
	}
	start := w.segments[len(w.segments)-1]
	err := fault.At("job-output")
	if err == nil {
		_, err = w.file.Write(r)
	}
	if err != nil || w.next.after(len(r)).Offset-start.Offset >= w.limits.segment {
		err = errors.Join(err, w.file.Close())
		w.file = nil
	}
	if err != nil && start == w.next {
		_ = os.Remove(start.path(w.dir))
		w.segments = w.segments[:len(w.segments)-1]
	}
	return err
}

// Changed has a value whenever there may be Progress that its one receiver has not seen.
func (w *Writer) Changed() <-chan struct{} { return w.changed }

// Since returns the progress after an earlier one, or after the zero Progress, and whether there is any.
func (w *Writer) Since(earlier Progress) (Progress, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return Progress{w.next, slices.Clone(unsavedFrom(w.unsaved, earlier.Next.Seq))}, w.next.Offset != earlier.Next.Offset
}

// Failure is the last reason why output did not reach the disk, or nil if all of it did.
func (w *Writer) Failure() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.failure
}

// Seal records the job's status and the end of its output. It then outlives the process; after Sync, a power cut too.
// It may be tried again.
func (w *Writer) Seal(status []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return writeStatus(w.status, w.next.Seq, status)
}

// Sync makes a sealed log durable.
func (w *Writer) Sync() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	err := w.status.Sync()
	for _, segment := range w.segments {
		file, openErr := os.OpenFile(segment.path(w.dir), os.O_WRONLY, 0)
		if err = errors.Join(err, openErr); openErr == nil {
			err = errors.Join(err, file.Sync(), file.Close())
		}
	}
	return errors.Join(err, durable.SyncDir(w.dir))
}

// Close releases the files.
func (w *Writer) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.file != nil {
		return errors.Join(w.file.Close(), w.status.Close())
	}
	return w.status.Close()
}
