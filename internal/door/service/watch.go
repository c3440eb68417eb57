package service

import (
	"context"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/client/fetch"
	"github.com/cortexkit/ck-motor/internal/client/snapshot"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	// quiet is how long a checkout must rest before a burst of saves counts as one change.
	quiet = 250 * time.Millisecond
	// longestBurst keeps a file that never rests from putting the run off for ever.
	longestBurst = 5 * time.Second
	// recheck is the pause between looks at a checkout that cannot be captured.
	recheck = time.Second
	// rechecks is how many of those may fail before that counts as a change.
	rechecks = 2
)

// A watchCall is answered with the checkout's state. After that, each empty input asks for the next Change.
type watchCall struct {
	Request client.Request
	// Own holds the absolute paths that the command line itself writes.
	Own []string
}

func (watchCall) Kind() wire.Kind { return kindWatch }

// A Change says how a checkout differs from the last time.
type Change struct {
	// Count is the number of files, and First the path of one. Both are zero if that is not known.
	Count int
	First string
	// Trees identifies the new state.
	Trees []tree.ID
}

// A Watch follows the files that a request would send. It is not safe for concurrent use.
type Watch struct {
	door  *Door
	call  watchCall
	line  *line
	trees []tree.ID
}

// Watch notes the state of the request's files now. Files that motor brings back, and those in own, never count as changes.
func (d *Door) Watch(ctx context.Context, req client.Request, own ...string) (*Watch, error) {
	w := &Watch{door: d, call: watchCall{req, own}}
	l, start, err := begin[Change](ctx, d, w.call)
	w.line, w.trees = l, start.Trees
	return w, err
}

// Next waits until the files differ from when Watch or Next last returned, and have come to rest.
func (w *Watch) Next(ctx context.Context) (Change, error) {
	for {
		_ = w.line.Send(input{}) // A failure shows in the read.
		change, err := receive[Change](ctx, w.line)
		if isLost(err) {
			var l *line
			if l, change, err = begin[Change](ctx, w.door, w.call); err == nil {
				_, w.line = w.line.Close(), l
				if slices.Equal(change.Trees, w.trees) {
					continue
				}
			}
		}
		w.trees = change.Trees
		return change, err
	}
}

// Close ends the watch.
func (w *Watch) Close() error { return w.line.Close() }

// A watcher is the service's end of a Watch.
type watcher struct {
	snapshots *snapshot.Set
	// locate says what a run would capture now, which an edit of the config can change.
	locate func(context.Context) (snapshot.Spec, error)
	own    []string
	since  *snapshot.Snapshot
	// broken is set while the last change was that the checkout cannot be captured.
	broken bool

	fetching *sync.RWMutex
	// broughtBack holds the files that motor has written, by absolute path.
	broughtBack map[string]tree.Change
}

func (s *server) watch(ctx context.Context, conn *wire.Conn, call watchCall, asks <-chan client.Input) (err error) {
	w := &watcher{snapshots: s.client.Snapshots(), fetching: &s.watchers.fetching, broughtBack: map[string]tree.Change{}}
	for _, path := range call.Own {
		w.own = append(w.own, canonicalAsFarAsItExists(path))
	}
	w.locate = func(ctx context.Context) (snapshot.Spec, error) {
		req := call.Request
		return s.locate(ctx, &req)
	}
	if w.since, err = w.waitChange(ctx, nil); err != nil {
		return err
	}
	defer s.watchers.add(w)()

	for change := (Change{}); ctx.Err() == nil; change = w.next(ctx) {
		change.Trees = trees(w.since)
		if err := conn.Send(reply[Change]{change}); err != nil {
			return err
		}
		select {
		case <-asks:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (w *watcher) waitChange(ctx context.Context, since *snapshot.Snapshot) (*snapshot.Snapshot, error) {
	spec, err := w.locate(ctx)
	if err != nil {
		return nil, err
	}
	return w.snapshots.WaitChange(ctx, spec, since)
}

// next also returns when the checkout can no longer be captured, so that a run says why, and when it can again.
func (w *watcher) next(ctx context.Context) (change Change) {
	for failures := 0; change.Count == 0 && ctx.Err() == nil; {
		since := w.since
		if w.broken || failures > 0 {
			since = nil
		}
		now, err := w.waitChange(ctx, since)
		if err == nil {
			w.settle(ctx, now)
			change, err = w.look(ctx)
		}
		switch {
		case err == nil && w.broken:
			w.broken = false
			return change
		case err == nil:
			failures = 0
		case !w.broken && failures == rechecks:
			w.broken = true
			return change
		default:
			failures++
			sleep(ctx, recheck)
		}
	}
	return change
}

func (w *watcher) settle(ctx context.Context, now *snapshot.Snapshot) {
	for began := time.Now(); time.Since(began) < longestBurst && sleep(ctx, quiet); {
		later, err := w.waitChange(ctx, nil)
		if err != nil || slices.Equal(trees(now), trees(later)) {
			return
		}
		now = later
	}
}

func trees(s *snapshot.Snapshot) (ids []tree.ID) {
	for _, root := range s.Roots {
		ids = append(ids, root.Tree.ID)
	}
	return ids
}

// look moves since to the present, and says what the user changed on the way.
func (w *watcher) look(ctx context.Context) (Change, error) {
	w.fetching.Lock()
	defer w.fetching.Unlock()
	now, err := w.waitChange(ctx, nil)
	if err != nil {
		return Change{}, err
	}
	change := w.compare(now)
	w.since = now
	return change, nil
}

func (w *watcher) compare(now *snapshot.Snapshot) (change Change) {
	for _, root := range now.Roots {
		var before *tree.Dir
		if i := slices.IndexFunc(w.since.Roots, func(r *snapshot.Root) bool { return r.Path == root.Path }); i >= 0 {
			before = w.since.Roots[i].Tree
		}
		for file := range tree.Diff(before, root.Tree) {
			path := filepath.Join(root.Path, file.Path)
			if slices.Contains(w.own, path) || w.asBroughtBack(path, file) {
				continue
			}
			if change.Count++; change.First == "" {
				change.First, _ = filepath.Rel(now.Cwd, path)
			}
		}
	}
	return change
}

// asBroughtBack reports whether motor wrote the file as it is now. It says so once for each write.
func (w *watcher) asBroughtBack(path string, now tree.Change) bool {
	then, ours := w.broughtBack[path]
	delete(w.broughtBack, path)
	return ours && then.ID == now.ID
}

// watchers keeps files that come back from setting off a watch.
type watchers struct {
	// fetching is held for reading by each fetch, so that a watcher can look at a moment when there is none.
	fetching sync.RWMutex

	// mu guards live. Along with a read lock on fetching, it also guards each watcher's broughtBack.
	mu   sync.Mutex
	live []*watcher
}

func (all *watchers) add(w *watcher) (remove func()) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.live = append(all.live, w)
	return func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		all.live = slices.DeleteFunc(all.live, func(other *watcher) bool { return other == w })
	}
}

// overlook runs a fetch, and has the watchers pass over what it wrote.
func (all *watchers) overlook(bring func() fetch.Result) {
	all.fetching.RLock()
	defer all.fetching.RUnlock()
	result := bring()
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, w := range all.live {
		for _, file := range result.Written {
			w.broughtBack[filepath.Join(result.Dir, file.Path)] = file
		}
	}
}
