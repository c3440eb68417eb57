package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

const (
	wineLoader = "/usr/lib/wine/wine64"
	wineServer = "/usr/lib/wine/wineserver64"
	// wineHost is the alias of the Windows machine, on the client and on the world's Linux runner.
	wineHost = "winbox"
	// wineCmd is the config under which most jobs run: under Wine, Git Bash cannot fork.
	wineCmd = `"accept_no_sandbox": true, "shell": "cmd"`
)

// wineMachine is a Windows machine made of Wine behind a real sshd. All that works around Wine is here and in
// testdata/wine; the runner is the product's Windows build plus a small overlay.
type wineMachine struct {
	*testrig.Server
	t    *testing.T
	link *testrig.Link
	// profile is the account's profile directory, relative to the server's home.
	profile string
}

// newWineWorld returns a world whose client, installed as from a release archive, also knows a Windows machine.
func newWineWorld(t *testing.T, options world.Options) (*world.World, *wineMachine) {
	archive := testrig.TempDir(t)
	wineBuild(t, archive)
	w := world.New(t, linkClient(t, archive), options)

	env := `export WINEPREFIX=$HOME/wine WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml= LC_ALL=C.UTF-8 TMPDIR=$HOME` + "\n"
	login := filepath.Join(archive, "login")
	testrig.Check(t, testrig.WriteProgram(login, []byte("#!/bin/sh\n"+env+`SESSION_COMMAND=$2 exec `+wineLoader+` 'C:\windows\session.exe'`+"\n")))
	m := &wineMachine{Server: w.NewServer(testrig.ServerOptions{Shell: login}), t: t}
	m.Shell(env + "exec >/dev/null 2>&1; mkdir wine && " + wineServer + " -p && " + wineLoader + " wineboot -i")
	profiles, _ := filepath.Glob(m.Path("wine/drive_c/users/*/AppData"))
	profiles = slices.DeleteFunc(profiles, func(path string) bool { return strings.Contains(path, "/Public/") })
	m.profile = strings.TrimPrefix(filepath.Dir(profiles[0]), m.Home+"/")

	// MSYS2's bash is the one that Git for Windows ships.
	bash, err := exec.LookPath("bash.exe")
	testrig.Check(t, err)
	bash, err = filepath.EvalSymlinks(bash)
	testrig.Check(t, err)
	tool := testrig.ReadFile(t, archive, "tool.exe")
	const c = "wine/drive_c/"
	m.Write(testrig.Files{
		c + "windows/system32/bcryptprimitives.dll": testrig.ReadFile(t, archive, "prng.dll"),
		c + "windows/system32/tar.exe":              tool,
		c + "windows/session.exe":                   tool,
		c + "windows/probe.exe":                     tool,
		c + "Program Files/Git/bin/bash.exe":        testrig.ReadFile(t, bash),
		c + "Program Files/Git/bin/msys-2.0.dll":    testrig.ReadFile(t, filepath.Dir(bash), "msys-2.0.dll"),
	})
	w.Write(testrig.Files{"project.test.exe": tool})

	m.link = testrig.NewLink(t, m.Addr, 0)
	w.Client.AddHost(wineHost, m.Server, m.link.Addr)
	w.Server.KnowHost(wineHost, m.Server)()
	t.Cleanup(func() {
		if t.Failed() {
			log, _ := os.ReadFile(m.Path(m.profile + "/.local/share/ck-motor/runner/main/runner.log"))
			t.Logf("--- the Windows runner\n%s", log)
		}
	})
	return w, m
}

// wineBuild puts in dir the runner, the tool and the shim.
func wineBuild(t *testing.T, dir string) {
	source, err := world.Source()
	testrig.Check(t, err)
	data := filepath.Join(source, "e2e/testdata/wine")
	resident := filepath.Join(source, "internal/resident")
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {
		resident + "/wine.go":         data + "/resident.go.overlay",
		resident + "/pipe_windows.go": dir + "/pipe.go",
	}})
	testrig.Check(t, err)
	testrig.WriteFiles(t, dir, testrig.Files{
		"overlay.json": string(overlay),
		"pipe.go":      strings.Replace(testrig.ReadFile(t, resident, "pipe_windows.go"), "winio.ListenPipe(", "listenUnderWine(", 1),
	})
	for _, args := range [][]string{
		{"go", "build", "-overlay", dir + "/overlay.json", "-ldflags", "-s -w -checklinkname=0 " + linkOldBuild().LinkerFlags(),
			"-o", dir + "/runners/ck-motor-windows-amd64.exe", "./cmd/ck-motor"},
		{"go", "test", "-c", "-vet=off", "-ldflags", "-s -w", "-o", dir + "/tool.exe", data + "/tool"},
		{"x86_64-w64-mingw32-gcc", "-shared", "-o", dir + "/prng.dll", data + "/prng.c", "-ladvapi32"},
	} {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir, cmd.Env = source, append(os.Environ(), "CGO_ENABLED=0", "GOOS=windows", "GOARCH=amd64")
		testrig.Output(t, cmd)
	}
}

// configure replaces runner.jsonc with an object of these members.
func (m *wineMachine) configure(members string) {
	name := m.profile + "/.config/ck-motor/runner.jsonc"
	m.Write(testrig.Files{name + ".new": "{" + members + "}"})
	testrig.Check(m.t, os.Rename(m.Path(name+".new"), m.Path(name)))
}

// gate returns a Windows path that does not exist until open is called.
func (m *wineMachine) gate(name string) (path string, open func()) {
	return `C:\` + name, func() { m.Write(testrig.Files{"wine/drive_c/" + name: ""}) }
}

// running lists the processes whose command line holds text, shells aside.
func (m *wineMachine) running(text string) []testrig.Process {
	return slices.DeleteFunc(m.Processes(), func(p testrig.Process) bool {
		line := strings.Join(p.Args, " ")
		return !strings.Contains(line, text) || strings.Contains(line, "/c ")
	})
}

// await waits until no such process is left. Wine ends the Linux process a moment after the Windows one.
func (m *wineMachine) await(t *testing.T, text string) {
	t.Helper()
	testrig.Eventually(t, "the end of "+text, func() bool { return len(m.running(text)) == 0 })
}
