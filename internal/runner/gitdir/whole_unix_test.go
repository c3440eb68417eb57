//go:build unix

package gitdir

import (
	"slices"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/tree"
)

func TestAPackedHistoryTravelsWithNothingElse(t *testing.T) {
	f := newFixture(t, testrig.Files{"a": "a"})
	f.lengthen(0)
	f.lengthen(1)
	f.Git("tag", "-am", "old", "old", "HEAD~5")
	f.Git("switch", "-qc", "private")
	f.Write(testrig.Files{"secret": "stays home"})
	f.Commit("private")
	f.Git("switch", "-q", "main")
	f.Write(testrig.Files{"a": "staged"})
	f.Git("add", "a")
	f.Write(testrig.Files{"a": "edited"})
	f.Git("repack", "-adq")
	holds := func(pinned *Pinned, name string) bool {
		id, err := tree.SHA1.Parse(f.Git("rev-parse", name))
		testrig.Check(t, err)
		return slices.ContainsFunc(pinned.roots[0].repo.currentPacks(), func(p *pack) bool { return p.has(id) })
	}

	pinned, _ := f.upload()
	f.check(pinned)
	for name, want := range map[string]bool{"old": true, ":a": true, "private": false, "private:secret": false} {
		if holds(pinned, name) != want {
			t.Errorf("%s is held: %v", name, !want)
		}
	}
	f.Commit("next")
	pinned, took := f.upload()
	if f.check(pinned); took.bytes > 2048 {
		t.Errorf("the next commit took %+v", took)
	}

	f.budget, f.dir = 10*noiseSize, testrig.TempDir(t)
	f.restart()
	if pinned, _ = f.upload(); holds(pinned, f.older(20)) {
		t.Error("the budget was overrun")
	}
}
