//go:build unix

package gitdir

import (
	"testing"

	"github.com/cortexkit/ck-motor/internal/client/history"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/tree"
)

// A client that has restarted knows only the commit that it stored.
func TestStoredCommitSavesARoundTripAndAWrongOneCostsNoMore(t *testing.T) {
	f := newFixture(t, testrig.Files{"a": "a"})
	f.Git("tag", "-am", "first", "v1")
	f.revise(1, 2)
	f.upload()
	commit := func(content string) {
		f.Write(testrig.Files{"a": content})
		f.Commit(content)
	}
	for _, step := range []struct {
		name     string
		change   func()
		rounds   int
		maxBytes int64
	}{
		{"no change", func() {}, 1, 2 << 10},
		{"a commit", func() { commit("b") }, 1, 2 << 10},
		{"the runner restarted too", func() { f.restart(); commit("c") }, 1, 2 << 10},
		{"a commit that the runner never had", func() { commit("d"); f.accepted = f.capture().Head; commit("e") }, 2, 4 << 10},
		{"a commit that does not exist", func() { f.accepted = tree.ID{1}; commit("f") }, 2, 2 << 10},
		{"a new tag", func() { f.Git("tag", "-am", "second", "v2") }, 2, 4 << 10},
		{"much history", func() { f.revise(3, 4) }, 2, 32 << 10},
		{"a runner that lost all", func() { f.dir = testrig.TempDir(t); f.restart(); commit("g") }, 2, 64 << 10},
	} {
		f.peer, f.accepted = history.NewPeer(), f.root.Repos[0].Head
		step.change()
		pinned, took := f.upload()
		if took.rounds != step.rounds || took.bytes > step.maxBytes {
			t.Errorf("%s: the upload took %+v", step.name, took)
		}
		f.check(pinned)

		f.accepted = tree.ID{}
		commit("after " + step.name)
		if _, took = f.upload(); took.rounds != 1 || took.bytes > 1<<10 {
			t.Errorf("%s: the next upload took %+v", step.name, took)
		}
	}
}
