//go:build release

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

// TestRelease builds the committed source for every platform, which takes minutes on a cold cache; hence the build tag.
func TestRelease(t *testing.T) {
	clone := filepath.Join(testrig.TempDir(t), "ck-motor")
	in := func(dir, name string, args ...string) string {
		cmd := exec.Command(name, args...)
		cmd.Dir = dir
		return testrig.Output(t, cmd)
	}
	in("", "git", "clone", "-q", "file://"+cliSource(t), clone)
	in(clone, "goreleaser", "release", "--snapshot", "--clean", "--parallelism", "1")
	artifact := func(pattern string) string {
		paths, _ := filepath.Glob(filepath.Join(clone, "dist", pattern))
		if len(paths) != 1 {
			t.Fatalf("%s matches %q", pattern, paths)
		}
		return paths[0]
	}
	unpack := func(platform string) string {
		dir := testrig.TempDir(t)
		in(dir, "tar", "--strip-components=1", "-xzf", artifact("*_"+platform+".tar.gz"))
		return dir
	}
	runsAJob := func(t *testing.T, program string) *world.World {
		w := world.New(t, program, world.Options{})
		var record struct {
			Arch string `json:"runner_arch"`
		}
		w.Run("cat README").OK().Prints("hello\n").Decode(&record)
		cliEqual(t, "the runner's architecture", record.Arch, runtime.GOARCH)
		return w
	}
	servesAgents := func(t *testing.T, w *world.World) {
		cliEqual(t, "the output", cliAgentOn(t, w).job("run", cliArgs{"command": "cat README"}).Output, "hello\n")
	}

	t.Run("each archive carries every runner", func(t *testing.T) {
		for _, platform := range []string{"linux_amd64", "linux_arm64", "darwin_amd64", "darwin_arm64"} {
			listing := strings.Fields(in("", "tar", "-tzf", artifact("*_"+platform+".tar.gz")))
			for _, name := range []string{
				"ck-motor", "ck-motor-mcp", "completions/ck-motor.zsh", "skills/motor/SKILL.md", "runners/ck-motor-linux-amd64",
				"runners/ck-motor-linux-arm64", "runners/ck-motor-windows-amd64.exe", "runners/ck-motor-windows-arm64.exe",
			} {
				if !slices.ContainsFunc(listing, func(path string) bool { return strings.HasSuffix(path, "/"+name) }) {
					t.Errorf("%s lacks %s: %q", platform, name, listing)
				}
			}
		}
	})
	t.Run("archive, through a link", func(t *testing.T) {
		link := filepath.Join(testrig.TempDir(t), "ck-motor")
		testrig.Check(t, os.Symlink(filepath.Join(unpack("linux_"+runtime.GOARCH), "ck-motor"), link))
		servesAgents(t, runsAJob(t, link))
	})
	t.Run("Debian package", func(t *testing.T) {
		root := testrig.TempDir(t)
		in(root, "dpkg-deb", "-x", artifact("*_"+runtime.GOARCH+".deb"), root)
		in(root, "test", "-f", "usr/lib/ck-motor/runners/ck-motor-windows-amd64.exe")
		servesAgents(t, runsAJob(t, filepath.Join(root, "usr/bin/ck-motor")))
	})
	t.Run("go install", func(t *testing.T) {
		bin := testrig.TempDir(t)
		in(clone, "env", "GOBIN="+bin, "CGO_ENABLED=0", "go", "install", "./cmd/...")
		servesAgents(t, runsAJob(t, filepath.Join(bin, "ck-motor")))
	})
	t.Run("a client of another architecture installs the runner from its archive", func(t *testing.T) {
		other, emulator := "arm64", "qemu-aarch64"
		if runtime.GOARCH == other {
			other, emulator = "amd64", "qemu-x86_64"
		}
		dir := unpack("linux_" + other)
		emulated := filepath.Join(testrig.TempDir(t), "ck-motor")
		testrig.Check(t, testrig.WriteProgram(emulated, []byte("#!/bin/sh\nexec "+testrig.Quote(emulator, filepath.Join(dir, "ck-motor"))+` "$@"`)))
		w := world.New(t, emulated, world.Options{})
		// Without binfmt_misc an emulated program cannot start itself, so the test starts the service.
		service := w.Launch(w.Command("service", "serve"))
		testrig.Eventually(t, "the service", func() bool { return w.Motor("ps").Status == 0 })
		w.Run("cat README").OK().Prints("hello\n")
		installed := testrig.ReadFile(t, w.Runner.Path(".local/share/ck-motor/bin/ck-motor"))
		cliEqual(t, "the runner's being the archive's", installed == testrig.ReadFile(t, dir, "runners/ck-motor-linux-"+runtime.GOARCH), true)
		w.Motor("service", "stop").OK()
		service.Wait().OK()
	})
}
