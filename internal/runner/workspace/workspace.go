package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/runner/content"
	"github.com/cortexkit/ck-motor/internal/runner/gitdir"
	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
	"github.com/cortexkit/ck-motor/internal/tree"
)

// AcquireOptions describe the job that a workspace is for.
type AcquireOptions struct {
	// Task marks a workspace that expires when idle.
	Task bool
	// Cwd is the job's directory, as the caller spells it. It is made if the snapshot has no file in it.
	Cwd string
}

// Workspace is a directory that equals a snapshot, lent to one job until Release.
type Workspace struct {
	store   *Store
	slot    *slot
	main    *mirror
	mapping *contract.PathMapping
	mounts  []sandbox.Mount
	fresh   bool
	// adopted is the snapshot of a job that an earlier runner started, pinned until Release.
	adopted *tree.Dir
}

// Acquire makes a workspace equal to a snapshot and checks its hash. The caller sees to it that a key has one job at a
// time, and keeps the snapshot pinned until Release. After an error the next Acquire mends what was left.
func (s *Store) Acquire(ctx context.Context, key Key, pinned *Pinned, opts AcquireOptions) (*Workspace, error) {
	w := &Workspace{store: s, slot: s.useSlot(key)}
	w.slot.mu.Lock()
	err := w.prepareWhenFree(ctx, pinned, opts)
	if errors.Is(err, errUnsettled) {
		s.opts.Log.Warn("starting a workspace afresh", "workspace", key.Path, "error", err)
		if _, err = s.empty(w.slot); err == nil {
			err = w.prepareWhenFree(ctx, pinned, opts)
		}
	}
	if m, _ := s.manifestOf(w.slot); m == nil {
		s.closeMirrors(w.slot)
	}
	w.slot.mu.Unlock()
	if err != nil {
		w.Release()
		return nil, s.explain(err, contract.WorkspaceSetupFailed)
	}
	return w, nil
}

// explain gives an error its reason and remedy.
func (s *Store) explain(err error, fallback contract.Reason) error {
	switch {
	case diskFull(err):
		free, floor, _ := s.measure() // zeros will do
		return refuseFull(free, floor)
	case errors.Is(err, errUnsettled):
		return refuse(contract.TreeHashMismatch, "%v; the runner's file system may not be able to hold this name", err)
	case errors.Is(err, content.ErrMissing):
		return refuse(fallback, "%v; run the job again, which sends it afresh", err)
	}
	return err
}

func (w *Workspace) prepare(ctx context.Context, pinned *Pinned, opts AcquireOptions) error {
	s, sl := w.store, w.slot
	old, used := s.manifestOf(sl)
	if _, err := os.Lstat(filepath.Join(sl.dir, manifestFile)); err != nil && old != nil {
		if _, err := s.empty(sl); err != nil { // someone has deleted it
			return err
		}
		old = nil
	}
	if err := ensureDir(w.Home()); err != nil {
		return err
	}
	w.fresh, w.mounts = old == nil, nil

	next := &manifest{Key: sl.key, Task: opts.Task, Boot: s.boot}
	jobs := make([]restoration, len(pinned.roots))
	for i, root := range pinned.roots {
		record := mirrorRecord{Name: mainMirror, Repository: root.repository.name(), Tree: root.tree.ID, Layout: root.layout}
		if i > 0 {
			record.Name = "sibling-" + dirName(root.path)
		}
		earlier, err := w.takeOver(old, record.Name, root)
		if err != nil {
			return err
		}
		var st *stock
		if i == 0 && old == nil { // else HOME may hold build output that is newer than a stock's files
			if st, pinned.stock = pinned.stock, nil; st == nil {
				st = s.takeStock(root.repository)
			}
		}
		if st != nil {
			defer s.dropStock(st)
			earlier = append(earlier, st.repository.pin(st.tree.ID))
		}
		for _, d := range earlier {
			defer root.repository.unpin(d)
			record.Earlier = append(record.Earlier, d.ID)
		}
		jobs[i] = restoration{earlier: earlier, stock: st, dirs: root.layout.EmptyDirs, after: used}
		next.Mirrors = append(next.Mirrors, record)
	}
	if cwd, inside := strings.CutPrefix(opts.Cwd, pinned.roots[0].path+"/"); inside && tree.CheckPath(cwd) == nil {
		if _, known := pinned.roots[0].tree.Lookup(cwd); !known {
			jobs[0].dirs = append(slices.Clip(jobs[0].dirs), cwd)
		}
	}
	if err := errors.Join(w.dropSiblings(old, next), w.place(pinned, next), s.record(sl, next)); err != nil {
		return err
	}
	done := *next
	done.Mirrors = slices.Clone(next.Mirrors)
	for i := range pinned.roots {
		if err := w.fill(ctx, pinned, i, next.Mirrors[i].Name, jobs[i]); err != nil {
			return err
		}
		done.Mirrors[i].Earlier = nil
	}
	w.main, w.mounts = sl.mirrors[mainMirror], append(w.mounts, pinned.history.Mounts()...)
	w.main.tracker.TakeIgnoredWrites()
	pinned.used, pinned.fresh = true, pinned.fresh || w.fresh
	return s.record(sl, &done)
}

// takeOver pins and returns the other trees whose files a mirror may hold. If one of them is not known it starts the
// mirror afresh, since a file that was once included though ignored could otherwise stay for good.
func (w *Workspace) takeOver(old *manifest, name string, root *pinnedRoot) (earlier []*tree.Dir, err error) {
	record, known := old.mirror(name)
	known = known && record.Repository == root.repository.name()
	for _, id := range append(slices.Clip(record.Earlier), record.Tree) {
		if known && id != root.tree.ID {
			d := root.repository.pin(id)
			earlier, known = append(earlier, d), d != nil
		}
	}
	if known && old.Boot != w.store.boot {
		// A power cut can lose a file's bytes and keep the stamp that its hash is remembered by.
		w.store.openMirror(w.slot, name, root.repository).tracker.Suspect("")
	}
	if known {
		return earlier, nil
	}
	for _, d := range earlier {
		root.repository.unpin(d)
	}
	w.fresh = w.fresh || name == mainMirror
	return nil, w.store.discardMirror(w.slot, name)
}

// dropSiblings removes the mirrors of siblings that the next job does not have.
func (w *Workspace) dropSiblings(old, next *manifest) (err error) {
	if old != nil {
		for _, record := range old.Mirrors {
			if _, kept := next.mirror(record.Name); !kept {
				err = errors.Join(err, w.store.discardMirror(w.slot, record.Name))
			}
		}
	}
	return err
}

func (w *Workspace) fill(ctx context.Context, pinned *Pinned, i int, name string, job restoration) error {
	root := pinned.roots[i]
	m := w.store.openMirror(w.slot, name, root.repository)
	m.expect(root.tree, root.layout)
	found, err := m.restore(ctx, job)
	if err != nil {
		return fmt.Errorf("putting %s in place: %w", root.path, err)
	}
	if found.ID != root.declared {
		format := root.repository.format
		return refuse(contract.TreeHashMismatch, "the runner's tree is %s and the snapshot's is %s", format.Hex(found.ID), format.Hex(root.declared))
	}
	root.repository.share(found)
	if err := m.git.Install(ctx, pinned.history, i, gitdir.Files{Tree: found, Stamps: m.tracker.Stamps}); err != nil {
		return fmt.Errorf("making the .git of %s: %w", root.path, err)
	}
	w.mounts = append(w.mounts, sandbox.Mount{Source: m.dir, Target: root.path, Writable: i == 0})
	return nil
}

// Resume lends a workspace, as it is, to a job that an earlier runner started on the tree with that hash.
func (s *Store) Resume(key Key, treeHash string) (*Workspace, error) {
	w := &Workspace{store: s, slot: s.useSlot(key)}
	w.slot.mu.Lock()
	defer w.slot.mu.Unlock()
	old, _ := s.manifestOf(w.slot)
	record, known := old.mirror(mainMirror)
	if known {
		r, err := s.useRepository(record.Repository)
		if err != nil {
			s.leaveSlot(w.slot)
			return nil, err
		}
		defer s.leaveRepository(r)
		if r.format.Hex(record.Tree) == treeHash {
			w.adopted = r.pin(record.Tree)
		}
		if w.adopted != nil {
			w.main = s.openMirror(w.slot, mainMirror, r)
			w.main.expect(w.adopted, record.Layout)
			s.adopted.Add(1)
			return w, nil
		}
	}
	s.leaveSlot(w.slot)
	return nil, fmt.Errorf("the runner has no workspace %s with tree %s", key.Path, treeHash)
}

// Mounts shows the workspace, its siblings and their history at the caller's paths.
func (w *Workspace) Mounts() []sandbox.Mount { return w.mounts }

// Dir is the workspace's directory on the runner.
func (w *Workspace) Dir() string { return w.store.places.Dir(filepath.Join(w.slot.dir, mainMirror)) }

// Home is the directory on the runner that the workspace's jobs have as HOME.
func (w *Workspace) Home() string { return filepath.Join(w.slot.dir, homeDir) }

// Fresh reports whether the directory was made for this job, and so holds no build output.
func (w *Workspace) Fresh() bool { return w.fresh }

// Release ends the job's use of the workspace. Call it once.
func (w *Workspace) Release() {
	if w.main != nil {
		w.main.tracker.Verify()
	}
	if w.adopted != nil {
		w.main.repository.unpin(w.adopted)
		w.store.adopted.Add(-1)
	}
	w.store.touch(w.slot)
	w.store.leaveSlot(w.slot)
}
