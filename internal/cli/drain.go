package cli

import (
	"fmt"

	"github.com/spf13/cobra"
)

// drainCommand is drain or, with resume, its opposite.
func (a *app) drainCommand(resume bool) *cobra.Command {
	var host string
	cmd := &cobra.Command{
		Use:     "drain [options]",
		Short:   "Close a runner to new jobs, and let the others finish",
		Example: "  ck-motor drain --host buildbox\n  ck-motor ps --host buildbox\n  ck-motor resume --host buildbox",
		Args:    noArgs,
	}
	outcome := "%s is draining: it refuses new jobs until `ck-motor resume`, and `ck-motor ps` lists those that remain\n"
	if resume {
		cmd.Use, cmd.Short, outcome = "resume [options]", "Reopen a drained runner", "%s takes jobs\n"
	}
	addHostFlag(cmd, &host)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		host, err := serviceHost(cmd.Name(), host)
		if err != nil {
			return err
		}
		done := a.console.await("asking the runner")
		host, err = serviceDoor().Drain(cmd.Context(), host, resume)
		done()
		if err == nil {
			fmt.Fprintf(a.stdout, outcome, host)
		}
		return err
	}
	return cmd
}
