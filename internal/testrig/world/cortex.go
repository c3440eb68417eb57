package world

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/daemon"
	"github.com/cortexkit/ck-motor/internal/testrig/vault"
)

// ModuleHost is the ssh alias through which the module reaches a world's runner.
const ModuleHost = "alfonso-runner"

// Cortex is CortexKit on a world's client machine: stand-ins for the daemon and
// the vault, and the real module.
type Cortex struct {
	*daemon.Daemon
	Vault *vault.Vault
	// Motor is the module's latest process.
	Motor *daemon.Process
	// Root is the module's storage root, unless the daemon's options name another.
	Root string

	w *World
}

// BehindDaemon sends the world's later commands through the daemon's door: it
// sets CortexKit up, starts the module with direct runs and network admitted,
// and waits until that is healthy. The world must have a server.
func (w *World) BehindDaemon() *Cortex {
	w.t.Helper()
	c := w.SetUpCortex(daemon.Options{})
	c.StartModule(`"admit_direct_exec": true, "network_routing": true, "advertise_extensions": true`)
	c.AwaitHealth("")
	return c
}

// SetUpCortex starts the daemon and the vault, and lets the vault's key and no
// other sign in under ModuleHost. The module is not started.
func (w *World) SetUpCortex(options daemon.Options) *Cortex {
	w.t.Helper()
	options.File = filepath.Join(w.Client.Getenv("XDG_RUNTIME_DIR"), "subc-connection.json")
	c := &Cortex{w: w, Vault: vault.New(w.t), Root: w.Client.Path("ck/store.db.ck-motor")}
	if options.Storage == "" {
		options.Storage = daemon.SQLite(strings.TrimSuffix(c.Root, ".ck-motor"))
	}
	c.Daemon = daemon.New(w.t, options)
	c.Vault.Join(c.Daemon)
	if w.Server != nil {
		addr := w.Server.Addr
		if w.Link != nil {
			addr = w.Link.Addr
		}
		w.Client.AddHost(ModuleHost, w.Server, addr)
		w.Server.Authorize(c.Vault.AuthorizedKey())
	}
	w.Client.Setenv("CK_MOTOR_HOST", "")
	return c
}

// StartModule stops the module if it runs, and starts it with the client's
// config as it is now plus these members. It waits for it to register or exit.
func (c *Cortex) StartModule(members string) *daemon.Process {
	w := c.w
	w.t.Helper()
	if c.Motor != nil {
		c.Motor.Stop()
	}
	shared, _ := os.ReadFile(w.Client.Path(".config/ck-motor/config.jsonc")) // There may be none.
	config := map[string]json.RawMessage{}
	for _, text := range []string{string(shared), "{" + members + "\n}"} {
		if text != "" {
			var layer map[string]json.RawMessage
			plain, err := hujson.Standardize([]byte(text))
			testrig.Check(w.t, err)
			testrig.Check(w.t, json.Unmarshal(plain, &layer))
			maps.Copy(config, layer)
		}
	}
	w.Client.Write(testrig.Files{"ck/module.jsonc": string(subc.Encode(config))})
	cmd := w.Client.Command(w.Binary)
	cmd.Env = append(cmd.Env, "CK_MOTOR_CONFIG="+w.Client.Path("ck/module.jsonc"))
	motor := c.Spawn(daemon.MotorID, cmd)
	c.Motor = motor
	w.t.Cleanup(func() {
		motor.Stop()
		if log := motor.Stderr(); strings.Contains(log, "panic: ") || strings.Contains(log, "fatal error: ") {
			w.t.Errorf("the module crashed:\n%s", log)
		} else if w.failed() {
			w.t.Logf("--- module\n%s", tail(log, 6000))
		}
	})
	return motor
}

// AwaitHealth waits until the module is healthy or, given a code, failing with
// that code, and returns the detail.
func (c *Cortex) AwaitHealth(code string) string {
	t := c.w.t
	t.Helper()
	if c.Motor.Module == nil {
		t.Fatalf("the module exited: %s", c.Motor.Stderr())
	}
	var health subc.Health
	if !testrig.Within(testrig.Patience, func() bool {
		health = c.Motor.Health()
		return (health.Status == subc.Healthy) == (code == "") && strings.HasPrefix(health.Detail, code)
	}) {
		t.Fatalf("want health %q, got %+v", code, health)
	}
	return health.Detail
}

// Job returns the params that run a command at the top of the world's checkout.
func (w *World) Job(command string) contract.RunParams {
	return contract.RunParams{WorkspaceKey: w.Dir, RepositoryRoot: w.Dir, Cwd: w.Dir, Command: command, Timeout: new(uint64(600))}
}
