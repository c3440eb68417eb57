package delta

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"

	"github.com/cortexkit/ck-motor/internal/tree"
)

const markSize = 4

func mark(path string, id tree.ID) uint32 {
	return uint32(xxhash.Sum64String(path)) ^ binary.LittleEndian.Uint32(id[:])
}

// Sketch tells another side which directories a tree has, in four bytes each.
func Sketch(d *tree.Dir) []byte { return sketch(nil, "", d) }

func sketch(out []byte, path string, d *tree.Dir) []byte {
	for i := range d.Entries {
		if e := &d.Entries[i]; e.Dir != nil {
			sub := tree.Join(path, e.Name)
			out = sketch(binary.LittleEndian.AppendUint32(out, mark(sub, e.ID)), sub, e.Dir)
		}
	}
	return out
}

// Describe lists a tree for the side that made the sketch, which may be empty. A directory that the two have in
// common takes one entry, of mode tree.Directory.
func Describe(d *tree.Dir, sketch []byte) []tree.Change {
	theirs := make(map[uint32]bool, len(sketch)/markSize)
	for ; len(sketch) >= markSize; sketch = sketch[markSize:] {
		theirs[binary.LittleEndian.Uint32(sketch)] = true
	}
	var listing []tree.Change
	walk("", d, func(path string, e *tree.Entry) bool {
		if e.Dir != nil && !theirs[mark(path, e.ID)] {
			return true
		}
		listing = append(listing, tree.Change{Path: path, Mode: e.Mode, ID: e.ID, Size: e.Size})
		return false
	})
	return listing
}

// Rebuild makes the tree that was described to the owner of own, with which it shares what it can.
func Rebuild(f tree.Format, own *tree.Dir, listing []tree.Change) (*tree.Dir, error) {
	listed := make(map[string]tree.Change, len(listing))
	for _, c := range listing {
		listed[c.Path] = c
	}
	var changes []tree.Change
	walk("", own, func(path string, e *tree.Entry) bool {
		switch c, ok := listed[path]; {
		case ok && c.Mode == e.Mode && c.ID == e.ID:
			delete(listed, path)
		case e.Dir != nil:
			return true
		case !ok:
			changes = append(changes, tree.Change{Path: path})
		}
		return false
	})
	for _, c := range listed {
		changes = append(changes, c)
	}
	return tree.Patch(f, own, changes)
}

// walk visits the entries of d, and goes into a directory if visit says so.
func walk(path string, d *tree.Dir, visit func(string, *tree.Entry) bool) {
	for i := range d.Entries {
		e := &d.Entries[i]
		if sub := tree.Join(path, e.Name); visit(sub, e) {
			walk(sub, e.Dir, visit)
		}
	}
}
