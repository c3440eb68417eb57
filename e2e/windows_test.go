package e2e

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/daemon"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

// windowsCase is one step of TestWindows. The steps share a machine, since making one takes seconds.
type windowsCase struct {
	*testing.T
	w *world.World
	m *wineMachine
}

func (c windowsCase) start(script string, options ...string) *world.Call {
	c.Helper()
	return c.w.Start(script, windowsOptions(options...)...)
}

func (c windowsCase) run(script string, options ...string) world.Result {
	c.Helper()
	return c.start(script, options...).Wait()
}

func windowsOptions(more ...string) []string {
	return append([]string{"--host", wineHost, "--platform", "windows"}, more...)
}

// in moves to a new checkout.
func (c windowsCase) in(files testrig.Files) windowsCase {
	c.w = c.w.In(testrig.NewCheckout(c.T, files).Dir)
	return c
}

func windowsPath(prefix, path string) string { return prefix + strings.ReplaceAll(path, "/", `\`) }

func windowsExit(code int64) contract.Outcome {
	return contract.Outcome{Type: contract.WindowsExit, Code: code}
}

const windowsTestOutput = "tracked.txt=%s\nnew/untracked.txt=new\nPASS\n"

func TestWindows(t *testing.T) {
	t.Parallel()
	w, m := newWineWorld(t, world.Options{Files: testrig.Files{"tracked.txt": "old", "deleted.txt": "", ".gitignore": "*.out\n"}})
	w.Write(testrig.Files{"tracked.txt": "dirty", "new/untracked.txt": "new"})
	w.Remove("deleted.txt")
	for _, step := range []struct {
		name string
		test func(windowsCase)
	}{
		{"consent", windowsConsent},
		{"a test binary on a dirty checkout", windowsDirtyCheckout},
		{"the guide's commands", windowsGuide},
		{"statuses", windowsStatuses},
		{"Git Bash", windowsGitBash},
		{"the wrong platform", windowsWrongPlatform},
		{"names", windowsNames},
		{"paths", windowsPaths},
		{"input, environment and files back", windowsStreams},
		{"a terminal", windowsTerminal},
		{"a forwarded port", windowsForward},
		{"the end of a process tree", windowsProcessTree},
		{"a cut link and a killed runner", windowsSurvival},
		{"a file held open", windowsHeldFile},
		{"upgrade", windowsUpgrade},
		{"through the module", windowsModule},
	} {
		m.configure(wineCmd)
		if !t.Run(step.name, func(t *testing.T) { step.test(windowsCase{t, w.For(t), m}) }) {
			// A job that it left would hold up the rest.
			for _, supervisor := range m.running("runner supervise") {
				supervisor.Signal(os.Kill)
			}
		}
	}
}

func windowsConsent(c windowsCase) {
	c.m.configure("")
	c.run("echo ran").Expect(200).Prints("").Says("platform_unsupported", "no sandbox", "accept_no_sandbox", `\.config\ck-motor\runner.jsonc`)
	c.m.configure(wineCmd)
	c.run("echo ran").OK().Prints("ran\r\n")
	if report := c.w.Motor("doctor", "--host", wineHost).OK().Stdout; !strings.Contains(report, "Windows has none") {
		c.Errorf("doctor says: %s", report)
	}
}

func windowsDirtyCheckout(c windowsCase) {
	c.run("project.test.exe").OK().Prints(fmt.Sprintf(windowsTestOutput, "dirty"))
	c.run("probe write build.out kept & probe write tracked.txt scribble").OK()
	c.w.Write(testrig.Files{"tracked.txt": "edited"})
	c.m.link.ResetStats()
	r := c.run("project.test.exe && probe read build.out").OK().Prints(fmt.Sprintf(windowsTestOutput, "edited") + "kept")
	if sent := c.m.link.Stats().Up; sent > 16<<10 || r.Terminal.TreeHash == nil || *r.Terminal.TreeHash != c.w.TreeHash() {
		c.Errorf("one edit took %d bytes, and gave %s", sent, r.File)
	}
}

func windowsGuide(c windowsCase) {
	docStart(c.w, strings.Join(docScripts(c.T, docWithWindows), "")).Wait().OK()
}

func windowsStatuses(c windowsCase) {
	for code, status := range map[int64]int{0: 0, 3: 3, 255: 255, 256: 1, 1000: 1, 0xC0000005: 1} {
		if r := c.run(fmt.Sprint("probe exit ", code)).Expect(status); r.Terminal.Outcome != windowsExit(code) {
			c.Errorf("status %d arrived as %s", code, r.File)
		}
	}
}

func windowsGitBash(c windowsCase) {
	c.m.configure(`"accept_no_sandbox": true`)
	words := []string{"", "a b", "it's", "$HOME", "*", "two\nlines", `\\server\"share\`, "é"}
	c.w.Motor(append(append(append([]string{"run"}, windowsOptions()...), "--", "printf", "[%s]"), words...)...).
		OK().Prints("[" + strings.Join(words, "][") + "]")
	c.run(`read -r line <tracked.txt; echo "$line" ` + strings.Repeat(" ", 40000) + "; exit 7").Expect(7).Prints("edited\n")
	for _, code := range []int64{3, 1000} {
		if r := c.run(fmt.Sprint("exec probe exit ", code)); r.Terminal.Outcome != windowsExit(code) {
			c.Errorf("status %d came through bash as %v %s", code, r, r.File)
		}
	}
	c.m.configure(`"accept_no_sandbox": true, "shell": "no-such-shell"`)
	c.run("echo ran").Expect(200).Says("no-such-shell", "runner.jsonc")
}

func windowsWrongPlatform(c windowsCase) {
	c.w.Run("echo ran", "--host", wineHost).Expect(200).Prints("").Says("platform_unsupported")
	c.w.Run("echo ran", "--platform", "windows").Expect(200).Prints("").Says("platform_unsupported")
}

func windowsNames(c windowsCase) {
	bad := testrig.Files{"src/aux.c": "", "a:b": "", "Util.go": "", "util.go": "", "latest": testrig.Symlink("a")}
	c = c.in(bad)
	c.run("echo ran").Expect(200).Prints("").Says(`"src/aux.c"`, `"a:b"`, `"Util.go" and "util.go"`, `"latest" is a symbolic link`)
	for _, name := range []string{"src", "a:b", "Util.go", "latest"} {
		c.w.Remove(name)
	}
	c.w.Write(testrig.Files{"日本 é.txt": "unicode", "run.sh": "#!/bin/sh\n"})
	c.run(`probe read "日本 é.txt"`).OK().Prints("unicode")
	testrig.Check(c, os.Rename(c.w.Path("util.go"), c.w.Path("UTIL.go")))
	c.run("dir /b *.go").OK().Prints("UTIL.go\r\n")
}

func windowsPaths(c windowsCase) {
	parent := testrig.TempDir(c)
	deep := strings.Repeat("a-long-directory-name/", 14) + "file.txt"
	app := testrig.NewCheckoutAt(c, filepath.Join(parent, "my app"), testrig.Files{deep: "deep", "sub/x": "", ".gitignore": "/inner\n"})
	lib := testrig.NewCheckoutAt(c, filepath.Join(parent, "lib"), testrig.Files{"lib.txt": "sibling"})
	inner := testrig.NewCheckoutAt(c, app.Path("inner"), testrig.Files{"x": ""})
	in := func(dir string) windowsCase { return windowsCase{c.T, c.w.In(dir), c.m} }

	in(app.Path("sub")).run("probe where").OK().Prints(windowsPath(`C:\m`, app.Path("sub")) + "\n")
	in(app.Dir).run(`probe read `+deep+` && probe read ..\lib\lib.txt`, "--sibling", lib.Dir).OK().Prints("deepsibling")
	in(inner.Dir).run("probe where").OK().Prints(windowsPath(`C:\m\~2`, inner.Dir) + "\n")
	in(app.Dir).run(`probe read .git\HEAD`).OK().Prints(app.Read(".git/HEAD"))

	c.w.In(app.Dir).Motor("drop", "--host", wineHost).OK()
	if _, err := os.Stat(c.m.Path("wine/drive_c/m" + parent)); err == nil {
		c.Error("drop left the workspace's directory")
	}
}

func windowsStreams(c windowsCase) {
	var input []byte
	for i := range 1 << 20 {
		input = append(input, byte(i*i>>3))
	}
	cmd := c.w.RunCommand("probe copy", windowsOptions("-i")...)
	cmd.Stdin = strings.NewReader(string(input))
	c.w.Launch(cmd).Wait().OK().Prints(string(input)).Says("copied")
	c.run("probe copy").OK().Prints("")
	c.run("probe env GREETING & probe env SSH_CONNECTION & probe env OS", "--env", "GREETING=a b", "--env", "os=mine").OK().Prints("a b\n\nmine\n")

	c.run("probe write report.out failed & exit 23", "--return", "report.out").Expect(23)
	if got := c.w.Read("report.out"); got != "failed" {
		c.Errorf("the file came back as %q", got)
	}
}

func windowsTerminal(c windowsCase) {
	terminal := cliOnTerminal(c.T, c.w, c.w.RunCommand("probe console", windowsOptions("-t")...))
	terminal.see("width=117")
	terminal.Wait().OK()
}

func windowsForward(c windowsCase) {
	// Wine shares this machine's loopback. The kernel gives ports this low to no other test, so a free one stays free.
	var port int
	testrig.Eventually(c, "a free port", func() bool {
		port = 10000 + rand.IntN(20000)
		free, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		return err == nil && free.Close() == nil
	})
	gate, open := c.m.gate("forward")
	call := c.start(fmt.Sprint("probe serve ", port, " ", gate), "--forward", fmt.Sprint("0:", port))
	call.Await("listening\n")
	conn := dialForwarded(c.T, call)
	defer conn.Close()
	fmt.Fprint(conn, "this")
	testrig.Check(c, conn.CloseWrite())
	if answer, err := io.ReadAll(conn); string(answer) != "got this" {
		c.Errorf("the job answered %q (%v)", answer, err)
	}
	open()
	call.Wait().OK()
}

func windowsProcessTree(c windowsCase) {
	grow := func(options ...string) *world.Call {
		call := c.start("probe tree 2", options...)
		call.Await("grown")
		if got := c.m.running(" tree "); len(got) != 3 {
			c.Errorf("the job's processes are %v", got)
		}
		return call
	}
	stopped := func(r world.Result, why contract.Killed) {
		if r.Terminal.Killed != why || r.Terminal.Outcome == windowsExit(0) {
			c.Errorf("want %s, got %s", why, r.File)
		}
		c.m.await(c.T, " tree ")
	}
	call := grow()
	c.w.Motor("cancel", call.JobID()).OK()
	stopped(call.Wait().Expect(203), contract.KilledCancel)
	stopped(c.run("probe tree 2", "--timeout", "2").Expect(202), contract.KilledDeadline)

	c.run("probe tree 2 and-leave").OK()
	c.m.await(c.T, " tree ")

	call = grow()
	for _, supervisor := range c.m.running("runner supervise") {
		supervisor.Signal(os.Kill)
	}
	call.Wait().Expect(201)
	c.m.await(c.T, " tree ")
}

func windowsSurvival(c windowsCase) {
	var want strings.Builder
	for i := range 5000 {
		fmt.Fprintln(&want, i)
	}
	gate, open := c.m.gate("survival")
	first := c.start("probe count 5000 " + gate + " & exit 1000")
	first.Await("100\n")
	first.Signal(os.Kill)
	first.Wait()
	c.m.link.Cut()
	c.m.await(c.T, "runner connect")
	runners := c.m.running("runner serve")
	if len(runners) != 1 {
		c.Fatalf("after the session, the runners are %v", runners)
	}

	second := c.w.Launch(c.w.Command("attach", first.JobID()))
	second.Await("100\n")
	runners[0].Signal(os.Kill)
	testrig.Eventually(c, "a new runner", func() bool {
		now := c.m.running("runner serve")
		return len(now) == 1 && now[0].PID != runners[0].PID
	})
	open()
	second.Wait().Expect(1).Prints(want.String()).Says("status 1000")
	c.w.Motor("attach", first.JobID()).Expect(1).Prints(want.String())
}

func windowsHeldFile(c windowsCase) {
	held := c.in(testrig.Files{"held.txt": "one"})
	held.run("exit 0").OK()
	gate, open := c.m.gate("held")
	c.m.configure(wineCmd + `, "vcpus": 4`)
	holder := c.start("probe hold " + windowsPath(`C:\m`, held.w.Path("held.txt")) + " " + gate)
	holder.Await("holding")
	held.w.Write(testrig.Files{"held.txt": "two"})
	held.run("probe read held.txt").Expect(200).Prints("").Says("held.txt", "holds the file open")
	open()
	holder.Wait().OK()
	held.run("probe read held.txt").OK().Prints("two")
}

// windowsUpgrade replaces a program that is running, under a job.
func windowsUpgrade(c windowsCase) {
	gate, open := c.m.gate("upgrade")
	c.m.configure(wineCmd + `, "vcpus": 4`)
	first := c.start("probe count 102 " + gate)
	first.Await("100\n")
	first.Signal(os.Kill)
	first.Wait()
	c.w.Motor("service", "stop").OK()
	before := c.m.running("runner serve")

	for _, program := range []string{c.w.Binary, filepath.Join(filepath.Dir(c.w.Binary), "runners/ck-motor-windows-amd64.exe")} {
		linkMakeNewer(c.T, program)
	}
	c.in(testrig.Files{"x": ""}).run("exit 0").OK()
	testrig.Eventually(c, "the old runner to leave", func() bool { return !before[0].Alive() })
	open()
	if got := c.w.Motor("attach", first.JobID()).OK().Stdout; !strings.HasSuffix(got, "99\n100\n101\n") {
		c.Errorf("the job printed %q", got)
	}
}

func windowsModule(c windowsCase) {
	w := c.w
	cortex := w.SetUpCortex(daemon.Options{})
	start := func() *daemon.Caller {
		cortex.StartModule(`"admit_direct_exec": true, "advertise_extensions": true, "windows_runner_instance": "windows",
			"windows_runner_state_root": "` + w.Server.Path("windows") + `"`)
		cortex.AwaitHealth("")
		return cortex.Bind(daemon.AFT())
	}
	aft := start()
	submit := func(command string) *daemon.Stream {
		job := w.Job(command)
		job.Platform = new(contract.Windows)
		return aft.Run(job)
	}
	submit("echo ran").Refused(contract.PlatformUnsupported, "") // The instance is a Linux runner until it relays.
	w.ConfigureRunner(`"instances": {"windows": {"relay_host": "` + wineHost + `"}}`)
	aft = start()

	w.Write(testrig.Files{"tracked.txt": "relayed"})
	got := submit("project.test.exe && exit 1000").Wait()
	if got.Stdout != fmt.Sprintf(windowsTestOutput, "relayed") || got.Terminal.Outcome != windowsExit(1000) ||
		got.Accepted.Platform != contract.Windows || got.Started.PathMapping == nil ||
		got.Started.PathMapping.HostPrefix != "/" || !strings.HasPrefix(got.Started.PathMapping.GuestPrefix, `C:\m`) {
		c.Fatalf("got %q, %q", got.Stdout, got.Bodies)
	}
	w.Run("probe where", "--platform", "windows").OK().Prints(windowsPath(got.Started.PathMapping.GuestPrefix, w.Dir) + "\n")
	w.Run("uname").OK().Prints("Linux\n")

	stream := submit("probe tree 1")
	id := stream.Await("grown").Accepted.JobID
	stream.Detach()
	aft = start() // Only the stored job now says where it is.
	if status := daemon.Reply[contract.JobStatus](aft, aboutJob(contract.OpStatus, id)); status.State != contract.StateRunning {
		c.Errorf("the job is %+v", status)
	}
	health, err := cortex.Bind(daemon.HealthFlow()).Ask([]byte(`{"method":"runner.health","params":{"platform":"windows"}}`))
	if !strings.Contains(string(health), id) {
		c.Errorf("health is %s (%v)", health, err)
	}
	_, err = aft.Ask(aboutJob(contract.OpCancel, id))
	testrig.Check(c, err)
	if replay := aft.Attach(id, 0).Wait(); replay.Stdout != "grown\n" || replay.Terminal.Killed != contract.KilledCancel {
		c.Errorf("the replay is %q, %q", replay.Stdout, replay.Bodies)
	}
	c.m.await(c.T, " tree ")
}
