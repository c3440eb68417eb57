package gitdir

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"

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

// backgroundBytes is the size from which a pack is written while the workspace is.
const backgroundBytes = 8 << 20

// Finish stores the upload's objects, taking from the snapshot those that it
// holds. Call it once, when nothing is lacking, with a source for each root. Much content
// is stored in the background, and a failure of that is reported by Mirror.Install.
func (r *Reception) Finish(ctx context.Context, sources []Source) (*Pinned, error) {
	if len(sources) != len(r.roots) || r.file != nil || r.Lacks() {
		return nil, errOutOfTurn
	}
	for i, in := range r.roots {
		if len(in.offered) > 0 {
			if err := in.finish(ctx, sources[i]); err != nil {
				return nil, err
			}
		}
	}
	pinned := &Pinned{roots: r.roots}
	r.roots = nil
	return pinned, nil
}

func (in *incoming) finish(ctx context.Context, source Source) error {
	made := []*newObjects{tree.SHA1: {format: tree.SHA1}, tree.SHA256: {format: tree.SHA256}}
	for _, c := range in.changes {
		own, _ := source.Tree.Lookup(c.state.Path)
		c.state.dir = own.Dir
		if err := made[c.state.Format].gather(in.repo, c); err != nil {
			return in.failed(err)
		}
	}
	if made[tree.SHA1].bytes+made[tree.SHA256].bytes < backgroundBytes {
		return in.store(ctx, made, source.Blobs)
	}
	done := make(chan error, 1)
	in.stored = sync.OnceValue(func() error { return <-done })
	in.repo.storing.RLock()
	go func() {
		defer in.repo.storing.RUnlock()
		// The job is accepted before this ends, and outlives its caller.
		err := in.store(context.WithoutCancel(ctx), made, source.Blobs)
		if err != nil {
			in.repo.disown()
		}
		done <- err
	}()
	return nil
}

func (in *incoming) wait() error {
	if in.stored == nil {
		return nil
	}
	return in.stored()
}

func (in *incoming) failed(err error) error {
	return fmt.Errorf("store the git objects of %s: %w", in.key.path, err)
}

func (in *incoming) store(ctx context.Context, made []*newObjects, blobs Blobs) error {
	for _, o := range made {
		if len(o.listed) > 0 {
			add := func(w *packWriter) error { return o.addTo(ctx, w, blobs) }
			p, err := joinPacks(o.format, in.repo.store.tempPack(), o.listed, add, o.thin)
			if err != nil {
				return in.failed(err)
			}
			if err := in.repo.adopt(p); err != nil {
				return in.failed(err)
			}
		}
		in.repo.addWhole(o.whole)
	}
	gains := map[string]wire.GitGain{}
	for _, c := range in.changes {
		gains[c.state.Path] = c.gain
	}
	in.repo.record(in.key, in.checkout, gains)
	in.discard()
	in.repo.store.saveSoon(in.repo)
	return nil
}

// newObjects is what goes into the pack that the runner makes itself.
type newObjects struct {
	format tree.Format
	repo   *repository
	// packs are those whose objects need not be added.
	packs []*pack
	// thin are packs that git cannot read unless their bases are in the same file.
	thin []*pack
	// listed has the IDs of sent, trees and blobs.
	listed map[tree.ID]bool
	sent   map[tree.ID]wire.GitObject
	trees  []*tree.Dir
	blobs  []tree.ID
	bytes  int64
	// whole are the trees that will be held with all that is below them.
	whole []tree.ID
}

// claim reports whether an object is new, and counts it in if so.
func (o *newObjects) claim(id tree.ID) bool {
	if slices.ContainsFunc(o.packs, func(p *pack) bool { return p.format == o.format && p.has(id) }) || o.listed[id] {
		return false
	}
	o.listed[id] = true
	return true
}

func (o *newObjects) gather(repo *repository, c *change) error {
	if o.repo == nil {
		o.repo, o.listed, o.sent = repo, map[tree.ID]bool{}, map[tree.ID]wire.GitObject{}
	}
	if c.pack != "" {
		p, err := openPack(o.format, c.pack)
		if err != nil {
			return err
		}
		if len(c.bases) > 0 {
			o.thin = append(o.thin, p)
		} else if err := repo.adopt(p); err != nil {
			return err
		}
	}
	o.packs = repo.currentPacks()
	for _, object := range c.objects {
		if id := o.format.Sum(object.Kind, object.Content); o.claim(id) {
			o.sent[id] = object
		}
	}
	for i, path := range slices.Concat(c.bases, c.reuse) {
		switch entry, ok := c.state.dir.Lookup(path); {
		case !ok || i < len(c.bases) && entry.Dir != nil:
			return fmt.Errorf("the client named %q, which its snapshot lacks", path)
		case i >= len(c.bases):
			o.reuse(&entry)
		case !o.listed[entry.ID]: // even if another pack has it
			o.listed[entry.ID] = true
			o.addBlob(&entry)
		}
	}
	if !slices.Contains(c.reuse, "") {
		c.state.walkIndex(func(_ []byte, file *tree.Entry) { o.reuse(file) }, func(*wire.GitEntry) {}, repo.isWhole)
	}
	return nil
}

func (o *newObjects) addBlob(file *tree.Entry) {
	o.blobs, o.bytes = append(o.blobs, file.ID), o.bytes+file.Size
}

// reuse takes an entry of the snapshot and all that is below it. That a tree is
// in some pack proves nothing, since the budget may have cut it off.
func (o *newObjects) reuse(entry *tree.Entry) {
	if entry.Dir == nil {
		if o.claim(entry.ID) {
			o.addBlob(entry)
		}
		return
	}
	if o.repo.isWhole(entry.ID) {
		return
	}
	if o.whole = append(o.whole, entry.ID); o.claim(entry.ID) {
		o.trees = append(o.trees, entry.Dir)
	}
	for i := range entry.Dir.Entries {
		o.reuse(&entry.Dir.Entries[i])
	}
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
