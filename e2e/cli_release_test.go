//go:build release

package e2e

import (
	"fmt"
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
	scripts := docScripts(t, docWithRelease)
	if len(scripts) != 3 {
		t.Fatalf("the test knows three blocks, and there are %q", scripts)
	}
	// The page is written for amd64.
	fromArchive, fromPackage := docReplace(t, scripts[0], "amd64", runtime.GOARCH), docReplace(t, scripts[1], "amd64", runtime.GOARCH)
	in(clone, "env", "GOFLAGS="+os.Getenv("MOTOR_RELEASE_GOFLAGS"), "bash", "-ec", scripts[2])
	dist := filepath.Join(clone, "dist")
	artifact := func(pattern string) string {
		paths, _ := filepath.Glob(filepath.Join(dist, pattern))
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
	findsItsCompanions := func(t *testing.T, w *world.World) {
		testrig.WriteFiles(t, w.Client.Bin, testrig.Files{"go": "#!/bin/sh\nexit 1\n"}) // so that none can be built
		cliEqual(t, "the output", cliAgentOn(t, w).job("run", cliArgs{"command": "cat README"}).Output, "hello\n")
		w.Configure(`"pools": {"team": {"address": "unix://` + w.Client.Path("absent") + `"}}`)
		w.Run("true", "--host", world.PoolHost).Expect(200).Says("Nomad, for pool team", "no such file")
	}

	t.Run("each archive carries every runner", func(t *testing.T) {
		for _, platform := range []string{"linux_amd64", "linux_arm64", "darwin_amd64", "darwin_arm64"} {
			listing := strings.Fields(in("", "tar", "-tzf", artifact("*_"+platform+".tar.gz")))
			for _, name := range []string{
				"ck-motor", "ck-motor-mcp", "ck-motor-nomad", "completions/ck-motor.zsh", "skills/motor/SKILL.md", "runners/ck-motor-linux-amd64",
				"runners/ck-motor-linux-arm64", "runners/ck-motor-windows-amd64.exe", "runners/ck-motor-windows-arm64.exe",
			} {
				if !slices.ContainsFunc(listing, func(path string) bool { return strings.HasSuffix(path, "/"+name) }) {
					t.Errorf("%s lacks %s: %q", platform, name, listing)
				}
			}
		}
	})
	t.Run("archive, through a link", func(t *testing.T) {
		user := testrig.NewClient(t)
		user.Shell("set -e; cd " + testrig.Quote(dist) + "\n" + fromArchive)
		findsItsCompanions(t, runsAJob(t, user.Path(".local/bin/ck-motor")))
	})
	t.Run("Debian package", func(t *testing.T) {
		root := releaseAsRoot(t, artifact("*_"+runtime.GOARCH+".deb"), fromPackage)
		in(root, "ls", "usr/lib/ck-motor/runners/ck-motor-windows-amd64.exe", "etc/apparmor.d/ck-motor")
		findsItsCompanions(t, runsAJob(t, filepath.Join(root, "usr/bin/ck-motor")))
	})
	t.Run("go install", func(t *testing.T) {
		bin := testrig.TempDir(t)
		in(clone, "env", "GOBIN="+bin, "CGO_ENABLED=0", "go", "install", "./cmd/...")
		findsItsCompanions(t, runsAJob(t, filepath.Join(bin, "ck-motor")))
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

const releaseAptConfig = `Dir "%[1]s/";
APT::Get::Assume-Yes "true";
APT::Sandbox::User "root";
DPkg::Options { "--root=%[1]s"; "--log=%[1]s/var/log/dpkg.log"; };
`

// releaseAsRoot runs a script beside a package, and returns the directory that apt and dpkg took for "/". They are the
// real ones, and know of this machine's git and ssh but of no source. sudo gives an unprivileged account root in a user
// namespace, so that nothing else can be changed.
func releaseAsRoot(t *testing.T, deb, script string) string {
	m := testrig.NewServer(t, testrig.ServerOptions{}).Machine
	root := m.Path("root")
	files := testrig.Files{
		"bin/sudo": "#!/bin/sh\nexec unshare --map-root-user --net \"$@\"\n",
		"apt.conf": fmt.Sprintf(releaseAptConfig, root),
		"root/var/lib/dpkg/status": testrig.Output(t, exec.Command("dpkg-query", "-W", "-f",
			"Package: ${Package}\nStatus: ${Status}\nArchitecture: ${Architecture}\nVersion: ${Version}\n\n", "git", "openssh-client")) + "\n",
	}
	m.Write(files)
	testrig.Check(t, os.Link(deb, m.Path(filepath.Base(deb))))
	m.Shell("mkdir -p root/{etc/apt/{apt.conf.d,preferences.d},var/{cache/apt,lib/apt/lists,lib/dpkg/{info,updates},log/apt}}")
	m.Setenv("APT_CONFIG", m.Path("apt.conf"))
	m.Setenv("PATH", m.Path("bin")+":/usr/sbin:/usr/bin:/sbin:/bin")
	m.Shell("set -e\n" + script)
	return root
}
