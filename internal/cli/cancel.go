package cli

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door"
)

// cancelWait is how long cancel waits to see the job end: ample for SIGTERM, its grace, and SIGKILL.
const cancelWait = 15 * time.Second

func (a *app) cancelCommand() *cobra.Command {
	var args jobArgs
	cmd := &cobra.Command{
		Use:   "cancel JOB_ID [options]",
		Short: "Stop a job",
		Long: `Stop a job: SIGTERM to each of its processes, then SIGKILL after 2 s. cancel waits to see it end.
If the runner is out of reach, the cancel is stored and delivered later.`,
		Example:    `  ck-motor cancel "$job"`,
		SuggestFor: []string{"kill", "stop"},
		RunE:       func(cmd *cobra.Command, _ []string) error { return a.cancel(cmd.Context(), args) },
	}
	args.addTo(cmd)
	return cmd
}

func (a *app) cancel(ctx context.Context, args jobArgs) error {
	s, job, err := a.openJob(ctx, args)
	if err != nil {
		return err
	}
	defer s.close()
	done := a.console.await("cancelling")
	var terminal *contract.Terminal
	err = s.interruptibly(ctx, func(ctx context.Context) error {
		if err := s.door.Cancel(ctx, job); err != nil {
			return err
		}
		terminal = awaitEnd(ctx, s.door, job)
		return nil
	})
	done()
	switch {
	case err != nil:
		return aboutJob(err)
	case terminal == nil:
		fmt.Fprintln(a.stdout, "cancel requested; the runner has not confirmed it yet, and motor keeps trying")
	case terminal.Killed == contract.KilledCancel || terminal.Outcome.Type == contract.Cancelled:
		fmt.Fprintln(a.stdout, "cancelled")
	default:
		fmt.Fprintln(a.stdout, "already finished:", describeOutcome(terminal.Outcome, terminal.Killed))
	}
	return nil
}

// awaitEnd returns nil if the job is not seen to end in time.
func awaitEnd(ctx context.Context, d door.Door, job door.Job) (terminal *contract.Terminal) {
	ctx, cancel := context.WithTimeout(ctx, cancelWait)
	defer cancel()
	// An attach from past the last record brings only the end. A failure leaves terminal nil.
	_ = d.Attach(ctx, job, math.MaxInt64, client.Listener{Patience: time.Second, Emit: func(e client.Event) error {
		if e.Result != nil {
			terminal = &e.Result.Terminal
		}
		return nil
	}})
	return terminal
}
