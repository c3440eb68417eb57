package direct

import (
	"runtime"
	"strings"

	"github.com/cortexkit/ck-motor/internal/client/credential"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/openssh"
	"github.com/cortexkit/ck-motor/internal/shell"
)

// remedies writes the commands that mend what Checks finds. Each can be pasted into a shell.
type remedies struct {
	module string
	// authorizedKey is empty if the module did not give it.
	authorizedKey string
}

func startDaemon() string {
	if runtime.GOOS == "darwin" {
		return `launchctl kickstart -k "gui/$(id -u)/cortexkit.subc" || ck daemon triage`
	}
	return "systemctl --user restart cortexkit-subc.service || ck daemon triage"
}

// ck returns a command of the launcher's about the module.
func (r remedies) ck(verb string) string { return "ck " + verb + " " + shell.Quote(r.module) }

func (r remedies) restart() string { return r.ck("module restart") }

func (r remedies) setKey(key string) string {
	return "${EDITOR:-vi} " + shell.Quote(config.ClientPath()) + " && " + r.restart() +
		`  # set "` + key + `": true, in the file that the module is given with --config`
}

func (r remedies) grant(operation string) string {
	return shell.Join("ck", "auth", "grant", "--principal", "reserved:"+r.module, "--selector-kind", "exact", "--selector", credential.ID, "--operation", operation)
}

// forFault names the check to which a code of the module's health belongs, and gives its remedy.
func (r remedies) forFault(code string) (name, remedy string) {
	const mint, vaultHealth = "ck auth mint-signing-key --id " + credential.ID, "ck health claustrum"
	switch credential.Code(code) {
	case credential.CredentialMissing:
		return "vault", mint + "; " + r.grant("read") + "; " + r.grant("sign")
	case credential.CredentialGrantRefused, credential.SignGrantRefused:
		return "vault", "ck auth grants; " + r.restart() + "  # if the key was retired, first: " + mint + " --replace"
	case credential.CredentialUnavailable:
		return "vault", vaultHealth + "  # start or unlock the vault"
	case credential.SignUnavailable:
		return "vault", vaultHealth + " && " + r.restart() + "  # once the vault is running and unlocked"
	case credential.SignMissing:
		return "vault", r.grant("sign") + " && " + r.restart()
	case credential.SignInvalidResponse:
		return "vault", r.restart()
	case credential.SSHConfigInvalid:
		return "ssh", "ssh -G " + credential.Alias + " >/dev/null && " + r.restart()
	case credential.AgentStopped:
		return "agent", r.restart()
	case credential.AgentStartFailed:
		return "agent", "df -h " + shell.Quote(config.DataHome())
	}
	if strings.Contains(code, "storage") {
		return "storage", r.restart() + "  # after mending what is named above"
	}
	return "health", r.ck("module stderr")
}

// forRefusal does the same for the refusal of a job.
func (r remedies) forRefusal(end contract.Terminal) (name, remedy string) {
	const ssh, own = "ssh " + credential.Alias + " ", "ck-motor doctor --host " + credential.Alias + "  # examines the runner, with your own key"
	switch cause := openssh.Diagnose(credential.Alias, end.RefusalDetail).Cause; {
	case end.Outcome.Reason == contract.RunnerDraining:
		return "runner", "ck-motor resume --host " + credential.Alias
	case end.Outcome.Reason != contract.Unreachable:
		return "runner", own
	case cause == openssh.HostKey:
		return "host key", ssh + "true  # accept the host key if its fingerprint is right"
	case cause == openssh.SignIn && r.authorizedKey != "":
		return "sign-in", "echo " + shell.Quote(r.authorizedKey) + " | " + ssh + "'umask 077; mkdir -p .ssh; { echo; cat; } >>.ssh/authorized_keys'"
	case cause == openssh.SignIn:
		return "sign-in", "ck auth public-key --id " + credential.ID + "  # add this key to the runner's authorized_keys"
	default:
		return "ssh", ssh + "true && " + r.restart()
	}
}
