package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/door"
	"github.com/cortexkit/ck-motor/internal/door/service"
)

func (a *app) fetchCommand() *cobra.Command {
	var (
		args   jobArgs
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "fetch JOB_ID [options]",
		Short: "Bring back a job's returned files and the sources that it changed",
		Long: `Bring a finished job's files into the checkout that it came from: those that matched its --return,
and the sources that it changed, as a formatter or generator does.

A file that you have edited since is never replaced, and nothing is deleted.
Exits 1 if a file could not be put in place.`,
		Example: `  ck-motor run -- gofmt -w .
  ck-motor fetch JOB_ID`,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.fetch(cmd.Context(), args, asJSON) },
	}
	args.addTo(cmd)
	addJSONFlag(cmd, &asJSON)
	return cmd
}

func (a *app) fetch(ctx context.Context, args jobArgs, asJSON bool) error {
	job := door.Job{Ticket: client.Ticket{JobID: args.jobID}}
	if r, err := routeOfJob(ctx, serviceDoor(), args.jobID); err != nil {
		return err
	} else if r.daemon {
		return serviceOnly("fetch")
	}
	if args.secretFile != "" {
		job.Secret = new(readSecretFile(args.secretFile))
	}
	done := a.console.await("fetching files")
	fetched, err := serviceDoor().Fetch(ctx, job, false)
	done()
	if asJSON {
		err = errors.Join(err, writeJSON(a.stdout, fetched))
	} else {
		for _, path := range fetched.Written {
			fmt.Fprintln(a.stdout, showPath(path))
		}
		a.reportLeftAlone(fetched)
	}
	switch {
	case err != nil:
		return err
	case len(fetched.Skipped) > 0:
		return ending{status: exitFindings}
	case len(fetched.Written) == 0 && len(fetched.Same) > 0:
		a.console.say("the checkout already has the job's " + count(len(fetched.Same), "file"))
	case len(fetched.Written)+len(fetched.Deleted) == 0:
		a.console.say("the job left nothing to bring back")
	}
	return nil
}

func (a *app) reportLeftAlone(fetched service.Fetched) {
	for i, file := range fetched.Skipped {
		if i == longestList {
			a.console.warn(fmt.Sprintf("nor were %d more", len(fetched.Skipped)-i))
			break
		}
		a.console.warn(fmt.Sprintf("%s was not brought back: %s", showPath(file.Path), file.Why))
	}
	if len(fetched.Deleted) > 0 {
		a.console.say("the job deleted " + somePaths(fetched.Deleted) + "; nothing is deleted here")
	}
}

// collect brings back what an ended job was asked to return, and says what else there is.
// A failure here does not change the job's exit status.
func (f *follower) collect(ctx context.Context, result *client.Result) {
	if f.route.daemon {
		return
	}
	again := "ck-motor fetch " + result.Terminal.JobID
	if result.Returned > 0 {
		done := f.console.await("bringing back " + count(result.Returned, "file"))
		err := f.interruptibly(ctx, func(ctx context.Context) error {
			fetched, err := serviceDoor().Fetch(ctx, f.job, true)
			f.returned = &fetched
			return err
		})
		done()
		if len(f.returned.Written) > 0 {
			f.console.say("brought back " + somePaths(f.returned.Written))
		}
		f.reportLeftAlone(*f.returned)
		if err != nil {
			f.console.warn(fmt.Sprintf("not all files came back: %v; to try again: %s", err, again))
		}
	}
	if result.Kept > 0 {
		changed := count(result.Kept, "file")
		// The record also lists files that were deleted or have come back already.
		if paths := result.Terminal.WorkspaceChanges; len(paths) == result.Kept {
			changed = somePaths(paths)
		}
		f.console.say(fmt.Sprintf("the job changed %s on the runner only; to bring the changes here: %s", changed, again))
	}
}

// somePaths names a few paths and counts the rest.
func somePaths(paths []string) string {
	const few = 3
	var names []string
	for _, path := range paths[:min(len(paths), few)] {
		names = append(names, showPath(path))
	}
	if len(paths) > few {
		return strings.Join(names, ", ") + " and " + count(len(paths)-few, "other file")
	}
	return strings.Join(names, ", ")
}
