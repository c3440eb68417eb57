package supervisor

import (
	"os"
	"os/exec"
	"testing"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const tool = "#!/bin/sh\necho found\n"

func TestTheLoginPathIsFoundWhateverStartUpFilesDo(t *testing.T) {
	t.Parallel()
	const add = "export PATH=\"$HOME/my tools:$PATH\"\n"
	for name, c := range map[string]struct {
		shell string
		files testrig.Files
	}{
		"noisy":       {"bash", testrig.Files{".profile": add + "printf 'PATH=/x\\0motd'; exec >/dev/null 2>&1; cd /usr; sleep 1000 &\n"}},
		"asks":        {"bash", testrig.Files{".bash_profile": "read a; read b; cat; set -eu\n" + add}},
		"execs":       {"bash", testrig.Files{".profile": add + "exec /bin/dash\n"}},
		"interactive": {"bash", testrig.Files{".profile": ". ~/.bashrc\n", ".bashrc": "case $- in *i*) ;; *) return;; esac\n" + add}},
		"multiplexer": {"bash", testrig.Files{".profile": add + "case $- in *i*) exec sleep 1000;; esac\n"}},
		"dash":        {"dash", testrig.Files{".profile": add}},
		"zsh":         {"zsh", testrig.Files{".zshrc": "setopt noclobber\n" + add}},
		"fish":        {"fish", testrig.Files{".config/fish/config.fish": "set -x PATH ~/'my tools' $PATH\n", ".local/share/fish/generated_completions/": ""}},
		"tcsh":        {"tcsh", testrig.Files{".login": "setenv PATH \"$HOME/my tools:$PATH\"\n"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			shell, err := exec.LookPath(c.shell)
			testrig.Check(t, err)
			c.files["my tools/tool"] = tool
			b := newBench(t, c.files)
			testrig.Check(t, b.pool.Close())
			b.open(shell)
			want(t, b.holds("tool"), "found\n")
		})
	}
}

func TestAnAccountThatCannotLogInStillRunsJobs(t *testing.T) {
	t.Parallel()
	b := newBench(t, testrig.Files{".profile": "exit 3\n", "go/pkg/mod/": ""})
	verdicts := map[string]wire.Verdict{}
	for _, check := range b.pool.Check(b.context()) {
		verdicts[check.Name] = check.Verdict
		if check.Name == "toolchains" {
			mentions(t, check.Detail, "/git", "exit status 3")
		}
	}
	want(t, verdicts["sandbox"], wire.OK)
	want(t, verdicts["toolchains"], wire.Warning)
	entries, err := os.ReadDir(b.root)
	testrig.Check(t, err)
	want(t, len(entries), 1)
}

func TestToolchainsAreShownWithoutTheirCredentials(t *testing.T) {
	t.Parallel()
	b := newBench(t, testrig.Files{
		".profile": `PATH=~/.cargo/bin:~/.nvm/versions/node/v1/bin:~/.local/bin:~/.fly/bin:~/sdk/go/bin:~/linked/bin:$PATH:~:~/.ssh:/tmp:.` + "\n",

		".cargo/bin/shim": "#!/bin/sh\ncat $RUSTUP_HOME/settings.toml\n", ".rustup/settings.toml": "found\n",
		".cargo/credentials.toml": "secret", ".cargo/registry/cache/crate": "found\n",
		".cargo/config.toml": "[registries.x]\nindex = \"sparse+https://me:secret@r.test/\"\ntoken = \"secret\"\n",

		".nvm/versions/node/v1/bin/js": testrig.Symlink("../lib/node_modules/js/cli"), ".nvm/versions/node/v1/lib/node_modules/js/cli": tool,
		".nvm/versions/node/v1/etc/npmrc": "secret", ".nvm/.npmrc": "secret",
		".npmrc": "registry=https://me:secret@r.test/\n//r.test/:_authToken=secret\n", ".npm/_logs/log": "secret",

		".local/bin/pipx": testrig.Symlink("../share/pipx/venvs/x/bin/x"), ".local/share/pipx/venvs/x/pyvenv.cfg": "found\n",
		".local/share/pipx/venvs/x/bin/x": "#!/bin/sh\ncat $ACCOUNT/.local/share/pipx/venvs/x/pyvenv.cfg\n", ".local/share/other": "secret",
		".local/bin/dot": testrig.Symlink("../../dotfiles/dot"), "dotfiles/dot": tool, "dotfiles/private": "secret",
		".local/bin/key": testrig.Symlink("../../.ssh/key"), ".ssh/key": "secret",

		".fly/bin/fly": "#!/bin/sh\ncat $ACCOUNT/.fly/share/x\n", ".fly/share/x": "found\n", ".fly/config.yml": "secret",
		"sdk/go/bin/gopher": "#!/bin/sh\ncat $ACCOUNT/sdk/go/VERSION\n", "sdk/go/VERSION": "found\n", "sdk/go/pkg/tool/": "",
		"linked": testrig.Symlink("elsewhere"), "elsewhere/bin/far": tool,
		".config/go/env": "GOPROXY=https://me:secret@r.test,direct\n",
	})
	b.holds(`for tool in shim js pipx dot fly gopher far; do is "$($tool)" found; done
		is "$(cat ~/.cargo/registry/cache/crate)" found
		is "$npm_config_registry $GOPROXY" "https://r.test/ https://r.test,direct"
		grep 'sparse+https://r.test/' /.cargo/config.toml
		is "$(grep -Rls secret $ACCOUNT ~ /.cargo /proc/self/environ)" ''
		no touch $ACCOUNT/.cargo/bin/shim; no touch $ACCOUNT/.nvm/x`)
}

func TestASpareIsUsedOnlyWhileItIsRight(t *testing.T) {
	t.Parallel()
	b := newBench(t, testrig.Files{
		".profile": "PATH=~/bin:$PATH; . ~/more\n", "more": "", "late/late": tool, "sourced/sourced": tool, ".pyenv/version": "", "objects/o": "o",
	})
	testrig.WriteFiles(t, b.tree, testrig.Files{".git/objects/": ""})
	b.spec.Mounts = append(b.spec.Mounts, sandbox.Mount{Source: b.account + "/objects", Target: project + "/.git/objects"})
	prepare := func() *child {
		b.pool.Prepare(b.spec)
		s := b.pool.spares[0]
		<-s.built
		if s.child == nil {
			t.Fatal("no spare was built")
		}
		return s.child
	}
	write := func(dir string, files testrig.Files) func() { return func() { testrig.WriteFiles(t, dir, files) } }
	replace := func(dir string, files testrig.Files) func() {
		return func() {
			testrig.Check(t, os.RemoveAll(dir))
			testrig.WriteFiles(t, dir, files)
		}
	}

	spare := prepare()
	testrig.WriteFiles(t, b.tree, testrig.Files{"edited": "x"})
	testrig.WriteFiles(t, b.account, testrig.Files{"unrelated": "x"})
	b.pool.Check(b.context()) // logs in again, and finds nothing new
	r := b.start(Command{Script: "cat edited"})
	want(t, r.child, spare)
	want(t, r.succeeds(), "x")

	for _, c := range []struct {
		change func()
		script string
	}{
		{replace(b.tree, testrig.Files{"new": "", ".git/objects/": ""}), "test -e new"},
		{replace(b.tree+"/.git", testrig.Files{"objects/": ""}), "test -e .git/objects/o"},
		{replace(b.spec.Home, testrig.Files{"files/new": ""}), "test -e ~/new"},
		{write(b.account, testrig.Files{"bin/tool": tool}), "tool"},
		{write(b.account, testrig.Files{"bin/linked": testrig.Symlink("../late/late")}), "linked"},
		{write(b.account, testrig.Files{".profile": "PATH=~/late:$PATH; . ~/more\n"}), "late"},
		{write(b.account, testrig.Files{".pyenv/.pypirc": "secret"}), "no grep secret $ACCOUNT/.pyenv/.pypirc"},
		{func() {
			testrig.WriteFiles(t, b.account, testrig.Files{"new": "secret"})
			testrig.Check(t, os.Rename(b.account+"/new", b.account+"/.pyenv/.pypirc"))
			b.pool.Check(b.context())
		}, "no grep secret $ACCOUNT/.pyenv/.pypirc"},
		{write(b.account, testrig.Files{".npm/_cacache/x": ""}), "test -e ~/.npm/_cacache/x"},
		{func() { b.configure(func(r *config.Runner) { r.Env = map[string]string{"A": "b"} }) }, "is $A b"},
		{func() { b.configure(func(r *config.Runner) { r.Mounts = []string{b.account + "/unrelated"} }) }, "test -e $ACCOUNT/unrelated"},
		{func() { b.configure(func(r *config.Runner) { r.Mounts = nil }) }, "no test -e $ACCOUNT/unrelated"},
		{func() { b.spec.Network = true }, "test -n $https_proxy"},
		{func() { spare.process.kill(); <-spare.process.reaped }, "true"},
	} {
		spare = prepare()
		c.change()
		b.holds(c.script)
		if !spare.process.exited() {
			t.Fatalf("a spare outlived the change before %q", c.script)
		}
	}

	testrig.WriteFiles(t, b.account, testrig.Files{"more": "PATH=~/sourced:$PATH\n"})
	r = b.start(Command{Script: "sourced"})
	want(t, r.end().Outcome, exit(127))
	b.holds("sourced")

	spare = prepare()
	b.pool.Forget(b.root + "/on")
	want(t, spare.process.exited(), false)
	b.pool.Forget(b.root + "/one")
	want(t, spare.process.exited(), true)
	spare = prepare()
	testrig.Check(t, b.pool.Close())
	want(t, spare.process.exited(), true)
}

func TestSparesAreFewAndLeaveWorkspacesAlone(t *testing.T) {
	t.Parallel()
	b := newBench(t, testrig.Files{"objects/": ""})
	b.spec.Mounts = append(b.spec.Mounts, sandbox.Mount{Source: b.account + "/objects", Target: project + "/absent"})
	for range maxSpares + 2 {
		b.spec.Home = testrig.TempDir(t)
		b.pool.Prepare(b.spec)
	}
	want(t, len(b.pool.spares), maxSpares)
	for _, s := range b.pool.spares {
		<-s.built
	}
	_, err := os.Stat(b.tree + "/absent")
	want(t, os.IsNotExist(err), true)
}
