//go:build unix

package gitdir

import (
	"slices"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

func TestCommitThatARebaseRewroteStaysHome(t *testing.T) {
	f := newFixture(t, testrig.Files{"a": "a"})
	f.Write(testrig.Files{"a": "secret"})
	f.Commit("oops")
	f.Git("-c", "sequence.editor=echo edit main >", "rebase", "-qi", "HEAD~")
	pinned, _ := f.upload()
	if !slices.ContainsFunc(pinned.roots[0].checkout.states[0].files, func(file wire.GitFile) bool { return file.Name == "REBASE_HEAD" }) {
		t.Error("a rebase in progress has no REBASE_HEAD")
	}

	f.Write(testrig.Files{"a": "harmless"})
	f.Git("commit", "-qa", "--amend", "--no-edit")
	f.Git("rebase", "--continue")
	f.dir = testrig.TempDir(t)
	f.restart()
	pinned, _ = f.upload()
	f.check(pinned)
	secret := tree.SHA1.Sum("blob", []byte("secret"))
	if slices.ContainsFunc(pinned.roots[0].repo.currentPacks(), func(p *pack) bool { return p.has(secret) }) {
		t.Error("a new runner got a file that only the rewritten commit has")
	}
}
