package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"
)

func (a *app) prepareCommand() *cobra.Command {
	var o runOptions
	cmd := &cobra.Command{
		Use:   "prepare",
		Short: "Warm this checkout's workspace ahead of its first run",
		Long: `Do everything that a run does before its command starts: install the runner, send the checkout
and its history, and fetch its dependencies.`,
		Example: "  git worktree add ../task && ck-motor prepare --cwd ../task",
		Args:    noArgs,
	}
	addHostFlag(cmd, &o.request.Host)
	o.addCheckoutFlags(cmd)
	a.addQuietFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		host, err := serviceHost("prepare", o.request.Host)
		if err != nil {
			return err
		}
		if err := a.complete(&o, route{host: host}); err != nil {
			return err
		}
		s, began := a.newSession(route{host: host}), time.Now()
		defer s.close()
		o.request.Job.Prepare = true
		if end := s.submit(cmd.Context(), o.request); end.status != 0 {
			return end
		}
		a.console.say(fmt.Sprintf("the workspace is ready (%s)", roughly(time.Since(began))))
		return nil
	}
	return cmd
}
