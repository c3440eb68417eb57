package e2e

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door/service"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
	"github.com/cortexkit/ck-motor/internal/wire"
)

func TestThirtyCommandLinesStartOneService(t *testing.T) {
	t.Parallel()
	w := newReleaseWorld(t, world.Options{})
	held, inherited := cliPipe(t)
	var calls []*world.Call
	for i := range 30 {
		cmd := w.RunCommand(fmt.Sprint("echo ", i))
		cmd.ExtraFiles = []*os.File{inherited}
		calls = append(calls, w.Launch(cmd))
	}
	for i, call := range calls {
		call.Wait().OK().Prints(fmt.Sprintln(i))
	}
	dir, err := os.Readlink(fmt.Sprintf("/proc/%d/cwd", w.Only(world.Service).PID))
	testrig.Check(t, err)
	cliEqual(t, "the service's directory", dir, "/")
	cliEqual(t, "the number of starts", strings.Count(testrig.ReadFile(t, w.Client.Path(".local/state/ck-motor/service/service.log")), "msg=started"), 1)

	testrig.Check(t, inherited.Close())
	testrig.Check(t, held.SetDeadline(time.Now().Add(testrig.Patience)))
	if _, err := io.ReadAll(held); err != nil {
		t.Errorf("a starter's descriptor is still held: %v", err)
	}
	w.Motor("service", "stop").OK()
	w.Motor("service", "stop").OK().Prints("the service is not running\n")
}

func TestServiceUsesItsCallersEnvironment(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	cliWith(w, []string{"SSH_AUTH_SOCK=/first/agent", "ONLY_FIRST=1"}, "run", "--", "true").OK()
	first := w.Only(world.Service).PID

	bin := testrig.TempDir(t)
	testrig.WriteFiles(t, bin, testrig.Files{"ssh": "#!/bin/sh\necho \"Permission denied (publickey) by $SSH_AUTH_SOCK ${ONLY_FIRST-alone}\" >&2\nexit 255\n"})
	path := "PATH=" + bin + ":" + w.Client.Getenv("PATH")
	cliWith(w, []string{path, "SSH_AUTH_SOCK=/second/agent"}, "ps", "--host", "other").Expect(200).Says("by /second/agent alone")
	cliWith(w, []string{path}, "ps", "--host", "third").Expect(200).Says("by /second/agent alone")
	cliEqual(t, "the service", w.Only(world.Service).PID, first)
}

func TestNewerBuildReplacesTheService(t *testing.T) {
	t.Parallel()
	w := newReleaseWorld(t, world.Options{Embedded: true})
	// Builds without a version are ordered by their files' times.
	built := filepath.Join(testrig.TempDir(t), "ck-motor")
	goBuild := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", built, "../cmd/ck-motor")
	goBuild.Env = append(os.Environ(), "CGO_ENABLED=0")
	testrig.Output(t, goBuild)
	program := []byte(testrig.ReadFile(t, built))
	build := func(age time.Duration) *world.World {
		path, at := filepath.Join(testrig.TempDir(t), "ck-motor"), time.Now().Add(-age)
		testrig.Check(t, testrig.WriteProgram(path, program))
		testrig.Check(t, os.Chtimes(path, at, at))
		other := w.For(t)
		other.Binary = path
		return other
	}
	older, newer := build(2*time.Hour), build(time.Hour)

	gate := w.NewGate()
	call := older.Start("echo up; " + gate.Wait + "; exit 4")
	call.Await("up\n")
	first := w.Only(world.Service).PID
	newer.Motor("ps").OK()
	cliEqual(t, "the service, while it is in use,", w.Only(world.Service).PID, first)
	gate.Open()
	call.Wait().Expect(4)

	testrig.Eventually(t, "the service to be replaced", func() bool {
		newer.Motor("attach", call.JobID()).Expect(4).Prints("up\n")
		return w.Only(world.Service).PID != first
	})
	second := w.Only(world.Service).PID
	older.Run("true").OK()
	cliEqual(t, "the service, after an older build's run,", w.Only(world.Service).PID, second)
}

func TestUnreadableStoreIsReportedAndKept(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Embedded: true})
	const store = ".local/state/ck-motor/service/state.json"
	w.Client.Write(testrig.Files{store: "{broken"})
	w.Run("echo ran").Expect(200).Prints("").Says(w.Client.Path(store))
	cliContains(t, w.Motor("doctor").Expect(1).Stdout, "FAIL  service", w.Client.Path(store))
	cliEqual(t, "the store", testrig.ReadFile(t, w.Client.Path(store)), "{broken")
}

func TestManagingARunner(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Files: testrig.Files{".gitignore": "built\n"}})
	w.Motor("prepare").OK().Says("the workspace is ready")
	done := w.Run("touch built; exit 3").Expect(3).JobID()

	gate := w.NewGate()
	running := w.Start("echo up; " + gate.Wait)
	running.Await("up\n")
	queued := w.Start("ls built")
	queued.Await("waiting")
	report := cliDecode[service.Report](t, w.Motor("ps", "--json").OK().Stdout)
	var jobs []string
	for _, job := range report.Jobs {
		jobs = append(jobs, job.JobID+" "+string(job.State))
	}
	if want := []string{running.JobID() + " running", queued.JobID() + " queued", done + " terminal"}; report.Host != world.Host || !slices.Equal(jobs, want) {
		t.Errorf("ps lists %q on %q, want %q", jobs, report.Host, want)
	}
	cliContains(t, w.Motor("ps").OK().Stdout, "1 running, 1 waiting", "touch built; exit 3", "ls built", w.Dir)

	w.Motor("drain").OK()
	cliEqual(t, "the reason", w.Run("true").Expect(200).Terminal.Outcome.Reason, contract.RunnerDraining)
	cliContains(t, w.Motor("doctor").Expect(1).Stdout, "ck-motor resume --host buildbox")
	gate.Open()
	running.Wait().OK()
	queued.Wait().OK().Prints("built\n")
	w.Motor("resume").OK()

	w.Motor("drop").OK().Prints("dropped " + w.Dir + " from buildbox\n")
	w.Motor("drop").OK().Prints("buildbox has no workspace for " + w.Dir + "\n")
	w.Run("test ! -e built").OK()

	task := w.Worktree("task")
	w.In(task.Dir).Run("true").OK()
	testrig.Check(t, os.RemoveAll(task.Dir))
	w.Motor("drop", "--cwd", task.Dir).OK().Prints("dropped " + task.Dir + " from buildbox\n")
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Faults: true})
	examine := func(status int, args ...string) map[string]wire.Check {
		t.Helper()
		found := cliDecode[struct{ Checks []wire.Check }](t, w.Motor(append([]string{"doctor", "--json"}, args...)...).Expect(status).Stdout)
		checks := map[string]wire.Check{}
		for _, check := range found.Checks {
			if checks[check.Name] = check; check.Verdict == wire.Failed && check.Remedy == "" {
				t.Errorf("no remedy for %+v", check)
			}
		}
		return checks
	}
	checks := examine(0)
	for _, name := range []string{"config", "git", "service", "checkout", "file watcher", "ssh", "host key", "runner build", "sandbox", "toolchains", "disk", "clock", "round trip"} {
		if check, ok := checks[name]; !ok || check.Verdict == wire.Failed {
			t.Errorf("%s: got %+v among %+v", name, check, checks)
		}
	}

	w.RunnerFaults.SkewClock(3 * time.Hour)
	cliEqual(t, "the clock", examine(0)["clock"].Verdict, wire.Warning)
	w.RunnerFaults.SkewClock(0)

	w.Client.AddHost("stranger", w.Server, w.Server.Addr, "HostKeyAlias stranger", "StrictHostKeyChecking yes")
	cliEqual(t, "an unknown host key", examine(1, "--host", "stranger")["host key"].Verdict, wire.Failed)

	w.Write(testrig.Files{".motor.jsonc": `{"retrun": []}`})
	cliContains(t, examine(1)["checkout"].Detail, "did you mean return?")
	w.Configure(`"host": 1`)
	cliContains(t, examine(1)["config"].Remedy, w.Client.Path(".config/ck-motor/config.jsonc"))
}
