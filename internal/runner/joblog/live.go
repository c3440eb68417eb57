package joblog

import (
	"errors"
	"math"
	"os"
	"sync"
)

// unknownEnd stands for the end of a log whose writer died.
const unknownEnd = math.MaxUint64

// Live is the runner's view of a log that another process writes. Its methods may be called concurrently.
type Live struct {
	dir    string
	limits limits
	hold   func(offset uint64)

	mu      sync.Mutex
	next    position
	unsaved []unsaved
	ended   bool
	changed chan struct{} // made by the first to wait, closed at a change
	readers map[*Reader]uint64
	held    uint64
}

// NewLive follows the log in dir. It calls hold, one call at a time, with values for the Writer's Hold.
func NewLive(dir string, hold func(offset uint64)) *Live {
	return &Live{dir: dir, limits: defaultLimits(), hold: hold, next: position{Seq: 1}, readers: map[*Reader]uint64{}}
}

// Open reads the log of a job that has ended, from chunk fromSeq on.
func Open(dir string, fromSeq uint64) *Reader {
	l := NewLive(dir, nil)
	l.Abandon()
	return l.Follow(fromSeq)
}

// Discard deletes the output of a job that has ended. Its status stays, so a replay says that it is cut.
func Discard(dir string) error {
	segments, err := listSegments(dir)
	for _, segment := range segments {
		err = errors.Join(err, os.Remove(segment.path(dir)))
	}
	return err
}

// Follow reads from chunk fromSeq on. Until the Reader is closed, the job cannot run far ahead of it.
func (l *Live) Follow(fromSeq uint64) *Reader {
	r := &Reader{log: l, want: max(fromSeq, 1)}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.readers[r] = 0
	l.pace()
	return r
}

// Advance takes in the writer's progress.
func (l *Live) Advance(p Progress) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.next = p.Next
	l.unsaved = trimUnsaved(append(l.unsaved, p.Unsaved...), p.Next.Offset, l.limits.unsavedLimit())
	l.wake()
	l.pace()
}

// End says that the last Progress was the writer's last.
func (l *Live) End() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ended = true
	l.wake()
}

// Abandon says that the writer is gone without a last word, so that only the disk knows where the log ends.
func (l *Live) Abandon() {
	next, _, err := readStatus(l.dir)
	if err != nil {
		next = unknownEnd
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.next.Seq, l.ended = next, true
	l.wake()
}

func (l *Live) wake() {
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// pace moves the writer's hold to the slowest reader, once that is far enough from it to matter.
func (l *Live) pace() {
	if l.ended {
		return
	}
	slowest := l.next.Offset
	for r, offset := range l.readers {
		if r.want < l.next.Seq {
			slowest = min(slowest, offset)
		}
	}
	if max(slowest, l.held)-min(slowest, l.held) >= l.limits.window/4 {
		l.held = slowest
		l.hold(slowest)
	}
}

var errClosed = errors.New("the job's output was closed")
