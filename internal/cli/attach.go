package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/google/uuid"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door"
)

// jobArgs name an existing job.
type jobArgs struct {
	jobID, secretFile string
}

// addTo sets up a verb that takes a job. Its usage errors never repeat a word, which might be a secret.
func (j *jobArgs) addTo(cmd *cobra.Command) {
	cmd.Flags().Var(one(&j.secretFile, parsePath), "secret-file",
		"read the job's secret from `PATH` (through the daemon, the default is one line of stdin)")
	cmd.ValidArgsFunction = completeJobs
	stray := usagef("%s accepts only JOB_ID and its own options; a secret goes in a file or on stdin", cmd.Name())
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedName() == "host" {
			return usagef("%s needs no --host: it finds the job by its ID", cmd.Name())
		} else if ok {
			return usagef("%v%s", stray, optionHint(cmd, unknown.GetSpecifiedName()))
		}
		if _, ok := errors.AsType[*pflag.ValueRequiredError](err); ok {
			return flagError(cmd, err)
		}
		if bad, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
			if need, ok := errors.AsType[needs](bad.Unwrap()); ok {
				return usagef("--%s %v", bad.GetFlag().Name, need)
			}
		}
		return stray
	})
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > 1 {
			return stray
		}
		if len(args) == 1 {
			// People paste the whole of "job_id=...".
			j.jobID = strings.ToLower(strings.TrimPrefix(args[0], "job_id="))
		}
		if _, err := uuid.Parse(j.jobID); err != nil || len(j.jobID) != len(uuid.Nil.String()) {
			return usagef("%s needs a job ID, as run prints it and `ck-motor ps` lists it", cmd.Name())
		}
		return nil
	}
}

// find gives the job's route, and the job with the secret that the caller holds.
func (a *app) find(ctx context.Context, args jobArgs) (route, door.Job, error) {
	job := door.Job{Ticket: client.Ticket{JobID: args.jobID}}
	r, err := routeOfJob(ctx, serviceDoor(), args.jobID)
	if err != nil {
		return r, job, aboutJob(err)
	}
	if args.secretFile != "" {
		job.Secret = new(readSecretFile(args.secretFile))
	} else if r.daemon {
		job.Secret = new(a.askSecret())
	}
	return r, job, nil
}

func (a *app) askSecret() string {
	if !isTerminal(a.stdin) {
		return readSecret(a.stdin)
	}
	a.console.tell("paste the job's secret and press Enter (it is not shown)")
	secret, _ := term.ReadPassword(int(a.stdin.Fd())) // No secret is refused like a wrong one.
	return string(secret)
}

// openJob is find, with the door open.
func (a *app) openJob(ctx context.Context, args jobArgs) (*session, door.Job, error) {
	r, job, err := a.find(ctx, args)
	if err != nil {
		return nil, job, err
	}
	s := a.newSession(r)
	err = s.connect(ctx, bindDirectory())
	if _, refused := errors.AsType[*contract.Refusal](err); refused {
		return nil, job, err
	} else if err != nil {
		return nil, job, aboutJob(err)
	}
	return s, job, nil
}

type attachOptions struct {
	jobArgs
	status     bool
	resultFile string
	forwards   []portPair
}

func (a *app) attachCommand() *cobra.Command {
	var o attachOptions
	cmd := &cobra.Command{
		Use:   "attach JOB_ID [options]",
		Short: "Replay a job's output and follow it to its end",
		Long: `Replay a job's output from the start, follow it to its end, and exit as run would have.
Ctrl-C cancels the job; a second Ctrl-C stops waiting for it.`,
		Example: `  job=$(ck-motor run --detach -- make check)
  ck-motor attach "$job" --status
  ck-motor attach "$job"`,
		SuggestFor: []string{"log", "logs", "wait", "follow"},
		RunE:       func(cmd *cobra.Command, _ []string) error { return a.attach(cmd, o) },
	}
	o.addTo(cmd)
	cmd.Flags().BoolVar(&o.status, "status", false, "print the job's state as JSON; exit 0 while it runs, then with its status")
	cmd.Flags().Var(one(&o.resultFile, parsePath), "result-file", "write the job's record as JSON to `PATH`")
	addForwardFlag(cmd, &o.forwards)
	a.addQuietFlag(cmd)
	return cmd
}

func (a *app) attach(cmd *cobra.Command, o attachOptions) error {
	ctx := cmd.Context()
	if other := firstGiven(cmd, "result-file", "forward"); o.status && other != "" {
		return usagef("--status and --%s cannot be used together", other)
	}
	s, job, err := a.openJob(ctx, o.jobArgs)
	if err != nil {
		return err
	}
	defer s.close()
	if o.status {
		return s.printStatus(ctx, job)
	}
	if s.route.daemon && len(o.forwards) > 0 {
		return serviceOnly("--forward")
	}
	if s.resultFile, err = checkResultFile(o.resultFile); err != nil {
		return err
	}
	if err := s.listen(o.forwards); err != nil {
		return err
	}
	f := s.newFollower(job)
	a.console.await("waiting for the job")
	err = f.follow(ctx, f.attach)
	if _, refused := errors.AsType[*contract.Refusal](err); refused || errors.Is(err, door.ErrNoSuchJob) {
		return s.record(f, endf(exitRefused, "%v", err))
	}
	return s.record(f, f.conclude(ctx, err))
}

func (s *session) status(ctx context.Context, job door.Job) (status contract.JobStatus, err error) {
	defer s.console.await("asking the runner")()
	err = s.interruptibly(ctx, func(ctx context.Context) error {
		status, err = s.door.Status(ctx, job)
		return err
	})
	return status, err
}

func (s *session) printStatus(ctx context.Context, job door.Job) error {
	status, err := s.status(ctx, job)
	if err == nil {
		err = writeJSON(s.stdout, status)
	}
	switch {
	case err != nil:
		return aboutJob(err)
	case status.Terminal == nil:
		return nil
	}
	return ending{status: endingOf(*status.Terminal).status}
}
