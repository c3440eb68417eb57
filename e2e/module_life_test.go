package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/cortexkit/ck-motor/internal/client/state"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/daemon"
	"github.com/cortexkit/ck-motor/internal/testrig/vault"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

const windowsPair = `"windows_runner_instance": "win", "windows_runner_state_root": "/nonexistent/win"`

func TestModuleManifest(t *testing.T) {
	t.Parallel()
	w, c := moduleWorld(t, world.Options{}, windowsPair+`, "network_routing": true`)
	printed := w.Motor("--print-manifest").OK().Stdout
	registered := c.Motor.Registration
	if printed != string(subc.Encode(registered.Manifest))+"\n" || !slices.Equal(registered.ControlOps, []string{"health.check"}) {
		t.Errorf("printed %s, registered %+v", printed, registered)
	}
	var got, want any
	testrig.Check(t, json.Unmarshal([]byte(printed), &got))
	testrig.Check(t, json.Unmarshal([]byte(`{
		"module_id": "ck-motor", "module_version": "`+registered.Manifest.ModuleVersion+`", "protocol_ver": 2, "trust_tier": "first_party", "consumes": [],
		"provides": [{"role": "management_surface", "config_schema": {"type": "object"}, "observability": [], "identity_scope": [], "concurrency": "module_managed",
			"operations": [{"name": "exec.run", "kind": "mutate"}, {"name": "exec.attach", "kind": "mutate"}, {"name": "exec.cancel", "kind": "mutate"},
				{"name": "exec.status", "kind": "query"}, {"name": "runner.health", "kind": "query"},
				{"name": "workspace.prepare", "kind": "mutate"}, {"name": "workspace.drop", "kind": "mutate"}]}],
		"bindings": {"storage": {"kind": "sqlite", "scope": "project", "owns_schema": true}, "vault_grants": [], "identity": {"requires": [], "optional": []}},
		"capabilities": {"provides": ["exec-remote/v1"], "requires": [], "must_never_reach": []}}`), &want))
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if line := w.Motor("--ck-domain").OK().Stdout; strings.Count(line, "\n") != 1 || strings.TrimSpace(line) == "" {
		t.Errorf("--ck-domain printed %q", line)
	}
}

func TestModuleAdvertisesExtensionsOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	c := w.SetUpCortex(daemon.Options{})
	c.StartModule("")
	_, err := c.TryBind(daemon.HealthFlow())
	wantDaemonError(t, err, "target_flow_unsupported", "")
	for members, want := range map[string]string{
		"": "exec-remote/v1 flow-scopes/v1",
		`, "network_routing": true, ` + windowsPair: "exec-remote/v1 flow-scopes/v1 exec-remote-windows/v1 exec-remote-net/v1",
	} {
		motor := c.StartModule(`"advertise_extensions": true` + members)
		if got := strings.Join(motor.Registration.Manifest.Capabilities.Provides, " "); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		c.Bind(daemon.HealthFlow())
	}
}

func TestModuleRefusesToStartWrongly(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	c := w.SetUpCortex(daemon.Options{})
	fails := func(motor *daemon.Process, says string) {
		t.Helper()
		if motor.Module != nil || motor.Wait() != 1 || !strings.Contains(motor.Stderr(), says) {
			t.Fatalf("want exit 1 with %q, got %v: %s", says, motor.Cmd.ProcessState, motor.Stderr())
		}
	}
	for members, says := range map[string]string{
		`"admit_direct": true`:                     "admit_direct",
		`"ssh_config_override": null`:              "ssh_config_override",
		`"inject_tree_hash_mismatch": false`:       "inject_tree_hash_mismatch",
		`"inject_snapshot_failure": true`:          "inject_snapshot_failure",
		`"windows_runner_instance": "win"`:         "windows_runner_state_root",
		`"worktree_roots": ["relative"]`:           "worktree_roots",
		windowsPair + `, "runner_instance": "win"`: "must differ",
	} {
		fails(c.StartModule(members), says)
	}
	spawn := func(env string, args ...string) *daemon.Process {
		cmd := w.Command(args...)
		cmd.Env = append(cmd.Env, env)
		return c.Spawn(daemon.MotorID, cmd)
	}
	w.Client.Write(testrig.Files{"bad.jsonc": `{"bad": 1}`, "good.jsonc": "// a comment\n{\"queue_wait_limit_s\": 1,}"})
	fails(spawn("A=", "--config", w.Client.Path("missing.jsonc")), "missing.jsonc")
	fails(spawn("A=", "--config", w.Client.Path("good.jsonc"), "--later"), "--later")
	fails(spawn("SUBC_LAUNCH_NONCE_FD=3:1"), "launch nonce")
	w.Motor("--config", w.Client.Path("good.jsonc")).Expect(1).Says("--subc")
	w.Motor("--subc", c.File).Expect(1).Says("reserved_module")

	// --config outranks the variable, and the last --subc counts.
	if motor := spawn("CK_MOTOR_CONFIG="+w.Client.Path("bad.jsonc"), "--subc", "/nowhere", "--config", w.Client.Path("good.jsonc")); motor.Module == nil || motor.Stop() != 0 {
		t.Errorf("got %s", motor.Stderr())
	}
	testrig.Check(t, os.Chmod(c.File, 0o644))
	fails(spawn("A="), "0600")
}

func TestModuleStorage(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	c := w.SetUpCortex(daemon.Options{})
	unavailable := func(code string) {
		t.Helper()
		c.AwaitHealth(code)
		_, err := c.Bind(daemon.AFT()).Ask(daemon.Request(contract.OpStatus, "{}"))
		wantDaemonError(t, err, contract.CodeOther, code)
	}

	holder, err := state.Open(c.Root)
	testrig.Check(t, err)
	c.StartModule("")
	unavailable("storage_lease_busy: ")
	testrig.Check(t, holder.Close())
	c.AwaitHealth("")
	if _, err := os.Stat(strings.TrimSuffix(c.Root, ".ck-motor")); err == nil {
		t.Error("the database was opened")
	}

	c.Motor.Stop()
	testrig.WriteFiles(t, c.Root, testrig.Files{"state.json": "{"})
	c.StartModule("")
	unavailable("storage_open_failed: " + c.Root + "/state.json")
	if c.Motor.Stop() != 0 || testrig.ReadFile(t, c.Root+"/state.json") != "{" {
		t.Error("an unreadable store was not left alone")
	}

	for _, descriptor := range []string{`{"backend":{"backend":"postgres"}}`, `7`, daemon.SQLite("relative")} {
		c.Storage = descriptor
		c.StartModule("")
		unavailable("invalid_storage_descriptor: ")
	}
	c.Storage = daemon.SQLite(w.Client.Path(strings.Repeat("long", 20)))
	if motor := c.StartModule(""); motor.Wait() != 1 || !strings.Contains(motor.Stderr(), "a shorter data_home") {
		t.Errorf("an overlong root gives %v: %s", motor.Cmd.ProcessState, motor.Stderr())
	}

	c.Storage = ""
	w.Client.Setenv("XDG_DATA_HOME", w.Client.Path("d"))
	c.StartModule(`"runner_instance": "dev"`)
	c.AwaitHealth("")
	if _, err := state.Open(w.Client.Path("d/cortexkit/ck-motor/dev")); err == nil {
		t.Error("the fallback root is not leased")
	}
}

func TestModuleControlTraffic(t *testing.T) {
	t.Parallel()
	_, c := moduleWorld(t, world.Options{}, "")
	if pong := c.Motor.Exchange(subc.Frame{Type: subc.Ping, Flags: 0x04}); pong.Type != subc.Pong || pong.Flags != 0x04 {
		t.Errorf("a ping got %+v", pong)
	}
	for _, body := range []string{"", "[", `{"op":"later"}`, `{"op":"route.bind"}`, `{"op":"route.bind","route_channel":70000,"epoch":1}`} {
		wantDaemonError(t, c.Motor.Control([]byte(body)).Err(), "invalid_control_body", "")
	}
	bind := func(epoch uint32) error {
		return c.Motor.Control(subc.Encode(subc.Bind{Op: subc.OpRouteBind, Channel: 900, Epoch: epoch, Principal: daemon.AFT().Principal})).Err()
	}
	testrig.Check(t, bind(5))
	wantDaemonError(t, bind(5), "route_rejected", "")
	wantDaemonError(t, bind(4), "route_rejected", "")
	testrig.Check(t, bind(6))

	// None of these may be answered: the daemon would report a frame outside any call.
	caller := c.Bind(daemon.AFT())
	for _, ignored := range []subc.Frame{
		{Type: subc.Push, Body: []byte(`{"op":"module.upgrading"}`)},
		{Type: subc.Response, Corr: 99},
		{Type: subc.Cancel, Route: subc.Route{Channel: 40, Epoch: 1}, Corr: 99},
		{Type: subc.Request, Route: subc.Route{Channel: 40, Epoch: 9}, Corr: 99},
		{Type: subc.Goodbye, Route: subc.Route{Channel: 40, Epoch: 9}},
	} {
		c.Motor.Send(ignored)
	}
	for _, body := range []string{
		"", "{", "null", `{"op":"exec.run","method":"exec.run"}`, `{"op":"exec.run"}`, `{"op":"exec.cancel","params":{"job_id":"x"}}`,
		`{"op":"exec.status","params":{"job_id":7}}`, `{"op":"exec.attach","params":` + strings.Repeat("[", 1<<20),
	} {
		_, err := caller.Ask([]byte(body))
		wantDaemonError(t, err, contract.CodeOther, "bad ")
	}
	_, err := caller.Ask(daemon.Request(contract.Op(strings.Repeat("x", subc.MaxReply)), "{}"))
	wantDaemonError(t, err, contract.CodeOpNotPermitted, "")
	if detail := c.AwaitHealth(""); !strings.HasPrefix(detail, "unreachable_refusals_since_boot: connect=0,") {
		t.Errorf("health says %q", detail)
	}
}

// However the module is told to go, it cleans up, and the job goes on.
func TestModuleShutdown(t *testing.T) {
	t.Parallel()
	w, c := moduleWorld(t, world.Options{}, "")
	gate := w.NewGate()
	stream := c.Bind(daemon.AFT()).Run(w.Job("echo before; " + gate.Wait + "; echo after"))
	id := stream.Await("before").Accepted.JobID
	for _, test := range []struct {
		end  func()
		want string
	}{
		{func() { c.Motor.Drain(); c.Motor.Goodbye() }, "exit status 0"},
		{func() { c.Motor.Disconnect() }, "exit status 3"},
		{func() { c.Motor.Send(subc.Frame{Type: 12}) }, "exit status 1"},
		{func() { _ = c.Motor.Cmd.Process.Signal(syscall.SIGTERM) }, "signal: terminated"},
	} {
		test.end()
		c.Motor.Wait()
		agents, _ := filepath.Glob(c.Root + "/a??????")
		if got := c.Motor.Cmd.ProcessState.String(); got != test.want || len(agents) > 0 || len(w.Client.Processes()) > 0 {
			t.Errorf("got %s, want %s; left %q and %v", got, test.want, agents, w.Client.Processes())
		}
		if stream.Err() == nil || strings.Contains(c.Motor.Stderr(), c.Motor.Nonce) {
			t.Errorf("the stream ended cleanly, or the nonce was logged")
		}
		c.StartModule("")
		stream = c.Bind(daemon.AFT()).Attach(id, 0)
		stream.Await("before")
	}

	// A force-kill leaves the master behind, and the next start removes it.
	w.Kill(world.Module)
	c.StartModule("")
	stream = c.Bind(daemon.AFT()).Attach(id, 0)
	stream.Await("before")
	c.Motor.Drain() // An open stream may still finish.
	gate.Open()
	if got := stream.Exits(0).Stdout; got != "before\nafter\n" {
		t.Errorf("got %q", got)
	}
}

// credentialFault checks that a fault shows in health and refuses runs and
// prepares before any snapshot or connection.
func credentialFault(t *testing.T, w *world.World, c *world.Cortex, code string) {
	t.Helper()
	c.AwaitHealth(code + "; ")
	got := c.Bind(daemon.AFT()).Run(w.Job("true")).Refused(contract.RunnerAuthenticationFailed, code).Terminal
	if got.RefusalDetail != code || got.TreeHash != nil || got.RetryAfterMS != nil || len(w.Processes(world.SSH)) > 0 {
		t.Errorf("got %+v", got)
	}
	params := contract.PrepareParams{WorkspaceKey: "/nowhere", RepositoryRoot: "/nowhere", BaseCommit: "HEAD", Siblings: []string{}}
	reply := daemon.Reply[contract.PrepareReply](c.Bind(daemon.Core()), daemon.Request(contract.OpPrepare, params))
	if reply.Outcome.Reason != contract.RunnerAuthenticationFailed || reply.RefusalDetail != code {
		t.Errorf("got %+v", reply)
	}
}

func TestModuleCredential(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Link: true})
	c := w.SetUpCortex(daemon.Options{})
	untouched := func(t *testing.T) {
		if n := w.Link.Stats().Connections; n > 0 {
			t.Errorf("%d connections to the runner", n)
		}
	}
	c.Vault.Answer(vault.PublicKey, vault.NotFound())
	c.StartModule("")
	t.Run("missing key fails health and run before snapshot or ssh", func(t *testing.T) {
		credentialFault(t, w, c, "runner_credential_missing")
		untouched(t)
	})
	t.Run("refused grant fails health and run before snapshot or ssh", func(t *testing.T) {
		c.Vault.Answer(vault.PublicKey, vault.Refusal("needs_reauth", "auth_required"))
		c.Bind(daemon.AFT()).Run(w.Job("true")).Refused(contract.RunnerAuthenticationFailed, "") // It cuts the pause short.
		credentialFault(t, w, c, "runner_credential_grant_refused")
		untouched(t)
	})
	stopVault := func() {
		module := c.Module(vault.ID)
		module.Goodbye()
		<-module.Gone()
	}
	t.Run("absent vault is unavailable", func(t *testing.T) {
		stopVault()
		c.Bind(daemon.AFT()).Run(w.Job("true")).Refused(contract.RunnerAuthenticationFailed, "")
		credentialFault(t, w, c, "runner_credential_unavailable")
	})
	t.Run("missing enrollment recovers health without restart", func(t *testing.T) {
		c.Vault.Answer(vault.PublicKey, vault.NotFound())
		c.Vault.Join(c.Daemon)
		c.StartModule("") // so that the pauses are short again
		c.AwaitHealth("runner_credential_missing")
		c.Vault.Answer(vault.PublicKey, "")
		c.AwaitHealth("")
	})
	t.Run("a vault that restarted while idle latches nothing", func(t *testing.T) {
		stopVault()
		c.Vault.Join(c.Daemon)
		c.Bind(daemon.AFT()).Run(w.Job("true")).Exits(0)
		if n := c.Vault.Calls(vault.Sign); n != 1 {
			t.Errorf("%d signatures", n)
		}
	})
	t.Run("a rotated key is refused until a restart", func(t *testing.T) {
		c.Vault.Rotate()
		w.Server.Authorize(c.Vault.AuthorizedKey())
		c.StartModule("")
		c.AwaitHealth("")
		c.Vault.Rotate()
		c.Bind(daemon.AFT()).Run(w.Job("true")).Refused(contract.RunnerAuthenticationFailed, "runner_sign_invalid_response")
		w.Server.Authorize(c.Vault.AuthorizedKey())
		credentialFault(t, w, c, "runner_sign_invalid_response")
		c.StartModule("")
		c.Bind(daemon.AFT()).Run(w.Job("true")).Exits(0)
	})
}

func TestModuleTestControls(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	c := w.SetUpCortex(daemon.Options{})
	override := `"runner_instance": "dev", "ssh_config_override": "` + w.Client.Path(".ssh/config") + `"`
	c.StartModule(override + `, "inject_snapshot_failure": true`)
	c.Bind(daemon.AFT()).Run(w.Job("true")).Refused(contract.SnapshotFailed, "")
	c.StartModule(override + `, "inject_tree_hash_mismatch": true`)
	c.Bind(daemon.AFT()).Run(w.Job("true")).Refused(contract.TreeHashMismatch, "")
	c.StartModule(override)
	id := c.Bind(daemon.AFT()).Run(w.Job("true")).Exits(0).Terminal.JobID
	if n := c.Vault.Calls(vault.PublicKey); n > 0 {
		t.Errorf("the vault was asked %d times", n)
	}
	c.StartModule("")
	wantDaemonError(t, c.Bind(daemon.AFT()).Attach(id, 0).Err(), contract.CodeOther, "stored runner instance dev is no longer configured")
}
