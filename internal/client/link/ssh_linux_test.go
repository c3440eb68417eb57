package link

import (
	"net"
	"os"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

func TestAnyLoginShellWithNoisyStartUpFiles(t *testing.T) {
	const noise = "echo Welcome; printf 'no newline'; head -c 20000 /dev/urandom; cd /\n"
	files := testrig.Files{".bashrc": noise, ".zshenv": noise, ".cshrc": noise, ".config/fish/config.fish": noise}
	for _, shell := range []string{"bash", "dash", "zsh", "fish", "tcsh"} {
		t.Run(shell, func(t *testing.T) {
			use(t, newBench(t, testrig.ServerOptions{Shell: shell, Files: files}).plain())
		})
	}
}

func TestStartUpFilesThatMeddle(t *testing.T) {
	for name, bashrc := range map[string]string{
		"asks a question":          "read -p 'Update now? ' answer",
		"becomes another shell":    "exec zsh",
		"loses PATH":               "PATH=/nowhere",
		"is strict and traces":     "set -euxC; umask 777",
		"prints in the background": "(for i in $(seq 200); do echo news || exit; sleep 0.01; done) 2>/dev/null &",
	} {
		t.Run(name, func(t *testing.T) {
			l := newBench(t, testrig.ServerOptions{Files: testrig.Files{".bashrc": bashrc + "\n"}}).plain()
			for i := 0; i < 100 && !t.Failed(); i++ {
				use(t, l)
			}
		})
	}
}

func TestAnAccountThatRunsNoCommands(t *testing.T) {
	b := newBench(t, testrig.ServerOptions{Shell: "/usr/sbin/nologin", Config: "Banner /etc/shells"})
	refused(t, b.plain(), StageShell, true, "account is currently not available", "ssh box uname")
}

func TestConfigMeantForLoginsDoesNotBreakTheLink(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	testrig.Check(t, err)
	t.Cleanup(func() { _ = taken.Close() })
	b := newBench(t, testrig.ServerOptions{},
		"RequestTTY force", "RemoteCommand tmux attach", "SessionType none", "StdinNull yes", "ForkAfterAuthentication yes",
		"LocalForward "+taken.Addr().String()+" "+taken.Addr().String(), "ExitOnForwardFailure yes",
		"PermitLocalCommand yes", "LocalCommand echo local", "LogLevel DEBUG3", "VisualHostKey yes",
		"ControlMaster auto", "ControlPath ~/.ssh/master", "ControlPersist 10m", "IgnoreUnknown UseKeychain", "UseKeychain yes")
	l := b.plain()
	use(t, l)
	l.Close()
	if left := b.client.Processes(); len(left) > 0 {
		t.Errorf("left on the client: %v", left)
	}
}

func TestTheUsersOpenMasterIsUsed(t *testing.T) {
	b := newBench(t, testrig.ServerOptions{}, "ControlMaster auto", "ControlPath ~/.ssh/master", "ControlPersist yes")
	b.client.Shell("ssh box true >/dev/null 2>&1")
	// As if signing in took a password.
	testrig.Check(t, os.Remove(b.client.Path(".ssh/id_ed25519")))
	l := b.plain()
	use(t, l)
	l.Close()
	b.client.Shell("ssh box true")
}

func TestFailuresOfSSH(t *testing.T) {
	t.Run("unknown host key", func(t *testing.T) {
		b := newBench(t, testrig.ServerOptions{}, "LogLevel QUIET")
		b.client.Write(testrig.Files{".ssh/known_hosts": ""})
		refused(t, b.plain(), StageHostKey, true, "Host key verification failed", "ssh box true")
	})
	t.Run("changed host key", func(t *testing.T) {
		b := newBench(t, testrig.ServerOptions{})
		known := testrig.ReadFile(t, b.client.Path(".ssh/known_hosts"))
		b.client.Write(testrig.Files{".ssh/known_hosts": strings.Replace(known, b.server.HostKey, b.client.PublicKey, 1)})
		if e := refused(t, b.plain(), StageHostKey, true, "has changed", "was really replaced"); len(e.Detail) > 1024 {
			t.Errorf("a refusal cannot hold these %d bytes", len(e.Detail))
		}
	})
	t.Run("refused key, password on offer", func(t *testing.T) {
		b := newBench(t, testrig.ServerOptions{Config: "PasswordAuthentication yes"})
		testrig.NewKey(t, b.client.Path(".ssh/id_ed25519"))
		refused(t, b.plain(), StageSignIn, true, "Permission denied (publickey,password)", "ssh-add")
	})
	t.Run("a jump host that would prompt", func(t *testing.T) {
		b := newBench(t, testrig.ServerOptions{})
		b.client.AddHost("inner", b.server, b.server.Addr, "ProxyJump box")
		b.client.Write(testrig.Files{".ssh/known_hosts": "", "askpass": "#!/bin/sh\nexec sleep 1000\n"})
		b.client.Setenv("SSH_ASKPASS", b.client.Path("askpass"))
		b.client.Setenv("DISPLAY", "unused")
		refused(t, b.link(Target{Host: "inner"}, 0), StageHostKey, true, "Host key verification failed")
	})
	t.Run("broken config", func(t *testing.T) {
		refused(t, newBench(t, testrig.ServerOptions{}, "Prot 22").plain(), StageConnect, true, "Bad configuration option: prot")
	})
	t.Run("no cipher in common", func(t *testing.T) {
		refused(t, newBench(t, testrig.ServerOptions{}, "Ciphers 3des-cbc").plain(), StageConnect, true, "no matching cipher")
	})
	t.Run("machine down", func(t *testing.T) {
		b := newBench(t, testrig.ServerOptions{})
		b.wire.Break(testrig.Cut)
		refused(t, b.plain(), StageConnect, false, "Connection", "machine is up")
	})
	t.Run("hosts are text", func(t *testing.T) {
		b := newBench(t, testrig.ServerOptions{})
		for _, bad := range []string{"-V", "box true", "", "box\n"} {
			refused(t, b.link(Target{Host: bad}, 0), StageConnect, true, "not an SSH destination")
		}
	})
}
