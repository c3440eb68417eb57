package e2e

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

// gitOperations writes shell source for random edits and git commands, any of which may fail.
func gitOperations(random *rand.Rand) string {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	var script strings.Builder
	for range 2 + random.IntN(6) {
		operation := pick(
			"echo $N >>$P", "echo $N >>$P", "echo $N >$P", "echo $N >$P", "rm -f $P", "chmod +x $P", "rm -rf dir/deep; echo $N >dir/deep", "rm -f dir/deep",
			"git add $P", "git add -A", "git add -N .", "git rm --cached $P", "git mv $P moved$N",
			"git commit -m $N", "echo $N >>$P; git add -A; git commit -m $N", "echo $N >>$P; git commit -am $N", "git commit --amend -m $N",
			"git checkout $B", "git checkout -f $B", "git checkout -B $B", "git checkout --detach HEAD~", "git checkout -- $P", "git branch -u $B",
			"git stash -u", "git stash pop", "git merge $B", "git merge --abort", "git rebase $B", "git rebase --abort", "git cherry-pick $B",
			"git reset --hard HEAD~", "git reset --soft HEAD~", "git reset $B", "git reset --hard $B",
			"git tag -f light$N", "git tag -fam $N v$N", "git tag -d $(git tag | head -1)",
			"git worktree add --detach ../linked$N", "git gc --prune=now", "git pack-refs --all", "git update-index --split-index",
		)
		operation = strings.NewReplacer("$P", pick("a", "dir/b", "dir/deep/c", "other/d", "dir.e"),
			"$N", fmt.Sprint(random.IntN(30)), "$B", pick("main", "side", "topic/x")).Replace(operation)
		fmt.Fprintf(&script, "{ mkdir -p dir/deep other; %s; } >/dev/null 2>&1\n", operation)
	}
	return script.String() + "true"
}

// TestGitAgreesAfterAnyOperations runs random git commands in random worktrees,
// and in the jobs too. $MOTOR_SEED picks the sequence and $MOTOR_GIT_ROUNDS its length.
func TestGitAgreesAfterAnyOperations(t *testing.T) {
	t.Parallel()
	w := gitWorld(t, world.Options{})
	scope := testrig.TempDir(t)
	gitLocally(t, w, scope, "set -e\n"+gitHelpers+"mkdir app; cd app; base; diverge; git branch topic/x side~; git worktree add -q --detach ../linked")
	const files = `find . -name .git -prune -o -type f -print0 | sort -z | xargs -0r cksum`
	seed := testrig.Scale(t, "MOTOR_SEED", 1)
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	for round := range testrig.Scale(t, "MOTOR_GIT_ROUNDS", 30) {
		worktrees, err := filepath.Glob(filepath.Join(scope, "*"))
		testrig.Check(t, err)
		dir := worktrees[random.IntN(1+random.IntN(len(worktrees)))]
		local, remote := gitOperations(random), ""
		if random.IntN(3) == 0 {
			remote = gitOperations(random)
		}
		if random.IntN(15) == 0 {
			w.Kill([]world.Role{world.Service, world.Runner}[random.IntN(2)])
		}
		t.Logf("seed %d, round %d, in %s:\n%s\nthen in the job:\n%s", seed, round, dir, local, remote)
		gitLocally(t, w, dir, local)
		gitAgrees(t, w, scope, dir, gitQuestions+files, remote)
	}
}
