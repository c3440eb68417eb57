package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cortexkit/ck-motor/internal/client/snapshot"
	"github.com/cortexkit/ck-motor/internal/door/service"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

func TestDryRunSaysWhatStaysHome(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Files: testrig.Files{".gitignore": "*.db\n.env\n"}})
	w.Write(testrig.Files{"fixture.db": "rows", ".env": "SECRET=1", "notes\n.txt": "12345"})
	cliContains(t, w.Motor("run", "--dry-run", "--", "true").OK().Stdout, w.TreeHash(), `"notes\n.txt"  5 B`, "stays home:", `fixture.db  ignored by "*.db"`, ".env ")

	root := cliDecode[snapshot.Explanation](t, w.Motor("run", "--dry-run", "--json", "--include", "fixture.db").OK().Stdout).Roots[0]
	if len(root.LeftOut) != 1 || root.LeftOut[0].Path != ".env" || !slices.Contains(root.Untracked, snapshot.SizedFile{Path: "fixture.db", Size: 4}) {
		t.Errorf("got %+v", root)
	}
	cliEqual(t, "the number of links", len(w.Processes(world.SSH)), 0)

	const ls = "ls -d *.db .env 2>/dev/null; true"
	w.Run(ls).OK().Prints("")
	cliEqual(t, "the tree", *w.Run(ls, "--include", "fixture.db").OK().Prints("fixture.db\n").Terminal.TreeHash, root.TreeHash)
	w.Run(ls).OK().Prints("")
}

func TestReturnAndFetchVerbs(t *testing.T) {
	t.Parallel()
	shared := newWorld(t, world.Options{Files: testrig.Files{"sub/main.c": "old\n", "gone": "x"}})
	test := cliSubtests(t, shared)

	test("after a failure, and again on request", func(t *testing.T, w *world.World) {
		r := w.In(w.Path("sub")).Run("echo failed >report.xml; echo new >main.c; rm ../gone; exit 23", "--return", "*.xml").Expect(23)
		r.Says("brought back sub/report.xml", "ck-motor fetch "+r.JobID())
		cliEqual(t, "the files", w.Read("sub/report.xml")+w.Read("sub/main.c"), "failed\nold\n")

		w.Remove("sub/report.xml")
		w.Motor("fetch", r.JobID()).OK().Prints("sub/main.c\nsub/report.xml\n").Says("the job deleted gone")
		cliEqual(t, "the files", w.Read("sub/report.xml")+w.Read("sub/main.c")+w.Read("gone"), "failed\nnew\nx")
		w.Motor("fetch", r.JobID()).OK().Prints("").Says("already has")
	})
	test("never over a local edit", func(t *testing.T, w *world.World) {
		gate := w.NewGate()
		call := w.Start("echo theirs >sub/main.c; echo up; "+gate.Wait, "-q", "--return", "sub/main.c")
		call.Await("up\n")
		w.Write(testrig.Files{"sub/main.c": "mine\n"})
		gate.Open()
		r := call.Wait().OK().Says("sub/main.c was not brought back")
		var record struct{ Returned service.Fetched }
		r.Decode(&record)
		cliEqual(t, "the number skipped", len(record.Returned.Skipped), 1)
		w.Motor("fetch", r.Terminal.JobID).Expect(1)
		cliEqual(t, "the file", w.Read("sub/main.c"), "mine\n")
	})
	test("for a detached job, on attach", func(t *testing.T, w *world.World) {
		job := strings.TrimSpace(w.Motor("run", "--detach", "--return", "late", "--", "echo late >late").OK().Stdout)
		w.Motor("attach", job).OK()
		cliEqual(t, "the file", w.Read("late"), "late\n")
	})
	test("only inside the checkout", func(_ *testing.T, w *world.World) {
		w.Run("echo ran", "--return", "../x").Expect(200).Prints("").Says("outside the checkout")
		w.Motor("fetch", "0192a64a-1234-7000-8000-000000000001").Expect(200).Says("no such job")
	})
}

func TestWatch(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Files: testrig.Files{"state": "0\n", ".gitignore": "*.log\n"}})
	gate := w.NewGate()
	call := w.Launch(w.Command("run", "--watch", "--return", "stamp", "--result-file=result.json", "--",
		"cat state; date +%N | tee stamp >generated; "+gate.Wait+"; exit 3"))
	rests := func(n int) {
		t.Helper()
		testrig.Eventually(t, fmt.Sprint("run ", n, " to end"), func() bool { return strings.Count(call.Stderr(), "watching for changes") >= n })
	}

	// The saves fall within the first run, however slow this machine is.
	testrig.Eventually(t, "the first run", func() bool { return call.Stdout() != "" })
	for i := range 10 {
		w.Write(testrig.Files{"state": fmt.Sprintln(i + 1)})
	}
	gate.Open()
	rests(2)

	// None of these is a change. If one were, its run would come before the next, or be named with it.
	w.Write(testrig.Files{"build.log": "ignored"})
	stderr := call.Stderr()
	w.Motor("fetch", world.JobID(stderr[strings.LastIndex(stderr, "job_id="):])).OK().Prints("generated\n")
	w.Write(testrig.Files{"state": "11\n"})
	rests(3)
	cliEqual(t, "the number of runs that state alone set off", strings.Count(call.Stderr(), ": state changed; running again"), 2)

	// The edit falls between two services. A watch that came back before it would run for the returned stamp alone.
	call.Signal(syscall.SIGSTOP)
	w.Kill(world.Service)
	w.Write(testrig.Files{"state": "12\n"})
	call.Signal(syscall.SIGCONT)
	rests(4)
	call.Signal(os.Interrupt)
	call.Wait().Expect(3).Prints("0\n10\n11\n12\n")
}

func TestWatchSaysWhyTheCheckoutCannotBeSentAndResumes(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	call := w.Launch(w.Command("run", "--watch", "--", "echo ran"))
	ends := func(status, times int) {
		t.Helper()
		line := fmt.Sprintf("exit status %d; watching", status)
		testrig.Eventually(t, line, func() bool { return strings.Count(call.Stderr(), line) >= times })
	}
	ends(0, 1)
	// The file has its size before it enters the checkout.
	w.Client.Write(testrig.Files{"core": ""})
	testrig.Check(t, os.Truncate(w.Client.Home+"/core", 1<<40))
	testrig.Check(t, os.Rename(w.Client.Home+"/core", w.Path("core")))
	ends(200, 1)
	w.Remove("core")
	ends(0, 2)
	call.Signal(os.Interrupt)
	call.Wait().OK().Prints("ran\nran\n").Says("snapshot_failed", w.Path("core"))
}

func TestWatchFollowsTheSiblingsThatEachRunSends(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	lib := testrig.NewCheckoutAt(t, filepath.Join(filepath.Dir(w.Dir), "lib"), testrig.Files{"l": "one\n"})
	call := w.Launch(w.Command("run", "--watch", "--", "cat ../lib/l own 2>/dev/null"))
	prints := func(text string) {
		t.Helper()
		testrig.Eventually(t, "a run that prints "+text, func() bool { return strings.Contains(call.Stdout(), text) })
	}
	testrig.Eventually(t, "the first run", func() bool { return strings.Contains(call.Stderr(), "watching for changes") })
	w.Write(testrig.Files{".motor.jsonc": `{"siblings": ["../lib"]}`})
	prints("one")
	lib.Write(testrig.Files{"l": "two\n"})
	prints("two")
	w.Remove(".motor.jsonc")
	testrig.Check(t, os.RemoveAll(lib.Dir))
	for _, text := range []string{"three", "four"} {
		w.Write(testrig.Files{"own": text})
		prints(text)
	}
	call.Signal(os.Interrupt)
	call.Wait()
}
