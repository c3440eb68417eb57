package e2e

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

func TestMakeRebuildsOnlyWhatWasEdited(t *testing.T) {
	t.Parallel()
	files := testrig.Files{
		".gitignore": "*.o\n",
		"Makefile":   "all: $(patsubst %.c,%.o,$(wildcard *.c))\n%.o: %.c\n\t@echo $<; cp $< $@\n",
	}
	for i := range 50 {
		files[fmt.Sprintf("s%02d.c", i)] = "first"
	}
	w := newWorld(t, world.Options{Files: files})
	if r := w.Run("make -s").OK(); strings.Count(r.Stdout, "\n") != 50 {
		t.Fatalf("the first build: %v", r)
	}
	w.Run("make -s").OK().Prints("")
	w.Write(testrig.Files{"s07.c": "again"})
	w.Run("make -s && cat s07.o").OK().Prints("s07.c\nagain")
	w.Commit("edit")
	w.Run("make -s").OK().Prints("")

	w.Kill(world.Runner)
	w.Kill(world.Service)
	w.Run("make -s").OK().Prints("")

	// What was built from a source that a job had changed must not pass for up to date.
	w.Run("sleep 0.02; echo job >s01.c; make -s").OK().Prints("s01.c\n")
	w.Run("make -s && cat s01.o").OK().Prints("s01.c\nfirst")
}

func TestTerminalRecordTellsWhatTheJobChanged(t *testing.T) {
	t.Parallel()
	files := testrig.Files{".gitignore": "*.log\ntarget/\n", "edited": "old", "deleted": "old", "locked/file": "old"}
	w := newWorld(t, world.Options{Files: files})
	record := w.Run(`echo new >edited; rm deleted; echo x >made; echo x >a.log; mkdir target; echo x >target/app
		git checkout -q -b side; chmod 0 locked/file locked; echo x >~/note; chmod 0 ~ .`).OK().Terminal
	if !slices.Equal(record.WorkspaceChanges, []string{"deleted", "edited", "made"}) {
		t.Errorf("workspace_changes: %q", record.WorkspaceChanges)
	}
	if u := record.UntrackedFiles; u == nil || !slices.Equal(u.Paths, []string{"made"}) || u.Truncated {
		t.Errorf("untracked_files: %+v", u)
	}
	if i := record.IgnoredWrites; i == nil || i.Count != 1 || !slices.Equal(i.SamplePaths, []string{"a.log"}) {
		t.Errorf("ignored_writes: %+v", i)
	}
	if g := record.GitStateChanged; g == nil || g.RefAfter == nil || *g.RefAfter != "refs/heads/side" {
		t.Errorf("git_state_changed: %+v", g)
	}

	next := w.Run("cat edited deleted locked/file a.log target/app ~/note; git status --short; test ! -e made")
	if record := next.OK().Prints("oldoldoldx\nx\nx\n").Terminal; len(record.WorkspaceChanges) > 0 || record.GitStateChanged != nil {
		t.Errorf("a job that changed nothing has the record %+v", record)
	}
	w.In(w.Worktree("other").Dir).Run("test ! -e ~/note").OK()
}

func TestLargeFileTravelsInBoundedMemoryAndThenAsEdits(t *testing.T) {
	t.Parallel()
	size := int64(testrig.Scale(t, "MOTOR_LARGE_FILE_MIB", 160)) << 20
	w := newReleaseWorld(t, world.Options{Files: testrig.Files{"a": "a"}, Link: true})
	f, err := os.Create(w.Path("large"))
	testrig.Check(t, err)
	defer f.Close()
	_, err = io.CopyN(f, rand.NewChaCha8([32]byte{}), size)
	testrig.Check(t, err)
	check := func() {
		t.Helper()
		w.Run("cksum <large").OK().Prints(w.Client.Shell("cksum <"+testrig.Quote(w.Path("large"))) + "\n")
	}
	check()
	for _, at := range []int64{size, size / 2} {
		_, err = f.WriteAt([]byte("an edit"), at)
		testrig.Check(t, err)
		w.Link.ResetStats()
		check()
		if up := w.Link.Stats().Up; up > 256<<10 {
			t.Errorf("an edit at %d sent %d bytes", at, up)
		}
	}
	for _, role := range []world.Role{world.Service, world.Runner} {
		if peak := w.Only(role).PeakMemory(); peak > 100<<20 {
			t.Errorf("the %s took %d MiB", role, peak>>20)
		}
	}
}

// The runner's state is on a file system of its own, so that nothing else moves its free space.
func TestTwentyWorktreesOnASmallDisk(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Files: testrig.Files{".gitignore": "out\n"}, Embedded: true, RunnerConfig: `"disk_floor": "8MiB"`})
	// The service, and the runner that it starts, stay in the namespace of this first command.
	w.Client.Shell(fmt.Sprintf(`cd %s && export disk=$XDG_DATA_HOME/ck-motor/embedded && mkdir -p -m 700 "${disk%%/*}" "$disk" &&
		unshare -Urm sh -ec 'mount -t tmpfs -o size=40m,mode=700 tmpfs "$disk"; exec unshare -U "$@" ck-motor run -- true' \
			sh --map-user="$(id -u)" --map-group="$(id -g)"`, testrig.Quote(w.Dir)))

	const build = "test -e out && echo warm; head -c 4M /dev/zero >out; "
	gate := w.NewGate()
	running := w.Start(build + "echo built; " + gate.Wait + "; wc -c <out")
	running.Await("built")
	var worktrees []*world.World
	for i := range 20 {
		worktrees = append(worktrees, w.In(w.Worktree(fmt.Sprint("w", i)).Dir))
		worktrees[i].Run(build).OK().Prints("")
	}
	worktrees[19].Run(build).OK().Prints("warm\n")
	worktrees[0].Run(build).OK().Prints("")

	w.ConfigureRunner(`"disk_floor": "38MiB"`)
	worktrees[0].Run("true").Expect(200).Says("runner_disk_full: free_bytes=")
	gate.Open()
	running.Wait().OK().Prints("built\n4194304\n")
}
