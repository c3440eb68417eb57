package gitdir

import (
	"slices"
	"testing"

	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
)

func TestPackIndexHoldsFarOffsets(t *testing.T) {
	objects := []packed{{tree.ID{0xff}, 5 << 30, 1}, {tree.ID{0}, 12, 2}, {tree.ID{7}, farOffset, 3}}
	got, err := decodePackIndex(tree.SHA1, encodePackIndex(tree.SHA1, objects, make([]byte, tree.SHA1.Size())))
	if err != nil || !slices.Equal(got, objects) {
		t.Errorf("got %v, %v", got, err)
	}
}

func FuzzPack(f *testing.F) {
	f.Add(encodePackIndex(tree.SHA1, []packed{{tree.ID{1}, 5 << 30, 1}}, make([]byte, tree.SHA1.Size())), []byte{0xe5, 0x01, 0x80, 0x00})
	f.Fuzz(func(t *testing.T, index, entry []byte) {
		if objects, err := decodePackIndex(tree.SHA1, index); err == nil && len(objects) > len(index)/28 {
			t.Errorf("%d objects in %d bytes", len(objects), len(index))
		}
		if header, distance, length := git.SplitPackEntry(entry); distance != 0 {
			again := appendOffset(nil, distance)
			if value, _ := git.Offset(again); value != distance || !slices.Equal(again, entry[len(header):length]) {
				t.Errorf("the distance %d is spelled %x in %x", distance, again, entry)
			}
		}
	})
}
