package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/build"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Two versions of one length, so that a build of the first becomes one of the second without linking again.
const linkOldVersion, linkNewVersion = "v1.0.0-e2e.1", "v1.0.0-e2e.2"

func linkOldBuild() build.Info { return build.Info{Version: linkOldVersion} }

// linkClient builds ck-motor, as linkOldVersion, into dir.
func linkClient(t *testing.T, dir string) string {
	path := filepath.Join(dir, "ck-motor")
	testrig.Check(t, linkOldBuild().Compile(t.Context(), "./cmd/ck-motor", runtime.GOOS, runtime.GOARCH, path))
	return path
}

// linkMakeNewer replaces a program of linkOldVersion, as an upgrade would.
func linkMakeNewer(t *testing.T, program string) {
	newer := strings.ReplaceAll(testrig.ReadFile(t, program), linkOldVersion, linkNewVersion)
	testrig.Check(t, testrig.WriteProgram(program+".new", []byte(newer)))
	testrig.Check(t, os.Rename(program+".new", program))
}

func TestLinkFollowsTheUsersSSHConfig(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	jump := w.NewServer(testrig.ServerOptions{})
	w.Client.AddHost("jump", jump, jump.Addr)
	w.Client.AddHost("jumped", w.Server, w.Server.Addr, "ProxyJump jump")
	w.Client.AddHost("proxied", w.Server, w.Server.Addr, "ProxyCommand ssh -W %h:%p jump")
	w.Client.AddHost("real", w.Server, w.Server.Addr, "IdentityFile none", "IdentityAgent ~/agent")
	w.Server.Authorize(testrig.NewKey(t, w.Client.Path("key")))
	w.Client.Shell("eval $(ssh-agent -a ~/agent) >/dev/null; ssh-add -q key; rm key; echo $SSH_AGENT_PID >agent.pid")
	defer w.Client.Shell("kill $(cat agent.pid)")
	config := testrig.ReadFile(t, w.Client.Path(".ssh/config"))
	first, last, _ := strings.Cut(config, "Host real")
	w.Client.Write(testrig.Files{".ssh/config": "Include conf.d/*\n" + first, ".ssh/conf.d/work": "Host included-agent" + last})

	for _, host := range []string{"jumped", "proxied", "included-agent", "ssh://" + w.Server.User + "@" + w.Server.Addr} {
		w.Run("cat README", "--host", host).OK().Prints("hello\n")
	}
	if len(jump.Processes()) == 0 {
		t.Error("nothing goes through the jump host")
	}
}

func TestLinkRunsJobsWhateverTheLoginShell(t *testing.T) {
	for _, shell := range []string{"zsh", "fish", "tcsh", "dash"} {
		t.Run(shell, func(t *testing.T) {
			t.Parallel()
			const noise = "echo Welcome; umask 077\n"
			w := newBareWorld(t, world.Options{Server: testrig.ServerOptions{Shell: shell, Files: testrig.Files{
				".zshenv": noise, ".cshrc": noise, ".config/fish/config.fish": noise, ".profile": noise,
			}}})
			w.Run("stat -c %a README; echo ${BASH_VERSION:+bash}").OK().Prints("644\nbash\n")
		})
	}
}

func TestLinkRefusalsHaveSSHsWordsAndARemedy(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Link: true})
	refused := func(texts ...string) {
		t.Helper()
		w.Link.ResetStats()
		w.Run("echo ran").Expect(200).Prints("").Says(texts...)
		if tries := w.Link.Stats().Connections; tries != 1 {
			t.Errorf("a failure that cannot pass took %d connections to report", tries)
		}
	}
	known := testrig.ReadFile(t, w.Client.Path(".ssh/known_hosts"))
	w.Client.Write(testrig.Files{".ssh/known_hosts": ""})
	refused("Host key verification failed", "ssh buildbox true")
	w.Client.Write(testrig.Files{".ssh/known_hosts": known})
	key := testrig.NewKey(t, w.Client.Path(".ssh/id_ed25519"))
	refused("Permission denied (publickey)", "ssh-copy-id buildbox")
	w.Server.Authorize(key)
	w.Run("echo ran").OK().Prints("ran\n")
}

func TestLinkUpgradesARunnerUnderItsJobsButNotUnderAQueue(t *testing.T) {
	t.Parallel()
	w := world.New(t, linkClient(t, testrig.TempDir(t)), world.Options{})
	first, second := w.NewGate(), w.NewGate()
	detach := func(script string) string {
		return strings.TrimSpace(w.Motor("run", "--detach", "--", script).OK().Stdout)
	}
	running := detach("echo one; " + first.Wait + "; echo two")
	queued := detach("echo three; " + second.Wait + "; echo four; exit 4")

	w.Motor("service", "stop").OK()
	linkMakeNewer(t, w.Binary)
	if report := w.Motor("ps", "--json").OK().Stdout; !strings.Contains(report, linkOldVersion) {
		t.Errorf("with a job queued the runner became %s", report)
	}
	first.Open()
	w.Motor("attach", running).OK().Prints("one\ntwo\n")
	attached := w.Launch(w.Command("attach", queued))
	attached.Await("three")
	// A question that is under way as the runner leaves goes unanswered.
	testrig.Eventually(t, "the upgrade", func() bool { return strings.Contains(w.Motor("ps", "--json").Stdout, linkNewVersion) })
	second.Open()
	attached.Wait().Expect(4).Prints("three\nfour\n")
}

// The machine only claims to have the other processor, so that this one's builds run there.
func TestLinkFindsOrBuildsTheRunnerForAnotherProcessor(t *testing.T) {
	t.Parallel()
	other := map[string]string{"amd64": "arm64", "arm64": "amd64"}[runtime.GOARCH]
	dir := testrig.TempDir(t)
	w := world.New(t, linkClient(t, dir), world.Options{Server: testrig.ServerOptions{Files: testrig.Files{
		".bashrc": "PATH=$HOME/bin:$PATH\n", "bin/uname": "#!/bin/sh\necho Linux " + other + "\n",
	}}})
	wrapGo := func(script string) {
		testrig.Check(t, testrig.WriteProgram(filepath.Join(w.Client.Bin, "go"), []byte("#!/bin/sh\n"+script+"\n")))
	}
	wrapGo("echo no compiler here >&2; exit 1")
	w.Run("echo ran").Expect(200).Says("linux/"+other, "no compiler here", "release archive")

	goProgram, err := exec.LookPath("go")
	testrig.Check(t, err)
	caches := strings.Fields(testrig.Output(t, exec.Command("go", "env", "GOCACHE", "GOMODCACHE")))
	wrapGo(`[ "$GOARCH" = ` + other + ` ] && exec ` + testrig.Quote("env", "GOARCH="+runtime.GOARCH, "GOPROXY=off",
		"GOCACHE="+caches[0], "GOMODCACHE="+caches[1], "HOME="+os.Getenv("HOME"), "XDG_CONFIG_HOME=", goProgram) + ` "$@"`)
	w.Run("echo built").OK().Prints("built\n")

	wrapGo("exit 1")
	testrig.Check(t, os.Mkdir(filepath.Join(dir, "runners"), 0o755))
	testrig.Check(t, os.Rename(w.Server.Path(wire.RunnerBin+"/ck-motor"), filepath.Join(dir, "runners", "ck-motor-linux-"+other)))
	w.Kill(world.Runner)
	w.Run("echo found").OK().Prints("found\n")
}
