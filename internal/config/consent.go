package config

import (
	"fmt"
	"runtime"
)

// Consents fails on a machine that has no sandbox, until its operator has agreed to run jobs without one.
func (r *Runner) Consents() error {
	if runtime.GOOS != "windows" || r.AcceptNoSandbox {
		return nil
	}
	return fmt.Errorf(`Windows has no sandbox, so a job can do all that the runner's account can. `+
		`If this machine is kept for motor alone, agree to that by putting {"accept_no_sandbox": true} in %s`, RunnerPath())
}
