package delta

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/cortexkit/ck-motor/internal/tree"
)

// rebuilder follows an edit script.
type rebuilder struct {
	base, out []byte
	inserted  int
}

func (r *rebuilder) Copy(offset, length int64) error {
	r.out = append(r.out, r.base[offset:offset+length]...)
	return nil
}

func (r *rebuilder) Insert(data []byte) error {
	r.out, r.inserted = append(r.out, data...), r.inserted+len(data)
	return nil
}

func TestDeltaRebuildsTheFileFromAboutTheEdit(t *testing.T) {
	base := make([]byte, MinSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(base)
	signature, err := Sign(int64(len(base)), bytes.NewReader(base))
	if err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		from := rapid.IntRange(0, len(base)).Draw(t, "from")
		to := rapid.IntRange(from, len(base)).Draw(t, "to")
		file := slices.Concat(base[:from], rapid.SliceOf(rapid.Byte()).Draw(t, "new"), base[to:])
		r := &rebuilder{base: base}
		own, err := Compare(signature, bytes.NewReader(file), r)
		if err != nil || !bytes.Equal(r.out, file) || r.inserted > len(base)/4 {
			t.Fatalf("rebuilt %d of %d bytes with %d new ones, error %v", len(r.out), len(file), r.inserted, err)
		}
		if fresh, _ := Sign(int64(len(file)), bytes.NewReader(file)); !bytes.Equal(fresh.Chunks, own.Chunks) {
			t.Fatal("Compare and Sign give different signatures")
		}
	})
}

func FuzzCompare(f *testing.F) {
	f.Add(uint8(minBits), make([]byte, chunkRecord), []byte("file"))
	f.Fuzz(func(t *testing.T, bits uint8, chunks, file []byte) {
		var count counter
		if _, err := Compare(Signature{bits, chunks}, bytes.NewReader(file), &count); err == nil && int(count) != len(file) {
			t.Fatalf("described %d bytes of %d", count, len(file))
		}
	})
}

type counter int64

func (c *counter) Copy(_, length int64) error { *c += counter(length); return nil }
func (c *counter) Insert(data []byte) error   { return c.Copy(0, int64(len(data))) }

func drawTree(t *rapid.T, depth int) *tree.Dir {
	var entries []tree.Entry
	for _, name := range []string{"a", "a.b", "c"} {
		switch kind := rapid.IntRange(0, 3).Draw(t, name); {
		case kind == 1 || kind == 2:
			entries = append(entries, tree.Entry{Name: name, Mode: tree.File, ID: tree.ID{byte(kind)}})
		case kind == 3 && depth > 0:
			if sub := drawTree(t, depth-1); sub.Count > 0 {
				entries = append(entries, sub.Entry(name))
			}
		}
	}
	return tree.NewDir(tree.SHA1, entries)
}

func TestDescribedTreeIsRebuilt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		common := tree.NewDir(tree.SHA1, []tree.Entry{{Name: "x", Mode: tree.File}, {Name: "y", Mode: tree.Link}}).Entry("common")
		own := tree.NewDir(tree.SHA1, append(drawTree(t, 3).Entries, common))
		theirs := tree.NewDir(tree.SHA1, append(drawTree(t, 3).Entries, common))
		for i, sketch := range [][]byte{nil, Sketch(own)} {
			listing := Describe(theirs, sketch)
			if rebuilt, err := Rebuild(tree.SHA1, own, listing); err != nil || rebuilt.ID != theirs.ID {
				t.Fatalf("rebuilt another tree from %v, error %v", listing, err)
			}
			if i == 1 && int64(len(listing)) >= theirs.Count {
				t.Fatalf("a directory that both have is spelled out: %v", listing)
			}
		}
	})
}
