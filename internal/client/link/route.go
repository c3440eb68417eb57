package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/openssh"
)

// route is how commands get to a runner's machine.
type route struct {
	dialect dialect
	// relay is the machine behind the target, if the target only passes its link on.
	relay string
	// unshared avoids the user's SSH master, which hangs for minutes once its network has gone.
	unshared bool
}

// start runs a command on the route's machine.
func (d *dialer) start(ctx context.Context, r route, command string) (*process, error) {
	flags, err := instanceFlags(d.Target)
	if err != nil {
		return nil, d.permanent(StageConnect, err, "")
	}
	if r.relay != "" {
		command = relayCommand(flags, command)
	}
	var options []string
	if r.unshared {
		options = []string{"-o", "ControlPath=none"}
	}
	p, err := startProcess(ctx, func(ctx context.Context) (*exec.Cmd, error) {
		cmd, err := d.SSH.Command(ctx, d.Target.Host, options, command)
		if err == nil {
			openssh.PreferFastCipher(ctx, cmd)
		}
		return cmd, err
	})
	_, refused := errors.AsType[*contract.Refusal](err)
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return nil, d.permanent(StageConnect, err, "Install the OpenSSH client.")
	case refused:
		return nil, d.failure(StageSignIn, err)
	case err != nil:
		return nil, d.failure(StageConnect, err)
	}
	if r.dialect == posix {
		// A start-up file that reads a line would wait for ever, and one that ends in `exec zsh` drops the command
		// and reads its input instead. Copies of the command satisfy both, and we skip those that are left.
		_, _ = io.WriteString(p.stdin, strings.Repeat(command+"\n", 3))
	}
	return p, nil
}

// explain ends a process whose handshake broke off with cause, and says why. If ssh is not to blame, the failure is
// put down to stage, with that remedy.
func (d *dialer) explain(p *process, r route, cause error, stage Stage, remedy string) *Error {
	silent := errors.Is(cause, os.ErrDeadlineExceeded)
	if silent {
		p.close()
	}
	status, words := p.finish(), p.words()
	host, where := d.Target.Host, ""
	if r.relay != "" {
		host, where = r.relay, "From "+d.Target.Host+", which relays to "+r.relay+": "
	}
	if silent {
		silence := fmt.Errorf("no answer in %v (%w)", answerTimeout, os.ErrDeadlineExceeded)
		if words != "" {
			silence = fmt.Errorf("%w after: %s", silence, words)
		}
		return d.failure(StageConnect, silence).withRemedy(where + "Check that `ssh " + host + " true` ends without waiting for input.")
	}
	if status != openssh.FailureStatus && status >= 0 {
		return d.permanent(stage, errors.New(cmp.Or(words, fmt.Sprint("the command ended with status ", status))), remedy)
	}
	diagnosis := openssh.Diagnose(host, words)
	e := d.failure(StageConnect, errors.New(cmp.Or(words, "the connection broke"))).withRemedy(where + diagnosis.Remedy)
	e.Permanent = diagnosis.Permanent
	switch diagnosis.Cause {
	case openssh.HostKey:
		e.Stage = StageHostKey
	case openssh.SignIn:
		e.Stage = StageSignIn
	case openssh.Network, openssh.Name, openssh.Config:
	}
	return e
}
