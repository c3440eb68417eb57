package e2e

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

// snapshotEdits writes shell source that makes random edits, most of which
// succeed. A few names are used for everything, so that the edits collide.
func snapshotEdits(random *rand.Rand, byJob bool) string {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	var script strings.Builder
	for range 1 + random.IntN(6) {
		path := func() string {
			return pick("", "", "a/", "b/", "a/b/", "out/") + pick("a", "b", "a.b", "x.o", "out", "é\\ f")
		}
		edits := []string{
			"echo $N > $P", "echo $N > $P", "echo $N > $P", "echo $N >> $P", "echo $N > $P; touch -d 2020-01-01 $P",
			"rm -rf $P", "rm -rf $P; echo $N > $P", "rm -rf $P; mkdir $P", "rm -rf $P; mkdir $P; echo $N > $P/a", "rm -rf $P; ln -s /proc/none$N $P",
			"mv -T $Q $P", "cp -aT $Q $P", "chmod u+x $P", "test -f $P && chmod a-x $P",
			`printf '%s\n' $R $R > $D/.gitignore`, `rm $D/.gitignore`,
		}
		if byJob {
			edits = append(edits, "chmod 0 $P", "chmod -R a-w $P", "chmod 777 $P", "rm -rf $P; mkfifo $P", "git init -q $P", "git add -A; git reset -q --hard")
		} else {
			edits = append(edits, "git add -f $P", "git rm -qr --cached $P", "git add -A; git commit -qm edit", `printf '%s\n' $R > .git/info/exclude`)
		}
		edit, target := "mkdir -p $D; "+pick(edits...), path()
		edit = strings.NewReplacer("$P", target, "$D", filepath.Dir(target), "$Q", path(), "$N", pick("1", "2", "33")).Replace(edit)
		for strings.Contains(edit, "$R") {
			edit = strings.Replace(edit, "$R", "'"+pick("*.o", "out/", "/a", "b", "!x.o", "!b", "a/*", "*", ".gitignore")+"'", 1)
		}
		fmt.Fprintf(&script, "{ %s; } 2>/dev/null\n", edit)
	}
	if random.IntN(4) == 0 { // last, since a link that comes and goes between two runs can hide a write
		fmt.Fprintf(&script, "ln -f %s a.b 2>/dev/null\n", pick("a/a", "b/a", "a/b/a"))
	}
	return script.String() + "true"
}

// snapshotBlobs lists the job's files as git ls-tree would, whatever their names' rules say.
const snapshotBlobs = `find . -path ./.git -prune -o -type l -printf '120000 %P\n' -o -type f -readable \
	\( -perm -100 -printf '100755 %P\n' -o -printf '100644 %P\n' \) 2>/dev/null >/tmp/files
n=0; while read -r mode f; do
	if [ $mode = 120000 ]; then n=$((n+1)); readlink -n "$f" >/tmp/link$n; echo /tmp/link$n; else echo "$f"; fi
done </tmp/files | git hash-object --no-filters --stdin-paths | paste - /tmp/files | sed -E 's/^(\w+)\t(\w+) /\2 blob \1\t/'`

// TestJobSeesTheCheckoutAfterAnyEdits interleaves random local edits with random
// writes by jobs. $MOTOR_SEED picks the sequence and $MOTOR_EDIT_ROUNDS its length.
func TestJobSeesTheCheckoutAfterAnyEdits(t *testing.T) {
	withAndWithoutWatcher(t, testrig.Files{".gitignore": "*.o\n", "a/b/a": "0", "b/a": "0"}, func(t *testing.T, w *world.World) {
		seed := testrig.Scale(t, "MOTOR_SEED", 1)
		random := rand.New(rand.NewPCG(uint64(seed), uint64(len(t.Name()))))
		for round := range testrig.Scale(t, "MOTOR_EDIT_ROUNDS", 40) {
			local, remote := snapshotEdits(random, false), snapshotEdits(random, true)
			t.Logf("seed %d, round %d, here:\n%s\nthen in the job:\n%s", seed, round, local, remote)
			edit := exec.Command("bash", "-c", local)
			edit.Dir, edit.Env = w.Dir, w.GitCommand().Env
			testrig.Output(t, edit)

			r := w.Run(snapshotBlobs + "\necho ---; git -c core.quotePath=false ls-files --others --exclude-standard || exit; {\n" + remote + "\n} >/dev/null").OK()
			want := w.TreeHash()
			if r.Terminal.TreeHash == nil || *r.Terminal.TreeHash != want {
				t.Fatalf("tree_hash is not git's %s: %v", want, r)
			}
			listing, others, _ := strings.Cut(r.Stdout, "---\n")
			seen := slices.Collect(strings.Lines(listing))
			files := w.Git("-c", "core.quotePath=false", "ls-tree", "-r", want) + "\n"
			for line := range strings.Lines(strings.TrimPrefix(files, "\n")) {
				if !slices.Contains(seen, line) {
					t.Fatalf("the job lacks %q; it has\n%s", line, listing)
				}
			}
			// Whatever else it has must be ignored, by git there or by a rule that stays here.
			for line := range strings.Lines(others) {
				if !strings.Contains(files, "\t"+line) && w.GitCommand("check-ignore", "--no-index", strings.TrimSuffix(line, "\n")).Run() != nil {
					t.Fatalf("the job has a stray file: %s", line)
				}
			}
		}
	})
}
