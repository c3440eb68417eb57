package e2e

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/daemon"
	"github.com/cortexkit/ck-motor/internal/testrig/vault"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// doctorFinds runs doctor, and returns the named check, which must have this verdict and hold text.
func doctorFinds(t *testing.T, w *world.World, name string, verdict wire.Verdict, text string) wire.Check {
	t.Helper()
	result := w.Motor("doctor", "--json")
	var named wire.Check
	for _, check := range cliDecode[struct{ Checks []wire.Check }](t, result.Stdout).Checks {
		if check.Name == name {
			named = check
		}
		if check.Verdict == wire.Failed && (check.Remedy == "" || exec.Command("sh", "-nc", check.Remedy).Run() != nil) {
			t.Errorf("the remedy is no shell command: %+v", check)
		}
	}
	if named.Verdict != verdict || !strings.Contains(named.Detail+"\n"+named.Remedy, text) {
		t.Fatalf("want %s %s with %q, got %v", name, verdict, text, result)
	}
	return named
}

func TestDoctorThroughTheDaemon(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	c := w.SetUpCortex(daemon.Options{})
	doctorFinds(t, w, "module", wire.Failed, "ck module status")

	// The vault is seen even where direct runs are not admitted.
	c.Vault.Answer(vault.PublicKey, vault.NotFound())
	c.StartModule("")
	c.AwaitHealth("runner_credential_missing")
	doctorFinds(t, w, "direct runs", wire.Failed, "admit_direct_exec")
	doctorFinds(t, w, "vault", wire.Failed, "ck auth mint-signing-key --id signing:ck-motor-ssh:1; ck auth grant")

	c.Vault.Answer(vault.PublicKey, "")
	c.Vault.Answer(vault.Sign, vault.NotFound())
	c.StartModule(admitDirect)
	doctorFinds(t, w, "vault", wire.Failed, "--operation sign && ck module restart ck-motor")

	c.Vault.Answer(vault.Sign, "")
	c.Vault.Rotate()
	knownHosts := testrig.ReadFile(t, w.Client.Path(".ssh/known_hosts"))
	w.Client.Write(testrig.Files{".ssh/known_hosts": ""})
	c.StartModule(admitDirect)
	doctorFinds(t, w, "host key", wire.Failed, "ssh alfonso-runner true")
	w.Client.Write(testrig.Files{".ssh/known_hosts": knownHosts})
	doctorFinds(t, w, "sign-in", wire.Failed, c.Vault.AuthorizedKey())
	w.Server.Authorize(c.Vault.AuthorizedKey())
	doctorFinds(t, w, "runner", wire.OK, "a job ran")
	w.Motor("doctor").OK()

	c.Motor.Stop()
	testrig.WriteFiles(t, c.Root, testrig.Files{"state.json": "{"})
	c.StartModule(admitDirect)
	doctorFinds(t, w, "storage", wire.Failed, "state.json")

	c.Motor.Stop()
	testrig.Check(t, os.Remove(c.File))
	w.Client.Setenv("SUBC_CONNECTION_FILE", c.File)
	doctorFinds(t, w, "daemon", wire.Failed, "ck daemon triage")
}

func TestDoctorWithoutTheDaemonsProbe(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	c := w.SetUpCortex(daemon.Options{NoProbe: true})
	c.Vault.Answer(vault.PublicKey, vault.Refusal("vault_locked", "transient"))
	c.StartModule("")
	doctorFinds(t, w, "vault", wire.Warning, "ck health ck-motor")
	c.StartModule(admitDirect)
	doctorFinds(t, w, "vault", wire.Failed, "runner_credential_unavailable")
}
