//go:build unix

package snapshot

import (
	"os"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/testrig"
)

func TestLocateAndCheck(t *testing.T) {
	f := newFixture(t, testrig.NewCheckout(t, testrig.Files{"d/a": ""}))
	top, linked, outside := f.Dir, f.Worktree("linked").Dir, testrig.TempDir(t)
	other, nested := testrig.NewCheckout(t, nil).Dir, testrig.NewCheckoutAt(t, f.Path("nested"), nil).Dir
	alias, ofBare := outside+"/alias", outside+"/of-bare"
	testrig.Check(t, os.Symlink(top, alias))
	f.Git("clone", "-q", "--bare", top, outside+"/bare/.git")
	f.Git("-C", outside+"/bare/.git", "worktree", "add", "-q", ofBare)

	for cwd, want := range map[string]Paths{
		top: {top, top, top}, alias + "/d": {top, top, top + "/d"}, linked + "/d": {linked, top, linked + "/d"},
		nested: {nested, nested, nested}, ofBare: {ofBare, ofBare, ofBare},
	} {
		if got, err := f.set.Locate(t.Context(), cwd); err != nil || got != want || f.set.Check(t.Context(), got) != nil {
			t.Errorf("Locate(%s) = %v, %v", cwd, got, err)
		}
	}
	testrig.WriteFiles(t, outside, testrig.Files{"orphan/.git": "gitdir: " + outside + "/moved/.git/worktrees/orphan"})
	for cwd, want := range map[string]string{
		outside: "git init", top + "/.git/info": "not in a git checkout", top + "/gone": "gone", "d": "absolute",
		outside + "/orphan": "git worktree repair",
	} {
		if _, err := f.set.Locate(t.Context(), cwd); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Locate(%s): %v", cwd, err)
		}
	}

	for paths, want := range map[Paths]string{
		{top, top, "d"}:               "paths must be absolute",
		{"/gone", "/gone", "/gone"}:   "key cannot be canonicalized",
		{top, "/gone", "/gone"}:       "repository_root cannot be canonicalized",
		{top, top, "/gone"}:           "cwd cannot be canonicalized",
		{top, top, linked}:            "cwd is outside workspace key",
		{outside, top, outside}:       "key has no repository toplevel",
		{top + "/d", top, top + "/d"}: "key is not the worktree root",
		{top, outside, top}:           "repository_root has no repository toplevel",
		{top, top + "/d", top}:        "repository_root is not a repository root",
		{top, top, nested}:            "cwd belongs to a different checkout than the workspace key",
		{top, top, top + "/.git"}:     "cwd belongs to a different checkout than the workspace key",
		{top, other, top}:             "not a linked worktree of the stated repository",
		{top, linked, top}:            "not a linked worktree of the stated repository",
	} {
		err := f.set.Check(t.Context(), paths)
		if err == nil || *contract.AsRefusal(err, "") != (contract.Refusal{Reason: contract.WorkspaceKeyRejected, Detail: want}) {
			t.Errorf("Check(%v) = %v, want %s", paths, err, want)
		}
	}

	f.spec.Paths = Paths{alias + "/", top, top + "/d"}
	testrig.Check(t, f.set.Check(t.Context(), f.spec.Paths))
	if s := f.capture(); s.Roots[0].Path != alias || s.Cwd != alias+"/d" {
		t.Errorf("the job would be in %s of %s", s.Cwd, s.Roots[0].Path)
	}
}
