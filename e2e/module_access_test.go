package e2e

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/client/state"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/daemon"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

const admitDirect = `"admit_direct_exec": true`

// moduleWorld is a world with a healthy module whose config has these members.
// Its daemon routes flows whatever the module advertises.
func moduleWorld(t *testing.T, options world.Options, members string) (*world.World, *world.Cortex) {
	t.Helper()
	w := newWorld(t, options)
	c := w.SetUpCortex(daemon.Options{NoFlowGate: true})
	c.StartModule(members)
	c.AwaitHealth("")
	return w, c
}

// storedJobs reads the module's state.json.
func storedJobs(t *testing.T, c *world.Cortex) map[string]state.Job {
	t.Helper()
	var file struct{ Jobs map[string]state.Job }
	testrig.Check(t, json.Unmarshal([]byte(testrig.ReadFile(t, filepath.Join(c.Root, "state.json"))), &file))
	return file.Jobs
}

func wantDaemonError(t *testing.T, err error, code, message string) {
	t.Helper()
	if failure, ok := errors.AsType[*subc.Error](err); !ok || failure.Code != code || !strings.Contains(failure.Message, message) {
		t.Errorf("got %v, want %s with %q", err, code, message)
	}
}

// wantOnly checks that a caller is refused, by name, every operation but those allowed.
func wantOnly(t *testing.T, caller *daemon.Caller, name string, allowed ...contract.Op) {
	t.Helper()
	for _, op := range []contract.Op{
		contract.OpRun, contract.OpAttach, contract.OpCancel, contract.OpStatus,
		contract.OpPrepare, contract.OpDrop, contract.OpHealth, "shadow.report",
	} {
		if slices.Contains(allowed, op) {
			continue
		}
		// The params would not decode, so this also shows that they are read last.
		_, err := caller.Ask(daemon.Request(op, "[]"))
		wantDaemonError(t, err, contract.CodeOpNotPermitted, "ck-motor refuses "+string(op)+" for "+name)
	}
}

func TestModuleAdmission(t *testing.T) {
	t.Parallel()
	w, c := moduleWorld(t, world.Options{}, "")
	refused := func(t *testing.T, stamp daemon.Stamp, code, message string) {
		t.Helper()
		_, err := c.TryBind(stamp)
		wantDaemonError(t, err, code, message)
	}
	t.Run("aft bind is admitted", func(t *testing.T) {
		if got := c.Bind(daemon.AFT()).Run(w.Job("cat README")).Exits(0); got.Stdout != "hello\n" || got.DirectJob != nil {
			t.Errorf("got %+v", got)
		}
	})
	t.Run("direct bind is refused by name even when harness claims aft", func(t *testing.T) {
		refused(t, daemon.Direct(), contract.CodeDirectRefused, "ck-motor refuses direct binds")
		w.For(t).Run("true").Expect(200).Says("admit_direct_exec")
	})
	t.Run("unverified and absent principals are refused", func(t *testing.T) {
		for _, kind := range []string{"unverified", "", "later"} {
			stamp := daemon.Stamp{Principal: subc.Principal{Kind: kind}}
			if kind == "later" {
				stamp.Principal.ModuleID = "aft"
			}
			refused(t, stamp, contract.CodeUnverifiedRefused, "ck-motor refuses unverified binds")
		}
	})
	t.Run("core bind and workspace prepare are admitted", func(t *testing.T) {
		params := contract.PrepareParams{WorkspaceKey: w.Dir, RepositoryRoot: w.Dir, BaseCommit: "HEAD", Siblings: []string{}}
		if got := daemon.Reply[contract.PrepareReply](c.Bind(daemon.Core()), daemon.Request(contract.OpPrepare, params)); got.Outcome.Type != contract.Prepared {
			t.Errorf("got %+v", got)
		}
	})
	t.Run("core is refused exec run", func(t *testing.T) {
		wantOnly(t, c.Bind(daemon.Core()), "reserved:prefrontal-core", contract.OpPrepare, contract.OpDrop)
	})
	t.Run("aft is refused workspace prepare", func(t *testing.T) {
		wantOnly(t, c.Bind(daemon.AFT()), "reserved:aft", contract.OpRun, contract.OpAttach, contract.OpCancel, contract.OpStatus)
	})
	t.Run("health flow reaches only the read only health report", func(t *testing.T) {
		flow := c.Bind(daemon.HealthFlow())
		wantOnly(t, flow, "reserved:basal", contract.OpHealth)
		if got := daemon.Reply[contract.Health](flow, []byte(`{"op":"runner.health"}`)); got.WindowMinutes != 60 || got.RunnerVersion == "" {
			t.Errorf("got %+v", got)
		}
	})
	t.Run("other reserved principals are refused at bind", func(t *testing.T) {
		refused(t, daemon.Reserved("basal"), contract.CodePrincipalRefused, "ck-motor refuses reserved:basal;")
		for _, spoil := range []func(*daemon.Stamp){
			func(s *daemon.Stamp) { s.Principal.ModuleID = "claustrum" },
			func(s *daemon.Stamp) { s.Scope.Owner.ModuleID = "basal" },
			func(s *daemon.Stamp) { s.Scope.Owner.Kind = subc.Direct },
			func(s *daemon.Stamp) { s.Scope.OwnerAuthorized = false },
			func(s *daemon.Stamp) { s.Scope.Attributes.FlowID += "-2" },
		} {
			stamp := daemon.HealthFlow()
			spoil(&stamp)
			refused(t, stamp, contract.CodePrincipalRefused, "ck-motor refuses "+stamp.Principal.String()+";")
		}
	})
	t.Run("scoped jobs persist session preset and scope without preset policy", func(t *testing.T) {
		stamp := daemon.AFT()
		stamp.Scope = &subc.Scope{Owner: daemon.Core().Principal, Ref: "head-1", Epoch: 1<<63 + 1, Kind: "head"}
		scoped := c.Bind(stamp)
		stored := func(caller *daemon.Caller, more ...string) string {
			id := caller.Run(w.Job("true"), more...).Exits(0).Terminal.JobID
			return string(subc.Encode(storedJobs(t, c)[id].Attribution))
		}
		want := `{"session":"` + scoped.Session + `","preset":"never heard of","scope_ref":"head-1","scope_epoch":9223372036854775809}`
		if got := stored(scoped, `"preset":"never heard of"`); got != want {
			t.Errorf("got %s", got)
		}
		if got := stored(scoped); !strings.Contains(got, `"preset":null`) {
			t.Errorf("with no preset: %s", got)
		}
		if got := stored(c.Bind(daemon.AFT()), `"preset":"p"`); got != "null" {
			t.Errorf("with no scope: %s", got)
		}
	})
}
