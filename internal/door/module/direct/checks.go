package direct

import (
	"context"
	"os"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Checks examines each link from here to the module, and stops at the first
// that is broken. The module's health is not shown to direct callers.
func Checks(ctx context.Context) []wire.Check {
	ctx, cancel := withCallTimeout(ctx)
	defer cancel()
	var checks []wire.Check
	passed := func(name, detail, remedy string, err error) bool {
		check := wire.Check{Name: name, Verdict: wire.OK, Detail: detail}
		if err != nil {
			check.Verdict, check.Detail, check.Remedy = wire.Failed, contract.AsRefusal(err, "").Detail, remedy
		}
		checks = append(checks, check)
		return err == nil
	}
	d, err := connect(ctx, os.TempDir())
	if !passed("daemon", "it answers and holds the connection file's key",
		"start the CortexKit daemon, which writes one of "+strings.Join(subc.ConnectionFilePaths(), ", "), err) {
		return checks
	}
	defer d.Close()
	capabilities, err := d.discover(ctx)
	if !passed("module", d.provider+" provides "+strings.Join(capabilities, ", "), "ck module status ck-motor; ck module stderr ck-motor", err) {
		return checks
	}
	if !slices.Contains(capabilities, contract.FlowCapability) {
		checks = append(checks, wire.Check{
			Name: "extensions", Verdict: wire.Warning,
			Detail: "the module advertises only " + contract.Capability + ", so a newer daemon routes no health flow to it, and AFT sends it no Windows or network job",
			Remedy: `if you need those, set "advertise_extensions": true in the module's config and restart it`,
		})
	}
	passed("direct runs", "the module admits them; `ck health "+d.provider+"` shows whether it can sign in to the runner",
		`set "admit_direct_exec": true in the module's config and restart it`, d.open(ctx))
	return checks
}
