package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/door"
)

func (a *app) prepareCommand() *cobra.Command {
	var o runOptions
	cmd := &cobra.Command{
		Use:   "prepare [options]",
		Short: "Warm this checkout's workspace ahead of its first run",
		Long: `Do everything that a run does before its command starts: install the runner, send the checkout
and its history, fetch its dependencies, and run its setup, even if that has run before.`,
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
		return a.prepare(cmd.Context(), o.request)
	}
	return cmd
}

// prepare needs no follower: neither side keeps a record of it, so there is nothing to attach to or to cancel.
func (a *app) prepare(ctx context.Context, req client.Request) error {
	began := time.Now()
	req.Job.Prepare = true
	end := endf(exitRefused, "the runner gave no answer")
	verdict := "the workspace is ready"
	done := a.console.await("starting")
	err := serviceDoor().Run(ctx, req, client.Listener{Patience: door.Patience, Emit: func(e client.Event) error {
		switch {
		case e.Notice != nil:
			a.console.notice(*e.Notice)
		case e.Output != nil:
			a.console.say(strings.TrimSuffix(string(e.Output.Bytes), "\n"))
		case e.Result != nil:
			for _, note := range e.Result.Notes {
				a.console.warn(note)
			}
			if len(e.Result.Remarks) > 0 {
				verdict = "the workspace is prepared, but for the above"
			}
			end = endingOf(e.Result.Terminal)
		}
		return nil
	}})
	done()
	if err != nil {
		return err
	}
	if end.status == 0 {
		a.console.say(fmt.Sprintf("%s (%s)", verdict, roughly(time.Since(began))))
	}
	return end
}
