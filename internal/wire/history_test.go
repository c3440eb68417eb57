package wire_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

func TestGitChangesTurnOneListIntoAnother(t *testing.T) {
	list := rapid.Custom(func(t *rapid.T) (refs []wire.GitRef) {
		for _, name := range "abcdef" {
			if value := rapid.ByteMax(2).Draw(t, "value"); value > 0 {
				refs = append(refs, wire.GitRef{Name: string(name), ID: tree.ID{value}})
			}
		}
		return refs
	})
	rapid.Check(t, func(t *rapid.T) {
		from, to := list.Draw(t, "from"), list.Draw(t, "to")
		changes := wire.DiffGit(from, to)
		if got := changes.Apply(from); !slices.Equal(got, to) {
			t.Fatalf("got %v", got)
		}
		if slices.ContainsFunc(changes.Set, func(ref wire.GitRef) bool { return slices.Contains(from, ref) }) {
			t.Fatalf("an unchanged record is among %v", changes.Set)
		}
	})
}
