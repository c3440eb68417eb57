package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door/service"
	"github.com/cortexkit/ck-motor/internal/wire"
)

func (a *app) psCommand() *cobra.Command {
	var (
		host   string
		asJSON bool
		recent uint16
	)
	cmd := &cobra.Command{
		Use:        "ps [options]",
		SuggestFor: []string{"ls", "list", "jobs", "status"},
		Short:      "List a runner's jobs and its queue",
		Long:       "List a runner's running jobs, then its queue, then your latest finished jobs.",
		Example:    "  ck-motor ps --host buildbox\n  ck-motor ps --recent 0 --json",
		Args:       noArgs,
		RunE:       func(cmd *cobra.Command, _ []string) error { return a.ps(cmd.Context(), host, int(recent), asJSON) },
	}
	addHostFlag(cmd, &host)
	addJSONFlag(cmd, &asJSON)
	cmd.Flags().Uint16Var(&recent, "recent", 10, "list up to `N` finished jobs (default 10)")
	return cmd
}

func (a *app) ps(ctx context.Context, host string, recent int, asJSON bool) error {
	host, err := serviceHost("ps", host)
	if err != nil {
		return err
	}
	done := a.console.await("asking the runner")
	report, err := serviceDoor().Report(ctx, host, wire.ReportQuery{Recent: recent})
	done()
	if err != nil {
		return err
	}
	if asJSON {
		return writeJSON(a.stdout, report)
	}
	fmt.Fprintln(a.stdout, summarize(report))
	for _, check := range report.Checks {
		if check.Verdict != wire.OK { // a node of a pool
			fmt.Fprintf(a.stdout, "%s: %s\n", printable(check.Name), printable(check.Detail))
		}
	}
	if len(report.Jobs) == 0 {
		return nil
	}
	table := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nJOB\tSTATE\tTIME\tVCPUS\tWORKSPACE\tCOMMAND")
	for _, job := range report.Jobs {
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\t%s\n", job.JobID, describeState(job),
			roughly(time.Duration(job.ElapsedMS)*time.Millisecond), job.VCPUs, showPath(strings.TrimPrefix(job.Host+":"+job.Workspace, ":")), cmp.Or(clip(job.Command, 48), "-"))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for _, job := range report.Jobs {
		if job.WaitingFor != "" {
			fmt.Fprintf(a.stdout, "%s: %s\n", job.JobID, printable(job.WaitingFor))
		}
	}
	return nil
}

func summarize(report service.Report) string {
	var running, waiting int
	var claimed uint32
	for _, job := range report.Jobs {
		switch {
		case job.State == contract.StateRunning:
			running++
			claimed += job.VCPUs
		case job.Outcome == nil:
			waiting++
		}
	}
	parts := []string{
		fmt.Sprintf("%d running", running), fmt.Sprintf("%d waiting", waiting),
		fmt.Sprintf("%d of %d vCPUs claimed", claimed, report.VCPUs),
	}
	if free := report.Disk.FreeBytes; free != nil {
		parts = append(parts, fmt.Sprintf("%s of disk free", config.Size(*free)))
	}
	if report.Draining {
		parts = append(parts, "draining")
	}
	return fmt.Sprintf("%s (%s/%s): %s", report.Host, report.OS, report.Arch, strings.Join(parts, ", "))
}

func describeState(job wire.JobInfo) string {
	switch {
	case job.Outcome != nil:
		return describeOutcome(*job.Outcome, job.Killed)
	case job.State == contract.StateUploading:
		return "uploading"
	}
	return string(job.State)
}

func describeOutcome(outcome contract.Outcome, killed contract.Killed) string {
	switch {
	case killed == contract.KilledDeadline:
		return "timed out"
	case killed == contract.KilledCancel:
		return "cancelled"
	case outcome.Type == contract.Exit, outcome.Type == contract.WindowsExit:
		return fmt.Sprintf("exit %d", outcome.Code)
	case outcome.Type == contract.Signal:
		return fmt.Sprintf("signal %d", outcome.Signal)
	case outcome.Type == contract.RefusedBeforeStart:
		return "refused: " + string(outcome.Reason)
	}
	return strings.ReplaceAll(string(outcome.Type), "_", " ")
}

// roughly rounds a time to what a person cares about.
func roughly(d time.Duration) time.Duration {
	switch {
	case d >= 10*time.Second:
		return d.Round(time.Second)
	case d >= time.Second:
		return d.Round(100 * time.Millisecond)
	case d >= 10*time.Millisecond:
		return d.Round(time.Millisecond)
	}
	return d.Round(100 * time.Microsecond)
}
