package e2e

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

// gitQuestions asks git what it must answer alike in the job and at home. The
// system's config is left out, so the job has no Git LFS.
const gitQuestions = `export GIT_CONFIG_NOSYSTEM=1 LC_ALL=C; exec 2>&1
ask() { echo "# git $*"; git "$@"; echo "status $?"; }
ask status
ask status --porcelain=v2 --branch --untracked-files=all
ask diff
ask diff --cached
ask diff HEAD --stat --
ask log --format='%H %h %P %T %s' --patch
ask describe --always --dirty
ask describe --tags --long --always
ask rev-parse HEAD --short HEAD
ask rev-parse --abbrev-ref HEAD '@{upstream}'
ask rev-parse --show-toplevel --is-shallow-repository --show-object-format
ask ls-files --stage -v
ask submodule foreach --quiet --recursive 'git rev-parse HEAD; git status; git diff; git log --oneline --patch'
`

// gitHelpers are for the scripts that set a checkout up.
const gitHelpers = `commit() { git add -A; git commit -qm "${1:-change}"; }
change() { echo "$2" >>"$1"; commit "$2"; }
base() { git init -q -b main "$@"; mkdir -p dir/deep other; seq 20 >a; echo b >dir/b; echo c >dir/deep/c; echo d >other/d; commit first; }
origin() { (mkdir ../origin; cd ../origin; base; git config uploadpack.allowFilter true; git tag -am v1 v1; change a 2; change other/d 3; change dir/b 4); }
diverge() { git checkout -qb side; change a side1; change dir/b side2; git checkout -q main; change a main1; }
`

// gitLocally runs a script in dir, as the caller.
func gitLocally(t *testing.T, w *world.World, dir, script string) string {
	t.Helper()
	cmd := w.Client.Command("bash", "-c", script)
	cmd.Dir = dir
	cmd.Env = append(cmd.Env, "GIT_EDITOR=true")
	return testrig.Output(t, cmd)
}

// gitWorld is a world whose caller has the global settings that the scripts need.
func gitWorld(t *testing.T, options world.Options) *world.World {
	t.Helper()
	w := newWorld(t, options)
	w.Client.Write(testrig.Files{".gitconfig": `[user]
name = Test
email = test@example.invalid
[protocol "file"]
allow = always
[gc]
auto = 0
[maintenance]
auto = false
`})
	return w
}

// gitFingerprint describes every file and directory below dir, times included.
func gitFingerprint(t *testing.T, dir string) (lines []string) {
	t.Helper()
	testrig.Check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		var content []byte
		if info.Mode().IsRegular() {
			content, err = os.ReadFile(path)
		}
		lines = append(lines, fmt.Sprintf("%s %v %v %x", path, info.Mode(), info.ModTime(), sha256.Sum256(content)))
		return err
	}))
	return lines
}

// gitAgrees asks the questions in a job and then at home, and checks that the
// job changed nothing below scope. after runs in the job, unheard.
func gitAgrees(t *testing.T, w *world.World, scope, dir, questions, after string) string {
	t.Helper()
	before := gitFingerprint(t, scope)
	remote := strings.TrimSuffix(w.For(t).In(dir).Run(questions+"\n{\n"+after+"\ntrue\n} >/dev/null 2>&1").OK().Stdout, "\n")
	if diff := cmp.Diff(before, gitFingerprint(t, scope)); diff != "" {
		t.Fatalf("the run changed the caller's files (-before +after):\n%s", diff)
	}
	local := gitLocally(t, w, dir, questions)
	if diff := cmp.Diff(strings.Split(local, "\n"), strings.Split(remote, "\n")); diff != "" {
		t.Fatalf("git's answers differ (-here +job):\n%s", diff)
	}
	return remote
}

func TestGitGivesTheCallersAnswers(t *testing.T) {
	t.Parallel()
	w := gitWorld(t, world.Options{})
	const lfs = `git lfs install --local --skip-repo; git lfs track '*.bin'; `
	const submodule = `(mkdir ../inner ../lib; cd ../inner; base; cd ../lib; base; git submodule add ../inner inner; commit)
		base; git submodule add ../lib vendor/lib; git submodule update --init --recursive; commit`
	for name, c := range map[string]struct {
		// A job runs after each step.
		steps []string
		// shows is part of the last answers, which proves that the steps made the state.
		shows string
		// also is further questions.
		also string
	}{
		"no commit": {steps: []string{"git init -q -b trunk", "echo a >a; echo b >b; git add a; echo more >>a"}, shows: "No commits yet"},
		"orphan":    {steps: []string{"base", "git checkout -q --orphan fresh"}, shows: "On branch fresh"},
		"staged": {steps: []string{
			"base; echo 1 >>a; git add a; echo 2 >>a; git rm -q dir/b; git mv other moved; rm dir/deep/c; mkdir new; echo n >new/n; ln -s a l; git add l",
			"chmod +x a; git rm -q --cached l; rm -r dir; echo file >dir", "commit",
		}, shows: "working tree clean"},
		"odd names": {steps: []string{`base; for n in 'a b' $'new\nline' $'bad\xff' a.b a0 dir.x dir-x; do echo 1 >"$n"; done; commit; echo 2 >>dir.x; git checkout -qb 'é"/x'`}, shows: `\377`},
		"upstream": {steps: []string{
			"origin; git clone -q ../origin .; git checkout -qb work --track origin/main; change a mine",
			"(cd ../origin; change dir/b theirs); git fetch -q",
		}, shows: "have diverged", also: "ask log --oneline origin/HEAD main --; ask merge-base HEAD origin/main; ask remote get-url origin"},
		"tags": {steps: []string{
			"base; git tag -am one v1; git tag light; diverge; git tag -am side v9 side", "git tag -am nested v2 v1; git tag blob HEAD:a; git pack-refs --all",
			"git checkout -q side", "git tag -d v9; git tag -am now rel/v3 HEAD~", "git checkout -q main; git merge -s ours side",
		}, shows: "rel/v3", also: "ask tag --merged HEAD -n"},
		"detached": {steps: []string{"origin; git clone -q ../origin .; git checkout -q v1", "git checkout -q origin/main", "git checkout -q HEAD~", "change a on"}, shows: "HEAD detached from"},
		"merge":    {steps: []string{"base; diverge; ! git merge side"}, shows: "both modified", also: "ask log --merge --oneline"},
		"rebase": {steps: []string{"base; diverge; git checkout -q side; ! git rebase -i main", "git rebase --abort; ! git rebase --apply main"},
			shows: "rebase in progress"},
		"cherry-pick": {steps: []string{"base; diverge; ! git cherry-pick side~ side", "git cherry-pick --abort; change a more; ! git revert HEAD~"}, shows: "currently reverting"},
		"bisect":      {steps: []string{"base; for i in 1 2 3 4; do change a $i; done; git bisect start HEAD HEAD~4"}, shows: "currently bisecting"},
		"flags": {steps: []string{
			"base; echo n >n; git add -N n; git update-index --assume-unchanged a; git update-index --skip-worktree dir/b other/d; echo x >>a; echo x >>dir/b; rm other/d",
			"git update-index --no-assume-unchanged a",
		}, shows: "S 100644"},
		"index 4":     {steps: []string{"base; git update-index --index-version 4; echo x >dir/deep/cc; git add -N ."}, shows: "dir/deep/cc"},
		"split index": {steps: []string{"base; git config splitIndex.maxPercentChange 100; git update-index --split-index", "echo 1 >>a; echo n >n; git add .; git rm -q dir/b"}, shows: "deleted:"},
		"sparse": {steps: []string{"base; git sparse-checkout set dir", "git sparse-checkout set --sparse-index other; change a 1; mkdir -p dir; echo u >dir/u"},
			shows: "You are in a sparse checkout"},
		"shallow":    {steps: []string{"origin; git clone -q --depth 1 file://$PWD/../origin .", "git fetch -q --deepen 1", "git fetch -q --unshallow --tags"}, shows: "v1-3-g"},
		"sha256":     {steps: []string{"base --object-format=sha256; git tag -am one v1; for i in $(seq 100); do echo $i >f$i; done; commit; git rm -q f*; commit", "diverge; ! git merge side"}, shows: "sha256"},
		"alternates": {steps: []string{"origin; git clone -q --shared ../origin .; change a mine"}, shows: "ahead of"},
		"replaced":   {steps: []string{"base; diverge; git replace --graft HEAD side", "git replace $(git rev-parse HEAD:other/d) $(echo swapped | git hash-object -w --stdin)"}, shows: "+swapped"},
		"grafted":    {steps: []string{"base; diverge; git rev-parse HEAD side | xargs >.git/info/grafts; git checkout -q --orphan far; commit far; git replace --graft side far; git checkout -q main"}, shows: " far\n"},
		"worktree":   {steps: []string{"origin; git -C ../origin worktree add -q -b linked $PWD; git config extensions.worktreeConfig true; git config --worktree status.short true; echo x >>a"}, shows: "branch.head linked"},
		"separate":   {steps: []string{"base --separate-git-dir=../apart; echo x >>a"}, shows: "modified:"},
		"settings": {steps: []string{
			`base; git config core.abbrev 12; git config core.fileMode false; chmod +x a; echo x >>dir/b; git config diff.noprefix true`,
			`echo '*.g' >../ignore; echo 'b -diff' >../attributes; printf '[core]\nexcludesFile=%s\nattributesFile=%s\n' $PWD/../ignore $PWD/../attributes >../more; git config include.path $PWD/../more; touch x.g; git add -f x.g; echo '*.e' >.git/info/exclude`,
		}, shows: "Binary files", also: "ask check-ignore y.g y.e"},
		"line ends": {steps: []string{`base; git config core.autocrlf true; rm -r a dir; git checkout -q .`, `printf 'x\r\n' >>a`}, shows: "+x", also: "ask ls-files --eol"},
		"filter": {steps: []string{
			`base; git config filter.up.clean 'tr a-z A-Z'; git config filter.up.smudge 'tr A-Z a-z'; echo '*.up filter=up' >.gitattributes; echo quiet >x.up; echo OTHER >y.up; commit`,
			"echo LOUDER >x.up", "echo quiet >x.up; echo other >y.up",
		}, shows: "working tree clean"},
		"lfs": {steps: []string{"base; " + lfs + "for i in $(seq 20); do seq $i 500 >$i.bin; done; commit", "echo x >>1.bin; touch 2.bin"}, shows: "+oid sha256:"},
		"submodules": {steps: []string{
			submodule, "cd vendor/lib; change a unpushed; echo dirty >>inner/a; " + lfs + "seq 9 >x.bin; git add x.bin .gitattributes",
			"git add vendor/lib; git -C vendor/lib/inner checkout -qb work",
		}, shows: "modified content", also: "ask submodule status --recursive"},
		"submodule removed": {steps: []string{submodule, "git submodule deinit -f --all", "git submodule update --init",
			"git rm -q --cached vendor/lib; rm vendor/lib/.git; commit"}, shows: "working tree clean", also: "ask -C vendor/lib rev-parse --show-toplevel 2>/dev/null"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scope := testrig.TempDir(t)
			testrig.WriteFiles(t, scope, testrig.Files{"app/": ""})
			dir, answers := filepath.Join(scope, "app"), ""
			for i, step := range c.steps {
				t.Logf("step %d", i)
				gitLocally(t, w, dir, "set -e\n"+gitHelpers+step)
				answers = gitAgrees(t, w, scope, dir, gitQuestions+c.also, "")
			}
			if !strings.Contains(answers, c.shows) {
				t.Errorf("the answers lack %q:\n%s", c.shows, answers)
			}
		})
	}
}
