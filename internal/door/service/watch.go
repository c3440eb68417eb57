package service

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/client/snapshot"
	"github.com/cortexkit/ck-motor/internal/config"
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
	spec      snapshot.Spec
	own       []string
	since     *snapshot.Snapshot

	mu sync.Mutex
	// broughtBack holds each file that motor wrote as it was just after; nil for one that it deleted.
	broughtBack map[string]fs.FileInfo
}

func (s *server) watch(ctx context.Context, conn *wire.Conn, call watchCall, asks <-chan client.Input) (err error) {
	w := &watcher{snapshots: s.client.Snapshots(), broughtBack: map[string]fs.FileInfo{}}
	for _, path := range call.Own {
		w.own = append(w.own, canonicalAsFarAsItExists(path))
	}
	if w.spec, err = s.locate(ctx, &call.Request); err != nil {
		return err
	}
	if w.since, err = w.snapshots.WaitChange(ctx, w.spec, nil); err != nil {
		return err
	}
	s.watchers.Store(w, nil)
	defer s.watchers.Delete(w)

	for change := (Change{}); ctx.Err() == nil; change = w.next(ctx) {
		for _, root := range w.since.Roots {
			change.Trees = append(change.Trees, root.Tree.ID)
		}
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

func (w *watcher) next(ctx context.Context) (change Change) {
	for change.Count == 0 && ctx.Err() == nil {
		now, err := w.snapshots.WaitChange(ctx, w.spec, w.since)
		if err != nil {
			select {
			case <-time.After(recheck):
			case <-ctx.Done():
			}
			continue
		}
		now = w.settle(ctx, now)
		change, w.since = w.compare(now), now
	}
	return change
}

func (w *watcher) settle(ctx context.Context, now *snapshot.Snapshot) *snapshot.Snapshot {
	for began := time.Now(); time.Since(began) < longestBurst; {
		select {
		case <-time.After(quiet):
		case <-ctx.Done():
			return now
		}
		later, err := w.snapshots.WaitChange(ctx, w.spec, nil)
		if err != nil || slices.EqualFunc(now.Roots, later.Roots, func(a, b *snapshot.Root) bool { return a.Tree.ID == b.Tree.ID }) {
			return now
		}
		now = later
	}
	return now
}

func (w *watcher) compare(now *snapshot.Snapshot) (change Change) {
	for i, root := range now.Roots {
		for file := range tree.Diff(w.since.Roots[i].Tree, root.Tree) {
			path := filepath.Join(root.Path, file.Path)
			if slices.Contains(w.own, path) || w.asBroughtBack(path) {
				continue
			}
			if change.Count++; change.First == "" {
				change.First, _ = filepath.Rel(w.spec.Cwd, path)
			}
		}
	}
	return change
}

// asBroughtBack reports whether motor wrote the file and nobody has since. It says so once for each write.
func (w *watcher) asBroughtBack(path string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	then, ours := w.broughtBack[path]
	if !ours {
		return false
	}
	delete(w.broughtBack, path)
	now, _ := os.Lstat(path)
	return config.SameFile(then, now)
}

// noteBroughtBack tells the watchers of a checkout which of its files motor has just written or deleted.
func (s *server) noteBroughtBack(workspace string, paths []string) {
	for key := range s.watchers.Range {
		w := key.(*watcher)
		w.mu.Lock()
		for _, path := range paths {
			path = filepath.Join(workspace, path)
			w.broughtBack[path], _ = os.Lstat(path)
		}
		w.mu.Unlock()
	}
}
