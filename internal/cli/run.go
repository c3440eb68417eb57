package cli

import (
	"cmp"
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door"
)

func (a *app) runCommand() *cobra.Command {
	var o runOptions
	cmd := &cobra.Command{
		Use:   "run [options] -- COMMAND...",
		Short: "Run a command on this checkout, on the runner",
		Long: `Run a command on the runner, on the files that this checkout has now, and exit with its status.

One word after -- is bash source. Several words are an exact argument list.
Ctrl-C cancels the job; a second Ctrl-C stops waiting for it. Ctrl-\ leaves it running,
as does a lost connection.

Exit status:
  0-255  the command's own; 128+N if signal N killed it
  200    refused before start: nothing ran
  201    outcome unknown: attach to the job ID that is printed
  202    stopped at its timeout
  203    cancelled
  204    bad arguments: nothing ran`,
		Example: `  ck-motor run --host buildbox -- go test ./...
  ck-motor run -- 'make -j8 && ./bin/app --check | tail'
  ck-motor run --return report.xml -- pytest --junitxml=report.xml
  ck-motor run --watch -- cargo test
  ck-motor run -t -- bash
  ck-motor run --forward 8080 -- npm start`,
		SuggestFor: []string{"exec", "shell", "watch"},
		Args:       o.parse,
		RunE:       func(cmd *cobra.Command, _ []string) error { return a.run(cmd, &o) },
	}
	o.addFlags(cmd)
	a.addQuietFlag(cmd)
	return cmd
}

func (a *app) run(cmd *cobra.Command, o *runOptions) error {
	ctx := cmd.Context()
	r, err := chooseRoute(o.request.Host)
	if err != nil {
		return err
	}
	if o.dryRun {
		// It reaches no runner, so the service answers for either route.
		if err := a.complete(o, route{}); err != nil {
			return err
		}
		return a.dryRun(ctx, o.request, o.json)
	}
	s := a.newSession(r)
	defer s.close()
	if s.resultFile, err = checkResultFile(o.resultFile); err != nil {
		return err
	}
	if err := cmp.Or(checkCarried(cmd, r), a.complete(o, r)); err != nil {
		return s.record(s.newFollower(door.Job{}), refused(err))
	}
	if err := s.listen(o.forwards); err != nil {
		return err
	}
	if s.secretFile, err = createSecretFile(o.secretFile); err != nil {
		return err
	}
	s.chooseInput(&o.request.Job, o.tty, !o.watch && !o.request.Detach)
	if o.watch {
		return s.watch(ctx, o.request)
	}
	end := s.submit(ctx, o.request)
	if hint := o.hint(end.status); hint != "" {
		a.console.say(hint)
	}
	return end
}

// submit runs one job and returns its ending.
func (s *session) submit(ctx context.Context, req client.Request) ending {
	f := s.newFollower(door.Job{})
	f.detach = req.Detach
	if err := s.connect(ctx, req.Cwd); errors.Is(err, errInterrupted) {
		return s.record(f, nothingRan())
	} else if err != nil {
		return s.record(f, refused(contract.AsRefusal(err, contract.Unreachable)))
	}
	return s.record(f, f.run(ctx, req))
}
