package credential

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/child"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/openssh"
)

// Alias is the SSH destination of the module's runner.
const Alias = "alfonso-runner"

// localTimeout bounds an ssh that talks to nothing beyond this machine.
const localTimeout = 3*time.Second + fault.Slack

// Command implements link.SSH with a session on the control master, which it
// starts if there is none and keeps at least until ctx ends. A credential fault
// is a *contract.Refusal. Our options come first, so extra cannot undo them.
func (i *Identity) Command(ctx context.Context, host string, extra []string, remote string) (*exec.Cmd, error) {
	if err := i.Check(ctx); err != nil {
		return nil, err
	}
	if _, err := os.Lstat(i.agent.dir.agentSocket()); err != nil {
		i.agentStopped(err)
	}
	m, err := i.useMaster(host)
	if err == nil {
		err = m.ensure(ctx, i.ctx)
		context.AfterFunc(ctx, func() { i.release(m) })
	}
	if fault, _ := i.Health(); fault != nil {
		return nil, fault.refusal()
	}
	if err != nil {
		return nil, err
	}
	return ssh(ctx, host, slices.Concat(m.options, extra), remote)
}

// Override signs in as the SSH config file at this path says, with no vault,
// agent or master. It is a test control.
type Override string

// Command implements link.SSH.
func (o Override) Command(ctx context.Context, host string, extra []string, remote string) (*exec.Cmd, error) {
	options := baseOptions(string(o), "IdentityAgent=none", "ControlPath=none")
	return ssh(ctx, host, append(options, extra...), remote)
}

// ssh returns an ssh that can reach neither the user's agent nor the daemon.
func ssh(ctx context.Context, host string, options []string, remote string) (*exec.Cmd, error) {
	cmd, err := openssh.Command(ctx, host, options, remote)
	if err != nil {
		return nil, err
	}
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return name == "SSH_AUTH_SOCK" || name == "SSH_AGENT_PID" || strings.HasPrefix(name, "SUBC_")
	})
	return cmd, nil
}

// askSSH runs an ssh that connects to nothing, and returns what it prints.
func askSSH(ctx context.Context, host string, options ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, localTimeout)
	defer cancel()
	cmd, err := ssh(ctx, host, options, "")
	if err != nil {
		return "", err
	}
	var stderr lastWords
	cmd.Stderr = &stderr
	out, err := child.Output(cmd)
	switch {
	case err == nil:
		return string(out), nil
	case ctx.Err() != nil:
		return "", errors.New("no answer in " + localTimeout.String())
	default:
		return "", errors.New(stderr.or(err))
	}
}

// baseOptions adds to those that openssh always sets, BatchMode and no
// forwarding among them.
func baseOptions(configFile string, settings ...string) []string {
	options := []string{"-F", configFile, "-o", "IdentitiesOnly=yes"}
	for _, setting := range settings {
		options = append(options, "-o", setting)
	}
	return options
}

func vaultOptions(agent, master runtimeDir, to destination) []string {
	return append(baseOptions(os.DevNull,
		"IdentityAgent="+literal(agent.agentSocket()),
		"ControlPersist=no",
		"ControlPath="+literal(master.masterSocket()),
		// Unlike -i, this takes an escaped path.
		"IdentityFile="+literal(agent.publicKey()),
		"HostName="+literal(to.hostName),
		"User="+quote(to.user),
	), "-p", to.port)
}

// literal keeps ssh from splitting an option's value or expanding % in it.
func literal(value string) string { return quote(strings.ReplaceAll(value, "%", "%%")) }

func quote(value string) string {
	if !strings.ContainsAny(value, " \t\"'\\#") {
		return value
	}
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value) + `"`
}

// destination is all that is taken from the user's SSH config.
type destination struct{ hostName, user, port string }

func resolve(ctx context.Context, host string) (destination, error) {
	out, err := askSSH(ctx, host, "-G")
	if err != nil {
		return destination{}, fmt.Errorf("ssh -G %s: %w", host, err)
	}
	to := destination{openssh.Setting(out, "hostname"), openssh.Setting(out, "user"), openssh.Setting(out, "port")}
	if to.hostName == "" || to.user == "" || to.port == "" {
		return destination{}, fmt.Errorf("ssh -G %s left out the host name, user or port", host)
	}
	return to, nil
}

// lastWords keeps the end of what an ssh says on stderr.
type lastWords []byte

func (w *lastWords) Write(p []byte) (int, error) {
	const kept = 512
	all := append(*w, p...)
	*w = slices.Clone(all[max(0, len(all)-kept):])
	return len(p), nil
}

// or returns the words on one line, or err's if there were none.
func (w *lastWords) or(err error) string {
	if words := strings.Fields(string(*w)); len(words) > 0 {
		return strings.Join(words, " ")
	}
	return fmt.Sprint(err)
}
