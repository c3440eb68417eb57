package tree

import (
	"errors"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"
	"weak"

	"github.com/cortexkit/ck-motor/internal/tree/watch"
)

// Pool is what the trackers of one process share: the file watcher, and
// subtrees that are equal, as most of two worktrees' are.
type Pool struct {
	log     *slog.Logger
	buffers sync.Pool
	// maxWatches is watch.New's limit.
	maxWatches int
	// A tracker sweeps once it has been unused for restAfter, but not within
	// sweepEvery of its last scan. It unloads when unused for unloadAfter.
	restAfter, sweepEvery, unloadAfter time.Duration

	mu       sync.Mutex
	watcher  *watch.Watcher
	trackers map[*Tracker]struct{}

	dirsMu sync.Mutex
	dirs   map[ID]weak.Pointer[Dir]
}

// NewPool makes a pool, which holds nothing until a tracker is used.
func NewPool(log *slog.Logger) *Pool {
	return &Pool{
		log:       log,
		buffers:   sync.Pool{New: func() any { return new(readBuffer) }},
		restAfter: 2 * time.Second, sweepEvery: 30 * time.Second, unloadAfter: 30 * time.Minute,
		trackers: map[*Tracker]struct{}{},
		dirs:     map[ID]weak.Pointer[Dir]{},
	}
}

// Close closes the trackers that are still open, and the watcher.
func (p *Pool) Close() {
	p.mu.Lock()
	trackers := slices.Collect(maps.Keys(p.trackers))
	p.mu.Unlock()
	for _, t := range trackers {
		t.Close()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.watcher != nil {
		p.watcher.Close()
		p.watcher = nil
	}
}

// subscribe returns nil if there is no watcher to be had.
func (p *Pool) subscribe(wake func()) *watch.Subscriber {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.watcher == nil {
		var err error
		if p.watcher, err = watch.New(p.maxWatches); err != nil {
			if !errors.Is(err, errors.ErrUnsupported) {
				p.log.Warn("no file watcher, so every run scans its checkout", "error", err)
			}
			return nil
		}
	}
	return p.watcher.Subscribe(wake)
}

// intern returns the one live Dir that equals d.
func (p *Pool) intern(d *Dir) *Dir {
	p.dirsMu.Lock()
	defer p.dirsMu.Unlock()
	if known := p.dirs[d.ID].Value(); known != nil {
		return known
	}
	p.dirs[d.ID] = weak.Make(d)
	runtime.AddCleanup(d, p.forget, d.ID)
	return d
}

func (p *Pool) forget(id ID) {
	p.dirsMu.Lock()
	defer p.dirsMu.Unlock()
	if p.dirs[id].Value() == nil {
		delete(p.dirs, id)
	}
}
