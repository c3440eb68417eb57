package gitdir

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// newObjects is what goes into the packs that the runner makes itself.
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
	blobs  []*tree.Entry
	bytes  int64
	// bases are the blobs that thin packs need.
	bases map[tree.ID]bool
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
		o.repo, o.listed, o.bases, o.sent = repo, map[tree.ID]bool{}, map[tree.ID]bool{}, map[tree.ID]wire.GitObject{}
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
			before, _ := c.before.Lookup(path)
			o.reuse(&entry, before.Dir)
		default:
			if o.bases[entry.ID] = true; !o.listed[entry.ID] { // even if another pack has it
				o.listed[entry.ID] = true
				o.addBlob(&entry)
			}
		}
	}
	if !slices.Contains(c.reuse, "") {
		c.state.walkIndex(func(_ []byte, file *tree.Entry) { o.reuse(file, nil) }, func(*wire.GitEntry) {}, repo.isWhole)
	}
	return nil
}

func (o *newObjects) addBlob(file *tree.Entry) {
	o.blobs, o.bytes = append(o.blobs, file), o.bytes+file.Size
}

// reuse takes an entry of the snapshot and all that is below it. That a tree is
// in some pack proves nothing, since the budget may have cut it off. before is
// what an earlier snapshot had there, or nil.
func (o *newObjects) reuse(entry *tree.Entry, before *tree.Dir) {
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
	if before != nil && !o.repo.isWhole(before.ID) {
		before = nil
	}
	for old, current := range tree.Differing(before, entry.Dir) {
		switch {
		case current == nil:
		case old == nil:
			o.reuse(current, nil)
		default:
			o.reuse(current, old.Dir)
		}
	}
}

// sidePacks is how many packs share much content with the main one, since a file takes one write at a time.
const sidePacks = 3

// deal returns the blobs' IDs, and for each its pack, of which the main one is 0. It takes the others off the list.
func (o *newObjects) deal() (ids []tree.ID, hands []int, counts [1 + sidePacks]int) {
	var dealt int64
	for _, blob := range o.blobs {
		hand := 0
		if o.bytes >= backgroundBytes && !o.bases[blob.ID] {
			// Blobs are read a batch at a time, so the workers are mostly at different packs.
			hand = int(dealt/wire.BatchSize) % len(counts)
		}
		if hand > 0 {
			delete(o.listed, blob.ID)
		}
		ids, hands, dealt = append(ids, blob.ID), append(hands, hand), dealt+blob.Size
		counts[hand]++
	}
	return ids, hands, counts
}

// write makes the packs in the temporary directory. It returns those that are whole, even after an error.
func (o *newObjects) write(ctx context.Context, blobs Blobs) (packs []*pack, err error) {
	if len(o.listed) == 0 {
		return nil, nil
	}
	ids, hands, counts := o.deal()
	var writers [len(counts)]*packWriter
	for i := 1; i < len(counts) && err == nil; i++ {
		if counts[i] > 0 {
			writers[i], err = newPackWriter(o.format, o.repo.store.tempPack(), counts[i])
		}
	}
	keep := func(p *pack, failure error) {
		if err = failure; err == nil {
			packs = append(packs, p)
		}
	}
	if err == nil {
		keep(joinPacks(o.format, o.repo.store.tempPack(), o.listed, func(main *packWriter) error {
			writers[0] = main
			return errors.Join(o.addOthers(main), blobs.Each(ctx, ids, func(i int, size int64, body io.WriterTo) error {
				return writers[hands[i]].add(ids[i], typeBlob, size, body)
			}))
		}, o.thin))
	}
	for _, w := range writers[1:] {
		if w != nil && err == nil {
			keep(w.finish())
		} else if w != nil {
			w.abandon()
		}
	}
	return packs, err
}

// addOthers adds all but the snapshot's blobs.
func (o *newObjects) addOthers(w *packWriter) error {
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
	return nil
}
