package gitdir

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
)

const (
	// maxSmallPacks is how many packs may gather before they are joined. Each costs git an open and a search.
	maxSmallPacks = 12
	// maxBusyPacks is how many may gather in a repository that is never without a job.
	maxBusyPacks = 100
)

// mayJoin reports whether packs may be taken away now. Most of git copes with that as it does with a repack, but
// git fsck does not. If the answer is no, the repository is saved again after its last job.
func (r *repository) mayJoin() bool {
	count := len(r.currentPacks())
	r.store.mu.Lock()
	defer r.store.mu.Unlock()
	r.untidy = r.pins > 0 && count > maxSmallPacks && count <= maxBusyPacks
	return !r.untidy
}

// consolidate joins packs of like size, so that their number grows with the
// logarithm of the uploads. It returns those that are no longer needed.
func (r *repository) consolidate() (joined []*pack, err error) {
	for _, f := range []tree.Format{tree.SHA1, tree.SHA256} {
		packs := slices.DeleteFunc(slices.Clone(r.currentPacks()), func(p *pack) bool { return p.format != f })
		var total int64
		for _, p := range packs {
			total += p.size
		}
		// Leave each pack that is larger than all the smaller ones together.
		for len(packs) > 0 && 2*packs[0].size > total {
			total, packs = total-packs[0].size, packs[1:]
		}
		if len(packs) <= maxSmallPacks {
			continue
		}
		p, err := joinPacks(f, r.store.tempPack(), nil, func(*packWriter) error { return nil }, packs)
		if err == nil {
			err = r.adopt(p)
		}
		if err != nil {
			return joined, err
		}
		// If the others held only duplicates, the result is the first again.
		joined = append(joined, slices.DeleteFunc(packs, func(old *pack) bool { return old.name == p.name })...)
	}
	return joined, nil
}

// joinPacks makes one pack of the objects that add writes, which are those in
// added, and of the first entry for each other object in packs, without inflating
// any. Since every delta's base comes from its own pack or earlier, no cycle can form.
func joinPacks(f tree.Format, path string, added map[tree.ID]bool, add func(*packWriter) error, packs []*pack) (*pack, error) {
	contents := make([][]packed, len(packs))
	placed := map[tree.ID]int64{}
	for i, p := range packs {
		index, err := os.ReadFile(p.path + indexSuffix)
		if err != nil {
			return nil, err
		}
		if contents[i], err = decodePackIndex(f, index); err != nil {
			return nil, err
		}
		for _, object := range contents[i] {
			if !added[object.id] {
				placed[object.id] = 0
			}
		}
	}
	w, err := newPackWriter(f, path, len(added)+len(placed))
	if err != nil {
		return nil, err
	}
	if err = add(w); len(packs) > 0 {
		for _, object := range w.objects {
			placed[object.id] = object.offset
		}
	}
	for i := 0; i < len(packs) && err == nil; i++ {
		err = w.copyPack(packs[i], contents[i], placed)
	}
	if err != nil {
		w.abandon()
		return nil, err
	}
	return w.finish()
}

// copyPack adds those objects of p that are not placed yet, and notes their offsets there.
func (w *packWriter) copyPack(p *pack, objects []packed, placed map[tree.ID]int64) error {
	file, err := os.Open(p.path + packSuffix)
	if err != nil {
		return err
	}
	defer file.Close()
	byOffset := func(a, b packed) int { return cmp.Compare(a.offset, b.offset) }
	slices.SortFunc(objects, byOffset)
	in := bufio.NewReaderSize(file, 256<<10)
	buf := make([]byte, 32<<10)
	var at int64
	for i, object := range objects {
		if placed[object.id] != 0 {
			continue
		}
		end := p.size - int64(p.format.Size())
		if i+1 < len(objects) {
			end = objects[i+1].offset
		}
		if _, err := in.Discard(int(object.offset - at)); err != nil || end <= object.offset {
			return fmt.Errorf("%w: bad offset", errBadPack)
		}
		start, _ := in.Peek(int(min(end-object.offset, 20))) // too few bytes fail below
		header, distance, length := git.SplitPackEntry(start)
		base, found := slices.BinarySearchFunc(objects[:i], packed{offset: object.offset - distance}, byOffset)
		if length == 0 || distance != 0 && !found {
			return fmt.Errorf("%w: bad entry", errBadPack)
		}
		err := w.entry(object.id, func(out io.Writer, offset int64) error {
			placed[object.id] = offset
			header = slices.Clone(header)
			if distance != 0 {
				header = appendOffset(header, offset-placed[objects[base].id])
			}
			_, _ = in.Discard(length) // it was peeked
			if _, err := out.Write(header); err != nil {
				return err
			}
			rest := end - object.offset - int64(length)
			n, err := io.CopyBuffer(out, io.LimitReader(in, rest), buf)
			if err == nil && n != rest {
				err = fmt.Errorf("%w: it is cut short", errBadPack)
			}
			return err
		})
		if err != nil {
			return err
		}
		at = end
	}
	return nil
}

// appendOffset is the inverse of git.Offset.
func appendOffset(out []byte, distance int64) []byte {
	start := len(out)
	out = append(out, byte(distance&0x7f))
	for distance >>= 7; distance > 0; distance >>= 7 {
		distance--
		out = append(out, 0x80|byte(distance&0x7f))
	}
	slices.Reverse(out[start:])
	return out
}
