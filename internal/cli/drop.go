package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
)

func (a *app) dropCommand() *cobra.Command {
	var host, cwd string
	cmd := &cobra.Command{
		Use:   "drop [options]",
		Short: "Delete this checkout's workspace on the runner",
		Long: `Cancel this checkout's jobs and delete its workspace on the runner, build output included.
Nothing on this machine changes. The next run starts afresh.`,
		Example: "  ck-motor drop --host buildbox\n  ck-motor drop --cwd ~/src/deleted-worktree",
		Args:    noArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.drop(cmd.Context(), host, cwd) },
	}
	addHostFlag(cmd, &host)
	cmd.Flags().Var(one(&cwd, parsePath), "cwd", "drop the checkout that is, or was, at `PATH`")
	completeWith(cmd, "cwd", completeDirectories)
	return cmd
}

func (a *app) drop(ctx context.Context, host, cwd string) error {
	host, err := serviceHost("drop", host)
	if err != nil {
		return err
	}
	if cwd, err = workingDirectory(cwd); err != nil {
		return err
	}
	done := a.console.await("dropping the workspace")
	dropped, err := serviceDoor().Drop(ctx, host, cwd)
	done()
	if err != nil {
		return err
	}
	for _, jobID := range dropped.Outcome.CancelledJobs {
		fmt.Fprintf(a.stdout, "cancelled job_id=%s\n", jobID)
	}
	outcome := "%s has no workspace for %s\n"
	if dropped.Outcome.Dropped {
		outcome = "dropped %[2]s from %[1]s\n"
	}
	fmt.Fprintf(a.stdout, outcome, dropped.Host, printable(dropped.Workspace))
	return nil
}
