// Package openssh is the one place that builds a command line for the system's ssh, and that reads its complaints.
package openssh

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/config"
)

// Command returns ssh set up to run remote on host as a plain, silent pipe, or to run nothing if remote is empty.
// How to reach the host and sign in is left to options and the user's config; of two values for one setting, ssh
// takes the first, so options also override the settings made here.
func Command(ctx context.Context, host string, options []string, remote string) (*exec.Cmd, error) {
	if err := config.CheckHost(host); err != nil {
		return nil, err
	}
	args := slices.Clone(options)
	for _, setting := range []string{
		// At a quieter level ssh keeps some failures to itself, such as that the ends share no cipher.
		"BatchMode=yes", "ConnectTimeout=10", "LogLevel=INFO",
		// Use a master that the user has open, but never become one: it would die with us, or outlive us.
		"ControlMaster=no",
		// What a config can ask for that suits a login but breaks a pipe.
		"RequestTTY=no", "RemoteCommand=none", "StdinNull=no", "ForkAfterAuthentication=no", "PermitLocalCommand=no",
		// The runner gets no way back to this machine.
		"ClearAllForwardings=yes", "ForwardAgent=no", "ForwardX11=no", "Tunnel=no",
		// Frames are compressed already.
		"Compression=no",
	} {
		args = append(args, "-o", setting)
	}
	if remote == "" {
		args = append(args, "--", host)
	} else {
		args = append(args, "-o", "SessionType=default", "--", host, remote)
	}
	cmd := exec.CommandContext(ctx, "ssh", args...)
	// A jump host's ssh does not inherit BatchMode. With no terminal and no askpass it cannot prompt either.
	cmd.Env = append(os.Environ(), "SSH_ASKPASS_REQUIRE=never")
	Isolate(cmd)
	return cmd, cmd.Err
}

// Setting returns the first value of a key, given in lower case, in what `ssh -G` printed, or "".
func Setting(settings, key string) string {
	for line := range strings.Lines(settings) {
		if value, ok := strings.CutPrefix(line, key+" "); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
