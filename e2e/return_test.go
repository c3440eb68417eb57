package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

func expectLocal(t *testing.T, w *world.World, files testrig.Files) {
	t.Helper()
	for path, want := range files {
		if got, _ := os.ReadFile(w.Path(path)); string(got) != want {
			t.Errorf("%s holds %q here, want %q", path, got, want)
		}
	}
}

func TestFilesComeBackAfterAFailureAndAgainByFetch(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Files: testrig.Files{".gitignore": "dist/\n", "main.go": "untidy", "stale": "mine"}})
	r := w.Run(`echo failed >report.xml; mkdir -p dist/bin; echo one >dist/bin/app; chmod +x dist/bin/app
		echo tidy >main.go; rm stale; exit 23`, "--return", "report.xml", "--return", "dist", "--return", "*.absent")
	id := r.Expect(23).Says("fetch "+r.JobID(), "*.absent").JobID()
	expectLocal(t, w, testrig.Files{"report.xml": "failed\n", "dist/bin/app": "one\n", "main.go": "untidy"})
	if info, err := os.Stat(w.Path("dist/bin/app")); err != nil || info.Mode()&0o100 == 0 {
		t.Errorf("the program is not executable: %v", err)
	}

	// The files are the job's, whatever has happened to the workspace and to motor since.
	w.Remove("report.xml")
	w.Run("echo two >dist/bin/app", "--return", "dist/**").OK()
	expectLocal(t, w, testrig.Files{"dist/bin/app": "two\n"})
	w.Remove("dist")
	w.Kill(world.Runner)
	w.Kill(world.Service)
	w.Motor("fetch", id).OK()
	expectLocal(t, w, testrig.Files{"report.xml": "failed\n", "dist/bin/app": "one\n", "main.go": "tidy\n", "stale": "mine"})
}

func TestReturnedFileSparesALocalEdit(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Files: testrig.Files{".gitignore": "*.log\n", "tracked": "old", "untouched": "old"}})
	w.Write(testrig.Files{"run.log": "old"})
	gate := w.NewGate()
	call := w.Start("echo started; "+gate.Wait+"; echo job | tee tracked untouched run.log new", "--return", "*")
	call.Await("started")
	mine := testrig.Files{"tracked": "mine", "run.log": "mine", "new": "mine"}
	w.Write(mine)
	gate.Open()
	call.Wait().Says("tracked", "run.log", "new", "changed here")
	mine["untouched"] = "job\n"
	expectLocal(t, w, mine)
}

func TestAFileRemovedDuringItsJobComesBackOnlyByFetch(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Files: testrig.Files{"old.go": "untidy"}})
	job := strings.TrimSpace(w.Motor("run", "--detach", "--return", ".", "--", "echo tidy >old.go").OK().Stdout)
	w.Git("mv", "old.go", "new.go")
	w.Motor("attach", job).OK().Says("old.go", "deleted here")
	w.Motor("fetch", job).OK().Prints("old.go\n")
}

func TestOfOverlappingJobsTheLaterOnesFileStays(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Files: testrig.Files{".gitignore": "*.log\n"}})
	var jobs []string
	for _, text := range []string{"first", "second"} {
		jobs = append(jobs, strings.TrimSpace(w.Motor("run", "--detach", "--return", "t.log", "--", "echo "+text+" >t.log").OK().Stdout))
	}
	for _, job := range append(jobs, jobs[0]) {
		w.Motor("attach", job).OK()
	}
	expectLocal(t, w, testrig.Files{"t.log": "second\n"})
}

func TestReturningADirectoryOfSourcesSparesItsIgnoredFiles(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Files: testrig.Files{".gitignore": ".env\n*.xml\n/dist\n", "src/.env.example": "", "reports/.gitkeep": ""}})
	mine := testrig.Files{".env": "mine", "src/.env": "mine", "reports/a.xml": "mine", "dist/app": "mine"}
	w.Write(mine)
	w.Run("mkdir dist; echo job | tee .env src/.env reports/a.xml dist/app new.xml", "--return", ".").OK().Says(".env", "only copy")
	for _, glob := range []string{"*", "**/*", "src", "src/**", "s?c/*", "src/*.*"} {
		w.Run("true", "--return", glob).OK().Says("src/.env", "only copy")
	}
	mine["new.xml"] = "job\n"
	expectLocal(t, w, mine)

	// What motor brought is not the user's, until the user moves it or writes to it.
	w.Run("echo again >new.xml", "--return", ".").OK()
	expectLocal(t, w, testrig.Files{"new.xml": "again\n"})
	testrig.Check(t, os.Rename(w.Path("new.xml"), w.Path("kept.xml")))
	w.Run("echo job >kept.xml", "--return", ".").OK()
	expectLocal(t, w, testrig.Files{"kept.xml": "again\n"})
	testrig.Check(t, os.WriteFile(w.Path("new.xml"), []byte("mine"), 0o644))
	w.Run("true", "--return", ".").OK().Says("new.xml")
	expectLocal(t, w, testrig.Files{"new.xml": "mine"})

	w.Run("touch reports/index.html", "--return", ".", "--return", "reports", "--return", "dist", "--return", "src/.e*").OK()
	expectLocal(t, w, testrig.Files{".env": "mine", "src/.env": "job\n", "reports/a.xml": "job\n", "dist/app": "job\n"})
}

func TestJobCannotReturnTheRunnersFilesThroughALink(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Files: testrig.Files{".gitignore": "out\n", "dir/file": "mine"}})
	w.Runner.Write(testrig.Files{"private/file": "the account's"})
	private := testrig.Quote(w.Runner.Path("private"))
	w.Run("rm -r dir; ln -s "+private+" dir; mkdir out; ln -s "+private+" out/link", "--return", "dir/*", "--return", "out/link/*").
		OK().Says("dir/*", "out/link/*")
	w.Write(testrig.Files{"dir/file": "edited"})
	w.Run("cat dir/file").OK().Prints("edited")
	expectLocal(t, w, testrig.Files{"dir/file": "edited", "out/link/file": ""})
	if got := testrig.ReadFile(t, w.Runner.Path("private/file")); got != "the account's" {
		t.Errorf("the runner wrote %q through a job's link", got)
	}
}
