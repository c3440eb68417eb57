package link

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/cortexkit/ck-motor/internal/build"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/wire"
)

func (b *bench) expectNoUploads() {
	testrig.Eventually(b.t, "uploads to be removed", func() bool {
		left, err := filepath.Glob(b.server.Path(wire.RunnerBin + "/upload.*"))
		return err == nil && len(left) == 0
	})
}

func TestManyClientsInstallAtOnceAndTheNewestWins(t *testing.T) {
	const clients = 6
	b := newBench(t, testrig.ServerOptions{})
	var dials sync.WaitGroup
	for newer := range int64(clients) {
		l := b.link(Target{Host: host}, newer)
		dials.Go(func() {
			// A newer client may replace the runner under this one, which is no reason to give up.
			for range clients {
				_, _, err := l.Open(t.Context(), nil)
				if e, ok := err.(*Error); !ok { //nolint:errorlint // Open's errors are not wrapped.
					return
				} else if e.Permanent {
					t.Error(e)
				}
			}
			t.Error("never connected")
		})
	}
	dials.Wait()
	want := build.Current()
	want.Stamp += clients - 1
	if hello := use(t, b.plain()); hello.Build != want || hello.Installed != want {
		t.Errorf("got %+v, want %v", hello, want)
	}
	testrig.Eventually(t, "one runner", func() bool { return len(runners(b.server.Machine)) == 1 })
	b.expectNoUploads()
}

func TestOnlyANewerBuildUpgradesAndOnlyWhenNothingIsQueued(t *testing.T) {
	b := newBench(t, testrig.ServerOptions{})
	old := b.plain()
	first := use(t, old)
	if got := use(t, b.link(Target{Host: host}, -1)); got != first {
		t.Errorf("an older client changed %+v to %+v", first, got)
	}

	b.server.Write(testrig.Files{mainRoot + "/queued": ""})
	waiting := use(t, b.link(Target{Host: host}, 1))
	if waiting.PID != first.PID || !waiting.Installed.NewerThan(waiting.Build) {
		t.Errorf("with a queue, %+v became %+v", first, waiting)
	}

	testrig.Check(t, os.Remove(b.server.Path(mainRoot+"/queued")))
	testrig.Eventually(t, "the runner to leave with no further call", func() bool { return len(runners(b.server.Machine)) == 0 })
	second := use(t, b.link(Target{Host: host}, 1))
	if second.PID == first.PID || second.Build != waiting.Installed {
		t.Errorf("with no queue, %+v became %+v", waiting, second)
	}
	testrig.Eventually(t, "the old client to notice", func() bool { _, up := old.Connected(); return !up })
	if got := use(t, old); got != second {
		t.Errorf("the old client now has %+v", got)
	}
}

func TestAFailedUpgradeKeepsTheOldRunner(t *testing.T) {
	b := newBench(t, testrig.ServerOptions{})
	first := use(t, b.plain())
	testrig.Check(t, os.Chmod(b.server.Path(wire.RunnerBin), 0o500))
	if got := use(t, b.link(Target{Host: host}, 1)); got != first {
		t.Errorf("%+v became %+v", first, got)
	}
}

func TestADamagedProgramIsReplaced(t *testing.T) {
	b := newBench(t, testrig.ServerOptions{})
	program := testrig.ReadFile(t, os.Args[0])
	b.server.Write(testrig.Files{installed: program[:len(program)/8]})
	testrig.Check(t, os.Chmod(b.server.Path(installed), 0o700))
	use(t, b.plain())
}

func TestAnInterruptedInstallationLeavesNothing(t *testing.T) {
	b := newBench(t, testrig.ServerOptions{})
	l := b.plain()
	b.wire.BreakAfter(testrig.Up, 1<<20, testrig.Cut)
	refused(t, l, StageConnect, false)
	b.expectNoUploads()
	if _, err := os.Stat(b.server.Path(installed)); err == nil {
		t.Error("part of a program was installed")
	}
	use(t, l)
}

func TestAProgramThatChangedOnTheWayIsNotInstalled(t *testing.T) {
	b := newBench(t, testrig.ServerOptions{Files: testrig.Files{
		".bashrc": "PATH=$HOME/bin:$PATH\n", "bin/cat": "#!/bin/sh\n/bin/cat; echo more\n",
	}})
	refused(t, b.plain(), StageInstall, true, "arrived damaged")
	if _, err := os.Stat(b.server.Path(installed)); err == nil {
		t.Error("it was installed")
	}
}

func TestAProgramThatNeedsAnotherCLibraryGivesWayToAStaticOne(t *testing.T) {
	// The first program to arrive fails as the loader would.
	b := newBench(t, testrig.ServerOptions{Files: testrig.Files{
		".bashrc": "PATH=$HOME/bin:$PATH\n",
		"bin/cat": "#!/bin/sh\n[ -e ~/tried ] && exec /bin/cat\n/bin/cat >~/tried\necho 'echo GLIBC_9 not found >&2; exit 1'\n",
	}})
	if !build.LinksLibc() {
		refused(t, b.plain(), StageInstall, true, "GLIBC_9 not found")
		return
	}
	self, err := os.Executable()
	testrig.Check(t, err)
	released := filepath.Join(filepath.Dir(self), "runners")
	testrig.Check(t, os.Mkdir(released, 0o700))
	t.Cleanup(func() { testrig.Check(t, os.RemoveAll(released)) })
	testrig.Check(t, os.Symlink(self, filepath.Join(released, platform{runtime.GOOS, runtime.GOARCH}.fileName())))
	use(t, b.plain())
	b.expectNoUploads()
}

func TestFailuresOnTheRunnersMachine(t *testing.T) {
	t.Run("no place for the program", func(t *testing.T) {
		b := newBench(t, testrig.ServerOptions{Files: testrig.Files{".local": "a file"}})
		refused(t, b.plain(), StageInstall, true, "Not a directory", wire.RunnerBin)
	})
	t.Run("another system", func(t *testing.T) {
		b := newBench(t, testrig.ServerOptions{Files: testrig.Files{
			".bashrc": "PATH=$HOME/bin:$PATH\n", "bin/uname": "#!/bin/sh\necho FreeBSD amd64\n",
		}})
		if e := refused(t, b.plain(), StageInstall, true, "freebsd/amd64", "needs Linux"); e.Reason != contract.PlatformUnsupported {
			t.Errorf("the reason is %s", e.Reason)
		}
	})
	t.Run("the runner cannot start", func(t *testing.T) {
		b := newBench(t, testrig.ServerOptions{Files: testrig.Files{mainRoot + "/broken": "the ledger is unreadable"}})
		refused(t, b.plain(), StageStart, false, "the ledger is unreadable")
	})
	t.Run("a newer protocol", func(t *testing.T) {
		future := build.Info{Version: "v99.0.0"}
		hello, err := json.Marshal(wire.Hello{Protocol: wire.Protocol + 1, Build: future, Installed: future})
		testrig.Check(t, err)
		b := newBench(t, testrig.ServerOptions{Files: testrig.Files{
			installed: "#!/bin/sh\necho " + testrig.Quote(wire.WordHello.Marker(), string(hello)) + "\n",
		}})
		if e := refused(t, b.plain(), StageVersion, true, "v99.0.0", "Upgrade ck-motor"); e.Reason != contract.RunnerVersionMismatch {
			t.Errorf("the reason is %s", e.Reason)
		}
	})
}

func TestCommandsKeepToWhatEveryShellPassesOn(t *testing.T) {
	for _, rule := range []struct{ command, quote, forbidden string }{
		{posix.connect("--instance main"), "'", "'\\\n!&|<>"},
		{posix.install("upload.x", "--stamp 1"), "'", "'\\\n!"},
		{relayCommand("--instance far", windows.connect("--instance main")), "'", "'\\\n!"},
		{windows.connect("--instance main"), `"`, "\"$`\n"},
		{windows.install("upload.x", "--stamp 1"), `"`, "\"$`\n"},
	} {
		_, inner, _ := strings.Cut(strings.TrimSuffix(rule.command, rule.quote), rule.quote)
		if strings.ContainsAny(inner, rule.forbidden) {
			t.Errorf("one of %q is in %s", rule.forbidden, rule.command)
		}
	}
}
