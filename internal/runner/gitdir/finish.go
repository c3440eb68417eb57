package gitdir

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"

	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Blobs gives the content of a snapshot's files, as content.Store does.
type Blobs interface {
	// Each calls fn for each of ids, in any order and perhaps from several goroutines.
	Each(ctx context.Context, ids []tree.ID, fn func(i int, size int64, body io.WriterTo) error) error
}

// Source is one root of a snapshot that has arrived whole.
type Source struct {
	Tree  *tree.Dir
	Blobs Blobs
}

// Finish stores the upload's objects, taking from the snapshot those that it
// holds. Call it once, when Need is nil, with a source for each root.
func (r *Reception) Finish(ctx context.Context, sources []Source) (*Pinned, error) {
	if len(sources) != len(r.roots) || r.file != nil || r.Need() != nil {
		return nil, errOutOfTurn
	}
	for i, in := range r.roots {
		if len(in.offered) == 0 {
			continue
		}
		if err := in.finish(ctx, sources[i]); err != nil {
			return nil, fmt.Errorf("store the git objects of %s: %w", in.key.path, err)
		}
		r.store.saveSoon(in.repo)
	}
	pinned := &Pinned{store: r.store, roots: r.roots}
	r.roots = nil
	return pinned, nil
}

func (in *incoming) finish(ctx context.Context, source Source) error {
	gains := map[string]wire.GitGain{}
	var made [tree.SHA256 + 1]newObjects
	for _, c := range in.changes {
		if c.pack != "" {
			p, err := openPack(c.state.Format, c.pack)
			if err != nil {
				return err
			}
			if err := in.repo.adopt(p); err != nil {
				return err
			}
		}
		own, _ := source.Tree.Lookup(c.state.Path)
		c.state.dir, gains[c.state.Path] = own.Dir, c.gain
		objects := &made[c.state.Format]
		objects.format, objects.packs = c.state.Format, in.repo.currentPacks()
		if err := objects.gather(c); err != nil {
			return err
		}
	}
	for _, objects := range made {
		if len(objects.listed) == 0 {
			continue
		}
		p, err := objects.write(ctx, in.repo.store.tempPack(), source.Blobs)
		if err != nil {
			return err
		}
		if err := in.repo.adopt(p); err != nil {
			_ = removePack(p.path) // the next Open clears the directory
			return err
		}
	}
	in.repo.record(in.key, in.checkout, gains)
	in.changes = nil
	return nil
}

// newObjects is what goes into the pack that the runner makes itself.
type newObjects struct {
	format tree.Format
	packs  []*pack
	listed map[tree.ID]bool
	sent   map[tree.ID]wire.GitObject
	trees  []*tree.Dir
	blobs  []tree.ID
}

// claim reports whether an object is new, and counts it in if so.
func (o *newObjects) claim(id tree.ID) bool {
	if slices.ContainsFunc(o.packs, func(p *pack) bool { return p.format == o.format && p.has(id) }) || o.listed[id] {
		return false
	}
	o.listed[id] = true
	return true
}

func (o *newObjects) gather(c *change) error {
	if o.listed == nil {
		o.listed, o.sent = map[tree.ID]bool{}, map[tree.ID]wire.GitObject{}
	}
	for _, object := range c.objects {
		if id := o.format.Sum(object.Kind, object.Content); o.claim(id) {
			o.sent[id] = object
		}
	}
	for _, path := range c.reuse {
		entry, ok := c.state.dir.Lookup(path)
		if !ok {
			return fmt.Errorf("the client named %q, which its snapshot lacks", path)
		}
		o.reuse(&entry)
	}
	if !slices.Contains(c.reuse, "") {
		c.state.walkIndex(func(_ []byte, file *tree.Entry) { o.reuse(file) }, func(*wire.GitEntry) {})
	}
	return nil
}

// reuse takes an entry of the snapshot and all that is below it. A tree that is
// held already may have been cut off by the budget, so it proves nothing.
func (o *newObjects) reuse(entry *tree.Entry) {
	fresh := o.claim(entry.ID)
	if entry.Dir == nil {
		if fresh {
			o.blobs = append(o.blobs, entry.ID)
		}
		return
	}
	if fresh {
		o.trees = append(o.trees, entry.Dir)
	}
	for i := range entry.Dir.Entries {
		o.reuse(&entry.Dir.Entries[i])
	}
}

func (o *newObjects) write(ctx context.Context, path string, blobs Blobs) (*pack, error) {
	w, err := newPackWriter(o.format, path, len(o.listed))
	if err != nil {
		return nil, err
	}
	if err := o.addTo(ctx, w, blobs); err != nil {
		w.abandon()
		return nil, err
	}
	return w.finish()
}

func (o *newObjects) addTo(ctx context.Context, w *packWriter, blobs Blobs) error {
	for id, object := range o.sent {
		typ, err := entryType(object.Kind)
		if err != nil {
			return err
		}
		if err := w.add(id, typ, int64(len(object.Content)), bytes.NewReader(object.Content)); err != nil {
			return err
		}
	}
	var content []byte
	for _, dir := range o.trees {
		content = tree.AppendObject(content[:0], o.format, dir.Entries)
		if err := w.add(dir.ID, typeTree, int64(len(content)), bytes.NewReader(content)); err != nil {
			return err
		}
	}
	return blobs.Each(ctx, o.blobs, func(i int, size int64, body io.WriterTo) error {
		return w.add(o.blobs[i], typeBlob, size, body)
	})
}

// Pinned is the git state of one job's snapshot. Its objects stay until Release.
type Pinned struct {
	store   *Store
	roots   []*incoming
	release sync.Once
}

// Head is the first root's HEAD in hex, or "" before its first commit.
func (p *Pinned) Head() string {
	if len(p.roots) == 0 {
		return ""
	}
	if top := p.roots[0].checkout.states[0]; top.head != (tree.ID{}) {
		return top.Format.Hex(top.head)
	}
	return ""
}

// Mounts shows the job its objects, read-only.
func (p *Pinned) Mounts() (mounts []sandbox.Mount) {
	for _, in := range p.roots {
		if mount := (sandbox.Mount{Source: in.repo.dir, Target: in.repo.guestDir()}); !slices.Contains(mounts, mount) {
			mounts = append(mounts, mount)
		}
	}
	return mounts
}

// guestDir is where a job finds the repository's directory.
func (r *repository) guestDir() string {
	if runtime.GOOS == "windows" { // which has no mounts
		return r.dir
	}
	return "/run/motor/git/" + r.key
}

// Release lets the objects be collected. It may be called again.
func (p *Pinned) Release() {
	p.release.Do(func() {
		for _, in := range p.roots {
			p.store.unpin(in.repo)
		}
	})
}
