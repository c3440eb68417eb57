package e2e

import (
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

func TestNothingOutlivesACancelOrATimeout(t *testing.T) {
	t.Parallel()
	const stubborn = `trap "" TERM; exec 9>held.lock; flock -n 9 || exit 1; setsid sleep 1000 & echo holding; sleep 1000`
	for _, killed := range []contract.Killed{contract.KilledCancel, contract.KilledDeadline} {
		t.Run(string(killed), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, world.Options{Files: testrig.Files{".gitignore": "*.lock\n"}})
			var result world.Result
			if killed == contract.KilledCancel {
				call := w.Start(stubborn)
				call.Await("holding")
				w.Motor("cancel", call.JobID()).OK()
				result = call.Wait()
			} else {
				result = w.Run(stubborn, "--timeout", "1")
			}
			if result.Status == 0 || result.Terminal.Killed != killed {
				t.Fatalf("want a job killed by %s, got %s: %v", killed, result.File, result)
			}
			for _, p := range w.Processes(world.Other) {
				if p.Args[0] == "sleep" {
					t.Errorf("%v outlived its job", p)
				}
			}
			w.Run("flock -n held.lock echo free").OK().Prints("free\n")
		})
	}
}

func TestAToolOnThePathOnlyThroughProfileIsFound(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Server: testrig.ServerOptions{Files: testrig.Files{
		".profile": "echo welcome; PATH=$HOME/tools/bin:$PATH\n", "tools/bin/first": "#!/bin/sh\necho one\n", "later/second": "#!/bin/sh\necho two\n",
	}}})
	w.Run("first").OK().Prints("one\n")
	w.Runner.Write(testrig.Files{".profile": "PATH=$HOME/later:$PATH\n"})
	w.Run("second; ! command -v first").OK().Prints("two\n")
}

func TestForbiddenUserNamespacesAreRefusedWithTheRemedy(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Embedded: true})
	// The limit belongs to a user namespace, so it binds only the service and the runner that this command starts.
	restricted := func(args ...string) world.Result {
		cmd := w.Client.Command("unshare", append([]string{
			"--user", "--map-current-user", "--keep-caps", "sh", "-ec", `echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"`, "sh", w.Binary,
		}, args...)...)
		cmd.Dir = w.Dir
		return w.Launch(cmd).Wait()
	}
	restricted("run", "--", "echo ran").Expect(200).Prints("").Says("user namespaces are forbidden", "user.max_user_namespaces=")
	if doctor := restricted("doctor"); doctor.Status == 0 || !strings.Contains(doctor.Stdout, "user.max_user_namespaces=") {
		t.Errorf("doctor names no remedy: %v", doctor)
	}
}

func TestAJobSeesNothingOfTheAccountOrItsSession(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Server: testrig.ServerOptions{Files: testrig.Files{".ssh/id_ed25519": "secret"}}})
	w.Run(`test ! -e ` + testrig.Quote(w.Runner.Home) + ` && ! env | grep ^SSH_`).OK()
	w.ConfigureRunner(`"mounts": ["~"], "env": {"FROM_RUNNER": "yes"}`)
	w.Run(`cd ` + testrig.Quote(w.Runner.Home) + ` && find .ssh .config/ck-motor .local/share/ck-motor -mindepth 1 && echo $FROM_RUNNER`).OK().Prints("yes\n")
}

func TestAJobPastItsMemorySaysWhyItStopped(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	w.Run(`perl -e '$x = "x"; $x x= 100e6; sleep 1000'`, "--memory", "32MiB").Expect(128+9).Says("32 MiB", "--memory")
}
