package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/registry"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

func TestSetupRunsAgainOnceTheFetchSucceeds(t *testing.T) {
	t.Parallel()
	r := registry.New(t)
	files := goProject(r, "v1.0.0")
	files[".motor.jsonc"] = "\ufeff{\r\n// any packages will do\r\n\"setup\": \"ls ~/go/pkg/mod/example.test >>~/runs || echo none >>~/runs\"}\r\n"
	w := registryWorld(t, r, files, "go")
	r.SetDown(true)
	w.Run("cat ~/runs").OK().Prints("none\n").Says("could not be fetched")
	r.SetDown(false)
	for range 2 {
		w.Run("cat ~/runs").OK().Prints("none\ndep@v1.0.0\n")
	}
	w.Write(testrig.Files{".motor.jsonc": `{"setup": "echo edited >~/runs"}`})
	w.Run("cat ~/runs").OK().Prints("edited\n")
}

func TestPyenvCanWriteItsShimsForOneWorkspace(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Server: testrig.ServerOptions{Files: testrig.Files{".pyenv/shims/pip": "the account's\n", ".pyenv/version": ""}}})
	w.Run("echo mine >$PYENV_ROOT/shims/pip && touch $PYENV_ROOT/shims/.pyenv-shim && ! touch $PYENV_ROOT/version").OK()
	w.In(w.Worktree("other").Dir).Run("cat $PYENV_ROOT/shims/pip").OK().Prints("the account's\n")
}

func TestSetup(t *testing.T) {
	t.Parallel()
	eachDoor(t, world.Options{Files: testrig.Files{
		".gitignore": "runs\n", "source": "mine\n", "deep/Gemfile.lock": "1",
		".motor.jsonc": `{"setup": "pwd >>runs; echo theirs >source; echo >made"}`,
	}}, func(t *testing.T, w *world.World) {
		ran := func(times int) {
			t.Helper()
			got := w.In(w.Path("deep")).Run("cd .. && test ! -e made && cat source runs").OK().Prints("mine\n" + strings.Repeat(w.Dir+"\n", times))
			if len(got.Terminal.WorkspaceChanges) > 0 {
				t.Errorf("the setup's changes count as the job's: %q", got.Terminal.WorkspaceChanges)
			}
		}
		ran(1)
		w.Write(testrig.Files{"other": ""})
		w.Kill(world.Runner)
		ran(1)
		w.Write(testrig.Files{"deep/Gemfile.lock": "2"})
		ran(2)
		w.Run("echo 3 >deep/Gemfile.lock").OK()
		ran(3)
		w.Run("echo 1 >Cargo.lock").OK()
		ran(3)
	})
}

func TestSetupThatFails(t *testing.T) {
	t.Parallel()
	eachDoor(t, world.Options{Files: testrig.Files{".motor.jsonc": `{"setup": "echo out of cheese; exit 96"}`}}, func(_ *testing.T, w *world.World) {
		for range 3 {
			w.Run("echo ran").OK().Prints("ran\n").Says("the setup for .motor.jsonc failed", "exit 96", "out of cheese")
		}
	})
}

func TestASetupsFailureIsToldLaterToo(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Files: testrig.Files{".motor.jsonc": `{"setup": "echo the cause; seq 5000; echo the end; false"}`}})
	job := w.Run("true").OK().JobID()
	w.Motor("attach", job).OK().Says("the setup for .motor.jsonc failed", "the cause", "the end")
	w.Motor("prepare").OK().Says("the cause", "prepared, but for the above")
}

func TestSetupThatHangs(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Files: testrig.Files{".motor.jsonc": `{"setup": "sh ./setup"}`, "setup": "exec sleep 7777"}})
	sleeping := func() bool { return strings.Contains(fmt.Sprint(w.Processes(world.Other)), "sleep 7777") }
	call := w.Start("echo ran")
	testrig.Eventually(t, "the setup to start", sleeping)
	w.Motor("cancel", call.JobID()).OK()
	call.Wait().Expect(203).Prints("")

	// A setup whose runner died must not run on beside the next job.
	call = w.Start("echo ran")
	testrig.Eventually(t, "the setup to start again", sleeping)
	w.Kill(world.Runner)
	call.Wait().Expect(200).Says("lost_to_restart")
	w.Write(testrig.Files{"setup": ":"})
	if quiet(t, w.Run("true").OK()); sleeping() {
		t.Error("the setup is still running")
	}
}
