package listen

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/openssh"
)

// relay runs a command, given in base64, on the instance's relay host, with this account's ssh and our own stdin and
// stdout. So the client installs and greets that runner itself, and nothing is stored here.
func relay(ctx context.Context, instance Instance, args []string) error {
	if len(args) != 1 {
		return errors.New("`ck-motor runner relay` takes one encoded command")
	}
	command, err := base64.StdEncoding.DecodeString(args[0])
	if err != nil {
		return fmt.Errorf("decode the command to relay: %w", err)
	}
	settings, err := config.LoadRunner(config.RunnerPath(), instance.Name)
	if err != nil {
		return err
	}
	if settings.RelayHost == "" {
		return fmt.Errorf("instance %s has no relay_host in %s", instance.Name, config.RunnerPath())
	}
	// Nobody else would notice that the far machine has gone once our own client has.
	ssh, err := openssh.Command(ctx, settings.RelayHost, []string{"-o", "ServerAliveInterval=15"}, string(command))
	if err != nil {
		return err
	}
	ssh.Stdin, ssh.Stdout, ssh.Stderr = os.Stdin, os.Stdout, os.Stderr
	err = ssh.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exitStatus(exit.ExitCode())
	}
	return err
}
