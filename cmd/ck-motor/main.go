// Command ck-motor runs a command from a git checkout on another machine.
// The one program is the command line, the service, the CortexKit module and the runner.
package main

import (
	"os"

	"github.com/cortexkit/ck-motor/internal/cli"
	"github.com/cortexkit/ck-motor/internal/door/module"
	"github.com/cortexkit/ck-motor/internal/runner"
	"github.com/cortexkit/ck-motor/internal/runner/listen"
	"github.com/cortexkit/ck-motor/internal/runner/supervisor"
)

func main() { os.Exit(dispatch(os.Args[1:])) }

// dispatch picks the role before any of the command line is built, since a supervisor starts with every job.
func dispatch(args []string) int {
	switch {
	case len(args) > 1 && args[0] == "runner" && args[1] == "supervise":
		return supervisor.Main(args[2:])
	case len(args) > 0 && args[0] == "runner":
		return listen.Main(args[1:], runner.Open)
	case cli.WantsModule(args):
		return module.Main(args)
	}
	return cli.Main(args)
}
