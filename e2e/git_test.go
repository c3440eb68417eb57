package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

func TestSecretsAndOtherBranchesStayHome(t *testing.T) {
	t.Parallel()
	w := gitWorld(t, world.Options{})
	ids := strings.Fields(gitLocally(t, w, w.Dir, "set -e\n"+gitHelpers+`git tag -am one v1; change README more
		git remote add origin 'https://me:hunter2@git.invalid/app.git?token=hunter2'
		git config remote.origin.pushurl https://hunter2@git.invalid/app.git
		git config http.extraHeader 'Authorization: hunter2'; git config credential.helper '!echo password=hunter2'
		git config url.https://hunter2@git.invalid/.insteadOf gh:; git config branch.main.remote https://hunter2@git.invalid/app.git
		git checkout -qb private; change README hunter2; git tag -am hunter2 unreached; git checkout -q main
		git replace $(git commit-tree -m old HEAD^{tree}) private; git replace $(echo old | git hash-object -w --stdin) private:README
		echo $(git commit-tree -m grafted HEAD^{tree}) $(git rev-parse private) >.git/info/grafts; git config advice.graftFileDeprecated false
		echo hunter2 >>README; git stash -q; echo dirty >>README
		for hook in post-index-change reference-transaction; do printf '#!/bin/sh\ntouch .git/hunter2\n' >.git/hooks/$hook; chmod +x .git/hooks/$hook; done
		git config core.fsmonitor .git/hooks/post-index-change
		git rev-parse private private:README stash unreached`))
	before := gitFingerprint(t, w.Dir)
	r := w.Run("git remote get-url origin; git for-each-ref --format='%(refname)'; git describe --dirty; echo $CK_REMOTE_SOURCE_COMMIT; git fsck").OK()
	if diff := cmp.Diff(before, gitFingerprint(t, w.Dir)); diff != "" {
		t.Errorf("the run changed the caller's files:\n%s", diff)
	}
	r.Prints("https://git.invalid/app.git\nrefs/heads/main\nrefs/tags/v1\n" + w.Git("describe", "--dirty") + "\n" + w.Git("rev-parse", "HEAD") + "\n")
	for _, id := range ids {
		w.Run("git cat-file -e " + id).Expect(1)
	}
	// The runner may be tidying up, so grep's complaints about vanished files do not count.
	if out, _ := exec.Command("grep", "-rlF", "-D", "skip", "hunter2", w.Runner.Home).Output(); len(out) > 0 {
		t.Errorf("the password is on the runner:\n%s", out)
	}
}

func TestJobsGitChangesAreReportedAndUndone(t *testing.T) {
	t.Parallel()
	w := gitWorld(t, world.Options{})
	head, tree := w.Git("rev-parse", "HEAD"), w.Git("rev-parse", "HEAD^{tree}")
	const look = "ls -A .git .git/objects; cat .git/config; git status --short --branch; git rev-parse HEAD"
	pristine := w.Run(look).OK().Stdout

	stamp := "stat -c %y .git/HEAD .git/refs/heads/main"
	r := w.Run("touch README; git status; git config x.y z; git tag t").OK()
	if r.Terminal.GitStateChanged != nil {
		t.Errorf("a refreshed index is reported as %+v", r.Terminal.GitStateChanged)
	}
	w.Run(stamp).Prints(w.Run(stamp + "; git add -A").Stdout)

	r = w.Run(`set -e; git checkout -qb job; echo 1 >new; git add new; git commit -qm job; echo 2 >new; git stash -q
		echo 3 >new; git add new; git pack-refs --all; git update-index --split-index; git rev-parse HEAD; git write-tree`).OK()
	after := strings.Fields(r.Stdout)
	want := &contract.GitStateChange{
		HeadBefore: &head, HeadAfter: &after[0], RefBefore: new("refs/heads/main"), RefAfter: new("refs/heads/job"),
		IndexTreeBefore: &tree, IndexTreeAfter: &after[1], StashCountAfter: 1,
	}
	if diff := cmp.Diff(want, r.Terminal.GitStateChanged); diff != "" {
		t.Errorf("git_state_changed (-want +got):\n%s", diff)
	}
	w.Run(look).OK().Prints(pristine)

	w.Run(`cd "$(cat .git/objects/info/alternates)/pack" && ! rm -f ./* && ! touch x`).OK()
	for _, damage := range []string{
		"rm -rf .git", "rm -rf .git; ln -s /etc .git", "rm -rf .git; echo 'gitdir: /etc' >.git", "chmod -R 0 .git/refs/heads .git/objects/info; chmod 0 .git",
		"rm .git/HEAD .git/index; mkfifo .git/HEAD .git/index", "echo junk >.git/index", "rm -r .git/refs; ln -s .. .git/refs",
		"mkdir .git/hooks; echo false >.git/hooks/pre-commit", "printf 0 | dd of=.git/config conv=notrunc",
	} {
		w.Run(damage + "; true").OK()
		if got := w.Run(look).Stdout; got != pristine {
			t.Errorf("after %q the next job sees:\n%s", damage, got)
		}
	}
}

func TestGitStatusInAJobReadsNoFile(t *testing.T) {
	t.Parallel()
	w := gitWorld(t, world.Options{Files: testrig.Files{"a": "a", "a.b": "b", "a0/c": "c", "l": testrig.Symlink("a"), "run": "#!/bin/sh\n"}})
	w.Git("submodule", "add", testrig.NewCheckout(t, testrig.Files{"x": "x", "y/z": "z"}).Dir, "lib")
	w.Write(testrig.Files{"a.b": "edited", "lib/x": "edited"})
	// Unlike status, diff-files lists every file whose stat data differs from the index's.
	w.Run("git diff-files --name-only; git -C lib diff-files --name-only").Prints("a.b\nlib\nx\n")
}

func TestSameSizeEditsShowAroundTheSecondOfTheIndex(t *testing.T) {
	t.Parallel()
	files := testrig.Files{}
	for i := range 150 {
		files[fmt.Sprint("f", i)] = "0"
	}
	w := gitWorld(t, world.Options{Files: files})
	const status = "git --no-optional-locks status --short"
	w.Run("printf 1 >f1; " + status).Prints(" M f1\n")
	w.Write(testrig.Files{"f2": "2"})
	w.Run(status + "; sleep 1.1").Prints(" M f2\n")
	w.Run(status).Prints(" M f2\n")

	// Once that second is over, git can take the other files' stat data on trust.
	w.In(w.Worktree("second").Dir).Run("sleep 1.1").OK()
	w.In(filepath.Join(w.Dir, "../second")).Run("test $(stat -c %Y .git/index) -gt $(stat -c %Y f* | sort -n | tail -1) || " +
		"test $(stat -c %Y f* | grep -c $(stat -c %Y .git/index)) -le 100").OK()
}

func TestWorktreesInOneGitStateKeepTheirOwnIndexes(t *testing.T) {
	t.Parallel()
	w := gitWorld(t, world.Options{})
	var worktrees []*testrig.Checkout
	for _, name := range []string{"one", "two", "three"} {
		w.Git("worktree", "add", "-q", "--detach", "../"+name)
		c := testrig.OpenCheckout(t, filepath.Join(w.Dir, "..", name))
		c.Write(testrig.Files{name: name})
		w.In(c.Dir).Run("git ls-files").Prints("README\n")
		worktrees = append(worktrees, c)
	}
	for _, c := range worktrees {
		c.Git("commit", "-q", "--allow-empty", "-m", c.Dir)
		w.In(c.Dir).Run("git ls-files").Prints("README\n")
	}
}

// gitNoise is a command that writes 1 MiB that does not compress.
const gitNoise = "head -c 1048576 /dev/urandom"

func TestObjectsTravelOnce(t *testing.T) {
	t.Parallel()
	w := gitWorld(t, world.Options{Link: true})
	w.Run("true").OK()
	const kib, mib = 1 << 10, 1 << 20
	// little is far less than the file or the list of tags, and leaves room for the heartbeats of a slow run.
	const little = 16 * kib
	for _, step := range []struct {
		name, script string
		most         int64
		// in is the worktree, if it is not the first.
		in string
	}{
		{name: "a file and its history", script: gitNoise + " >big; commit; " + gitNoise + " >big; commit", most: 2*mib + 32*kib},
		{name: "many tags and files", script: `mkdir many; for i in $(seq 3000); do echo $i >many/$i; done; commit
			for i in $(seq 3000); do echo create refs/tags/t$i HEAD; done | git update-ref --stdin; git pack-refs --all`, most: mib / 2},
		{name: "an edit", script: "git checkout -qb side; " + gitNoise + " >big", most: mib + 32*kib},
		{name: "staging it", script: "git add big", most: little},
		{name: "committing it", script: "commit", most: little},
		{name: "going back", script: "git checkout -q main", most: little},
		{name: "a rebase", script: "change README 1; git checkout -q side; git rebase -q main", most: little},
		{name: "a repack", script: "git gc -q", most: little},
		{name: "a second worktree", script: "git worktree add -q ../second main", most: 2 * little, in: "../second"},
	} {
		gitLocally(t, w, w.Dir, "set -e\n"+gitHelpers+step.script)
		w.Link.ResetStats()
		w.In(filepath.Join(w.Dir, step.in)).Run("git fsck --connectivity-only --no-dangling").OK()
		if sent := w.Link.Stats().Up; sent > step.most {
			t.Errorf("%s sent %d bytes, more than %d", step.name, sent, step.most)
		}
	}

	w.Motor("service", "stop").OK()
	w.Link.ResetStats()
	w.Run("git fsck --no-dangling").OK()
	if sent := w.Link.Stats().Up; sent > mib/4 {
		t.Errorf("a new service sent %d bytes", sent)
	}
}

func TestHistoryStopsAtItsBudget(t *testing.T) {
	t.Parallel()
	w := gitWorld(t, world.Options{Config: `"history_budget": "2560KiB"`})
	gitLocally(t, w, w.Dir, "set -e\n"+gitHelpers+"for i in 1 2 3 4 5 6; do "+gitNoise+" >big; commit $i; done")
	const which = `git log --format=%s | xargs; for i in 0 1 2 3 4 5; do git show HEAD~$i:big >/dev/null 2>&1 && printf y || printf n; done`
	w.Run(which).Prints("6 5 4 3 2 1 first\nyyynnn")
	w.Run("git show HEAD~4:big").Expect(128).Says("history-that-motor-did-not-send")

	// A commit that arrived without its files gets them when it is checked out.
	w.Git("checkout", "-q", "HEAD~4")
	w.Write(testrig.Files{"big": "edited"})
	w.Run("exec 2>&1; git status --short; git show HEAD:big | wc -c; git remote; git commit -qam job").Prints(" M big\n1048576\n")

	w.Git("checkout", "-qf", "main")
	w.Configure(`"history_budget": "8MiB"`)
	w.Run(which).Prints("6 5 4 3 2 1 first\nyyyyyy")
}

func TestPartialCloneIsNeverFetchedInto(t *testing.T) {
	t.Parallel()
	w := gitWorld(t, world.Options{})
	for _, filter := range []string{"blob:none", "tree:0"} {
		scope := testrig.TempDir(t)
		dir := filepath.Join(scope, "app")
		gitLocally(t, w, scope, fmt.Sprintf("set -e\n%smkdir app; cd app; origin; git clone -q --sparse --filter=%s file://$PWD/../origin .", gitHelpers, filter))
		const questions = "exec 2>&1; git status; git diff; git log --format=%H; git describe"
		gitAgrees(t, w, scope, dir, questions, "")
		w.In(dir).Run("git show v1:a").Expect(128)
		gitLocally(t, w, dir, "git sparse-checkout set dir; echo edited >>dir/b")
		gitAgrees(t, w, scope, dir, questions, "")
	}
}

func TestDamagedRepositoryIsRefused(t *testing.T) {
	t.Parallel()
	w := gitWorld(t, world.Options{})
	const object = `object() { echo .git/objects/$(git rev-parse $1 | sed 's,..,&/,'); }; `
	for damage, says := range map[string]string{
		"rm -f $(object HEAD)":                           "HEAD is",
		"rm -f $(object HEAD:dir/b); echo x >dir/b":      "dir/b",
		"change a 1; rm -f $(object HEAD~)":              "git fsck",
		"f=$(object HEAD); rm -f $f; echo junk >$f":      "git fsck",
		"echo junk >.git/refs/heads/main":                "refs/heads/main",
		"head -c 100 .git/index >cut; mv cut .git/index": "git reset",
	} {
		dir := testrig.TempDir(t)
		gitLocally(t, w, dir, "set -e\n"+gitHelpers+object+"base; "+damage)
		w.In(dir).Run("true").Expect(200).Says("snapshot_failed", dir, says)
	}
}
