// Package watch tells which entries of chosen directories have changed. One
// Watcher serves a whole process, because the kernel grants a user few of them.
//
// It does not use fsnotify, which hands events over a channel: a caller could
// then never know that it has seen every change made so far.
package watch

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/tree/disk"
)

// Op is a set of things that happened to a name.
type Op uint8

// The operations. An event with none of them is a change of attributes.
const (
	// Written means that the content may have changed, whatever the stamp says.
	Written Op = 1 << iota
	// Created means that a file was made or moved here.
	Created
	// Removed is set if the latest news of the name was that it went away.
	Removed
)

const (
	// maxPending bounds what is remembered for a subscriber that does not ask.
	maxPending = 1 << 16
	// retryAfter is how long a subscriber that did not fit goes without watches.
	retryAfter = 10 * time.Minute
)

var errNoRoom = errors.New("no more file watches are available")

// Watcher shares the kernel's watches between subscribers. When they run out,
// those who asked for events least recently lose theirs.
type Watcher struct {
	mu     sync.Mutex
	kernel *kernel
	limit  int
	// dirs has a list per kernel watch, since subscribers may overlap.
	dirs        map[int32][]*Dir
	subscribers []*Subscriber
	reader      sync.WaitGroup
}

// New starts a watcher that holds at most limit watches; 0 means three quarters
// of the user's allowance, which leaves room for editors. It fails with
// errors.ErrUnsupported where the system has none.
func New(limit int) (*Watcher, error) {
	k, err := openKernel()
	if err != nil {
		return nil, err
	}
	if limit == 0 {
		limit = k.allowance() / 4 * 3
	}
	w := &Watcher{kernel: k, limit: limit, dirs: map[int32][]*Dir{}}
	// The kernel's queue is short, so it is emptied as events come.
	w.reader.Go(func() {
		for k.wait() {
			w.mu.Lock()
			w.read()
			w.mu.Unlock()
		}
	})
	return w, nil
}

// Close stops the watcher. Close its subscribers first.
func (w *Watcher) Close() {
	w.kernel.interrupt()
	w.reader.Wait()
	w.kernel.close()
}

// read empties the kernel's queue. The kernel queues an event before the call
// that caused it returns, so afterwards every completed change is on record.
func (w *Watcher) read() {
	complete := w.kernel.read(func(id int32, name []byte, op Op) {
		for _, d := range w.dirs[id] {
			d.record(name, op)
		}
	})
	if !complete {
		for _, s := range w.subscribers {
			s.loseTrack()
		}
	}
}

// Subscriber is one user's set of watched directories.
type Subscriber struct {
	watcher *Watcher
	dirs    map[*Dir]struct{}
	pending map[*Dir]map[string]Op
	count   int // of names in pending
	lost    bool
	// evicted stops Add until the next Drain, and unfit for retryAfter.
	evicted        bool
	unfit, drained time.Time
	wake           func()
}

// Subscribe adds a subscriber. wake is called, under the watcher's lock, when
// Drain comes to have something to tell.
func (w *Watcher) Subscribe(wake func()) *Subscriber {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := &Subscriber{watcher: w, dirs: map[*Dir]struct{}{}, wake: wake}
	w.subscribers = append(w.subscribers, s)
	return s
}

// Close removes the subscriber and its watches.
func (s *Subscriber) Close() {
	w := s.watcher
	w.mu.Lock()
	defer w.mu.Unlock()
	s.evict()
	w.subscribers = slices.DeleteFunc(w.subscribers, func(other *Subscriber) bool { return other == s })
}

// Dir is one watched directory.
type Dir struct {
	subscriber *Subscriber
	id         int32
	report     func(name string, op Op)
}

// Add watches dir, and returns nil if it cannot. Drain passes the directory's
// events to report, with the name "" for the directory itself.
func (s *Subscriber) Add(dir disk.Dir, report func(name string, op Op)) *Dir {
	w := s.watcher
	w.mu.Lock()
	defer w.mu.Unlock()
	for !s.evicted && time.Since(s.unfit) > retryAfter {
		id, err := int32(0), errNoRoom
		if len(w.dirs) < w.limit {
			id, err = w.kernel.add(dir)
		}
		if err == nil {
			d := &Dir{subscriber: s, id: id, report: report}
			w.dirs[id] = append(w.dirs[id], d)
			s.dirs[d] = struct{}{}
			return d
		}
		if !errors.Is(err, errNoRoom) {
			break
		}
		victim := w.leastRecent(s)
		victim.evict()
		if victim == s {
			s.unfit = time.Now()
		}
	}
	return nil
}

// leastRecent picks who gives up watches for asker: asker itself only when
// nobody else has any.
func (w *Watcher) leastRecent(asker *Subscriber) *Subscriber {
	victim := asker
	for _, s := range w.subscribers {
		if s != asker && len(s.dirs) > 0 && (victim == asker || s.drained.Before(victim.drained)) {
			victim = s
		}
	}
	return victim
}

func (s *Subscriber) evict() {
	s.evicted = true
	s.loseTrack()
	for d := range s.dirs {
		d.remove()
	}
}

func (s *Subscriber) loseTrack() {
	s.lost, s.pending, s.count = true, nil, 0
	s.wake()
}

// Remove ends the watch. It does nothing if d is nil or has ended.
func (d *Dir) Remove() {
	if d == nil {
		return
	}
	w := d.subscriber.watcher
	w.mu.Lock()
	defer w.mu.Unlock()
	d.remove()
}

func (d *Dir) remove() {
	s, w := d.subscriber, d.subscriber.watcher
	if _, live := s.dirs[d]; !live {
		return
	}
	delete(s.dirs, d)
	delete(s.pending, d)
	w.dirs[d.id] = slices.DeleteFunc(w.dirs[d.id], func(other *Dir) bool { return other == d })
	if len(w.dirs[d.id]) > 0 {
		return
	}
	delete(w.dirs, d.id)
	w.kernel.remove(d.id)
	if len(w.dirs)%1024 == 0 {
		w.read() // each removal queues an event, and many would overflow the queue
	}
}

func (d *Dir) record(name []byte, op Op) {
	s := d.subscriber
	if s.lost {
		return
	}
	if s.pending == nil {
		s.pending = map[*Dir]map[string]Op{}
		s.wake()
	}
	names := s.pending[d]
	if names == nil {
		names = map[string]Op{}
		s.pending[d] = names
	}
	before, seen := names[string(name)]
	if op&Created != 0 {
		before &^= Removed
	}
	names[string(name)] = before | op
	if !seen {
		if s.count++; s.count > maxPending {
			s.loseTrack()
		}
	}
}

// Drain reports every change completed since the last call, on the caller's
// goroutine. If it returns false events were lost: every directory must be
// added anew and read again.
func (s *Subscriber) Drain() bool {
	w := s.watcher
	w.mu.Lock()
	w.read()
	pending, lost := s.pending, s.lost
	s.pending, s.count, s.lost, s.evicted, s.drained = nil, 0, false, false, time.Now()
	w.mu.Unlock()
	for d, names := range pending {
		for name, op := range names {
			d.report(name, op)
		}
	}
	return !lost
}
