package e2e

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/cortexkit/ck-motor/internal/shell"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

func TestAJobFromAHookSeesWhatIsBeingCommitted(t *testing.T) {
	t.Parallel()
	w := gitWorld(t, world.Options{})
	const prepare = "echo 1 >>a; echo 2 >>dir/b; echo 3 >>other/d; git add other/d"
	// The hook refuses each commit, so that all start from the same state.
	script := "set -e\n" + gitHelpers + `export motor=` + shell.Join(w.Binary) + `
		staged() { echo "$1:" $("$motor" run -q -- "${ask:-git diff --cached --name-only}" 2>&1); }
		export -f staged
		mkdir ../{lib,top}; (cd ../lib; base); cd ../top; base; git submodule -q add ../lib lib; commit
		git worktree add -q ../linked; (cd lib; echo 4 >>a; git add a); export lib=$PWD/lib
		printf '#!/bin/bash\n{ cd "${from:-.}"; staged "$how"; } >&3; exit 1\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
		try() { ! how=$1 git commit -qm refused "${@:2}" 3>&1; }
		` + prepare + `
		try plain; try all -a; try path a; from=dir try below -a; from=$lib try submodule; from=$lib try 'submodule, all' -a; staged after
		(export GIT_INDEX_FILE=$PWD/.git/index.lock; staged gone; touch .git/index.lock; staged locked; rm .git/index.lock)
		(export GIT_INDEX_FILE=../own; git read-tree HEAD; git add dir; cd other; staged own)
		cd ../linked; git update-index --split-index; ` + prepare + `; try linked -a
		cd ../top; git rm -q --cached dir/b; printf 'dir/b\nforced\n' >.git/info/exclude; touch forced; git add -f forced; git submodule -q add ../lib new
		ask='ls -d dir/* forced new/a; git -C new rev-parse --abbrev-ref HEAD; git diff --cached --name-only' try files a`
	want := []string{
		"plain: other/d", "all: a dir/b other/d", "path: a", "below: a dir/b other/d", "submodule: a", "submodule, all: a", "after: other/d",
		"gone: other/d", "locked: other/d", "own: dir/b", "linked: a dir/b other/d", "files: dir/deep forced new/a main a",
	}
	if diff := cmp.Diff(want, strings.Split(strings.TrimSpace(gitLocally(t, w, w.Dir, script)), "\n")); diff != "" {
		t.Errorf("what the jobs saw staged (-want +got):\n%s", diff)
	}
}
