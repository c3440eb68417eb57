package wire

import (
	"bytes"
	"slices"
	"testing"

	"github.com/cortexkit/ck-motor/internal/tree"
)

func FuzzListing(f *testing.F) {
	changes := []tree.Change{
		{Path: "a/b", Mode: tree.File, ID: tree.ID{1}, Size: 1 << 40},
		{Path: "a/b\xff", Mode: tree.Link, ID: tree.ID{19: 2}},
		{Path: "a"},
		{Path: "d", Mode: tree.Directory},
	}
	seed := AppendListing(nil, tree.SHA1, changes)
	if parsed, err := ParseListing(nil, tree.SHA1, seed); err != nil || !slices.Equal(parsed, changes) {
		f.Fatalf("parsed %v, error %v", parsed, err)
	}
	f.Add(seed)
	f.Add(seed[:len(seed)-1])
	f.Fuzz(func(t *testing.T, data []byte) {
		parsed, err := ParseListing(nil, tree.SHA1, data)
		if err != nil {
			return
		}
		if again, err := ParseListing(nil, tree.SHA1, AppendListing(nil, tree.SHA1, parsed)); err != nil || !slices.Equal(again, parsed) {
			t.Fatalf("%v became %v, error %v", parsed, again, err)
		}
	})
}

func FuzzBatch(f *testing.F) {
	batch, room := GrowBatch(nil, 3)
	copy(room, "abc")
	batch, _ = GrowBatch(batch, 0)
	f.Add(batch)
	f.Add(batch[:2])
	f.Fuzz(func(t *testing.T, data []byte) {
		if root, _, err := ParseBatch(data, 2); err == nil && root > 1 {
			t.Fatalf("root %d of 2", root)
		}
		end := 0
		err := SplitBatch(data, func(offset int, blob []byte) {
			if offset <= end || !bytes.Equal(data[offset:][:len(blob)], blob) {
				t.Fatalf("a blob of %d bytes at %d, after %d", len(blob), offset, end)
			}
			end = offset + len(blob)
		})
		if err == nil && end != len(data) {
			t.Fatalf("%d bytes of %d are in blobs", end, len(data))
		}
	})
}
