package cli

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cortexkit/ck-motor/internal/build"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/door/module/direct"
	"github.com/cortexkit/ck-motor/internal/shell"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// findings is doctor's JSON.
type findings struct {
	OK     bool         `json:"ok"`
	Door   string       `json:"door"`
	Host   string       `json:"host,omitempty"`
	Checks []wire.Check `json:"checks"`
}

func (a *app) doctorCommand() *cobra.Command {
	var (
		host   string
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "doctor [options]",
		Short: "Check every link of the chain, and name the remedy",
		Long: `Check everything between this checkout and a sandbox on the runner, installing the runner if need be.
Exits 1 if a check failed; warnings do not count.`,
		Example: "  ck-motor doctor --host buildbox",
		Args:    noArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.doctor(cmd.Context(), host, asJSON) },
	}
	addHostFlag(cmd, &host)
	addJSONFlag(cmd, &asJSON)
	return cmd
}

func (a *app) doctor(ctx context.Context, host string, asJSON bool) error {
	r, err := chooseRoute(host)
	if err != nil {
		return err
	}
	done := a.console.await("examining")
	found := examine(ctx, r)
	done()
	found.OK = !anyFailed(found.Checks)
	if asJSON {
		err = writeJSON(a.stdout, found)
	} else {
		a.printChecks(found.Checks)
	}
	if err == nil && !found.OK {
		return ending{status: exitFindings}
	}
	return err
}

func anyFailed(checks []wire.Check) bool {
	return slices.ContainsFunc(checks, func(c wire.Check) bool { return c.Verdict == wire.Failed })
}

// examine stops where a failure makes the later checks meaningless.
func examine(ctx context.Context, r route) findings {
	if r.daemon {
		return findings{Door: "daemon", Checks: append([]wire.Check{checkConfig()}, direct.Checks(ctx)...)}
	}
	found := findings{Door: "service", Host: r.host, Checks: []wire.Check{checkConfig(), checkGit()}}
	if anyFailed(found.Checks) {
		return found
	}
	if found.Checks = append(found.Checks, checkService(ctx)); anyFailed(found.Checks) {
		return found
	}
	cwd, _ := workingDirectory("") // The service reports a directory that is no checkout.
	diagnosis, err := serviceDoor().Doctor(ctx, r.host, cwd)
	if err != nil {
		found.Checks = append(found.Checks, failedService(err))
		return found
	}
	found.Host, found.Checks = diagnosis.Host, append(found.Checks, diagnosis.Checks...)
	return found
}

func checkConfig() wire.Check {
	path := config.ClientPath()
	if _, err := config.LoadClient(path); err != nil {
		return wire.Check{Name: "config", Verdict: wire.Failed, Detail: err.Error(), Remedy: "${EDITOR:-vi} " + shell.Quote(path)}
	}
	if _, err := os.Stat(path); err != nil {
		path = "defaults; there is no " + path
	}
	return wire.Check{Name: "config", Verdict: wire.OK, Detail: path}
}

func checkGit() wire.Check {
	path, err := exec.LookPath("git")
	if err != nil {
		return wire.Check{Name: "git", Verdict: wire.Failed, Detail: err.Error(), Remedy: "sudo apt-get install git  # on macOS: xcode-select --install"}
	}
	return wire.Check{Name: "git", Verdict: wire.OK, Detail: path}
}

func checkService(ctx context.Context) wire.Check {
	info, err := serviceDoor().Info(ctx)
	if err != nil {
		return failedService(err)
	}
	check := wire.Check{Name: "service", Verdict: wire.OK, Detail: fmt.Sprintf("%s, process %d, log %s", info.Build, info.PID, info.LogPath)}
	if current := build.Current(); current != info.Build {
		check.Verdict, check.Remedy = wire.Warning, "ck-motor service stop"
		check.Detail += fmt.Sprintf("; this command is another build, %s", current)
	}
	return check
}

func failedService(err error) wire.Check {
	return wire.Check{Name: "service", Verdict: wire.Failed, Detail: err.Error(), Remedy: "ck-motor service stop; ck-motor service serve"}
}

// printChecks starts each remedy on a line of its own, with nothing after it, so that it can be pasted.
func (a *app) printChecks(checks []wire.Check) {
	coloured := canRedraw(a.stdout) && wantsColour()
	var column int
	for _, check := range checks {
		column = max(column, len(check.Name))
	}
	for _, check := range checks {
		colour, mark := green, "ok  "
		switch check.Verdict {
		case wire.Warning:
			colour, mark = yellow, "warn"
		case wire.Failed:
			colour, mark = red, "FAIL"
		}
		detail := strings.ReplaceAll(printable(check.Detail), "\n", "\n"+strings.Repeat(" ", len(mark)+column+4))
		fmt.Fprintf(a.stdout, "%s  %-*s  %s\n", paint(coloured, colour, mark), column, check.Name, detail)
		if check.Remedy != "" && check.Verdict != wire.OK {
			// Further lines are not indented: they may be a here-document.
			fmt.Fprintf(a.stdout, "      %s\n      %s\n", paint(coloured, dim, "remedy:"), printable(check.Remedy))
		}
	}
}
