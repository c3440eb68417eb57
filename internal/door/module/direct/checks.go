package direct

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Checks examines each link from here to a sandbox on the runner, and stops at
// one that hides the rest. It uses only what any local caller may: the daemon's
// catalog and health probe and, if direct runs are admitted, a job of its own.
func Checks(ctx context.Context) []wire.Check {
	asking, cancel := withCallTimeout(ctx)
	defer cancel()
	d, err := connect(asking, os.TempDir())
	if err != nil {
		return []wire.Check{failed("daemon", err, startDaemon())}
	}
	defer d.Close()
	checks := []wire.Check{passed("daemon", "it answers and holds the connection file's key")}

	capabilities, err := d.discover(d.consumer.AskCatalog(asking))
	if err != nil {
		return append(checks, failed("module", err, "ck module status ck-motor; ck module stderr ck-motor"))
	}
	checks = append(checks, passed("module", d.provider+" provides "+strings.Join(capabilities, ", ")))
	fix := remedies{module: d.provider}
	if !slices.Contains(capabilities, contract.FlowCapability) {
		checks = append(checks, wire.Check{
			Name: "extensions", Verdict: wire.Warning, Remedy: fix.setKey("advertise_extensions"),
			Detail: "the module advertises only " + contract.Capability + ", so a newer daemon routes no health flow to it, and AFT sends it no Windows or network job",
		})
	}

	var job trial
	if err := d.open(asking); err != nil {
		job.skipped = true
		checks = append(checks, failed("direct runs", err, fix.setKey("admit_direct_exec")))
	} else {
		checks = append(checks, passed("direct runs", "the module admits them"))
		job = d.try(ctx)
	}

	// Health is read after the job, since only signing in shows whether the vault will sign.
	asking, cancel = withCallTimeout(ctx)
	defer cancel()
	health, err := d.consumer.Probe(asking, d.provider)
	fix.authorizedKey = health.Metrics.AuthorizedKey
	standing := standingCheck(health, err, job, fix)
	if checks = append(checks, standing); standing.Verdict == wire.Failed || job.skipped {
		return checks
	}
	return append(checks, job.check(fix))
}

// standingCheck reports on the vault, or on the fault of the module's own that comes before it.
func standingCheck(health subc.Health, probeErr error, job trial, fix remedies) wire.Check {
	var fault string
	switch {
	case probeErr == nil && health.Status != subc.Healthy:
		fault, _, _ = strings.Cut(cmp.Or(health.Detail, health.Status), "; "+contract.HealthCounters)
	case job.end.Outcome.Reason == contract.RunnerAuthenticationFailed:
		fault = job.end.RefusalDetail
	case job.accepted:
		return passed("vault", "the module has signed in to the runner")
	case probeErr != nil:
		return wire.Check{Name: "vault", Verdict: wire.Warning, Detail: "the daemon does not give the module's health: " + probeErr.Error(), Remedy: fix.ck("health")}
	default:
		return passed("vault", "the module has its public key, and has been refused no signature")
	}
	code, _, _ := strings.Cut(strings.ReplaceAll(fault, ":", ";"), ";")
	name, remedy := fix.forFault(code)
	return wire.Check{Name: name, Verdict: wire.Failed, Detail: fault, Remedy: remedy}
}

func passed(name, detail string) wire.Check {
	return wire.Check{Name: name, Verdict: wire.OK, Detail: detail}
}

func failed(name string, err error, remedy string) wire.Check {
	return wire.Check{Name: name, Verdict: wire.Failed, Detail: contract.AsRefusal(err, "").Detail, Remedy: remedy}
}
