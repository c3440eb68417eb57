// Package world runs the built ck-motor as a user would, in a world of its own: a checkout, a client machine,
// and a runner's machine behind a real sshd. The end-to-end tests and the benchmark stand on it.
package world

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

// Host is the ssh alias of a world's runner, and the value of $CK_MOTOR_HOST there.
const Host = "buildbox"

// Options says how a world differs from a plain one.
type Options struct {
	Files        testrig.Files         // the checkout's one commit; nil is a single README
	Server       testrig.ServerOptions // the runner's account
	Embedded     bool                  // no server: runs go to the host "local"
	Link         bool                  // reach the server through World.Link; implied by RoundTrip
	RoundTrip    time.Duration         // the link's delay
	Faults       bool                  // the binary has fault steps; sets ClientFaults and RunnerFaults
	Config       string                // as for Configure
	RunnerConfig string                // as for ConfigureRunner
}

// World is where one test runs motor. When the test ends the world stops motor's resident processes, and
// fails the test if any other process is left, such as a job, or if one reported a data race or a panic.
type World struct {
	*testrig.Checkout // where commands run; see In

	Binary string
	Client *testrig.Client
	Server *testrig.Server  // nil if Embedded
	Runner *testrig.Machine // the server's machine, or the client's if Embedded
	Link   *testrig.Link    // nil unless asked for

	ClientFaults, RunnerFaults *Faults // nil unless asked for

	t       testrig.T
	scratch string // both machines may write here
	runner  *runnerConfig
	calls   *callSet
}

type runnerConfig struct {
	members string
	mounts  []string
}

// New makes a world for a binary from Build. Nothing of motor runs until the first command.
func New(t testrig.T, binary string, options Options) *World {
	t.Helper()
	w := &World{t: t, Binary: binary, scratch: testrig.TempDir(t), runner: &runnerConfig{}, calls: &callSet{}}
	testrig.Check(t, os.Chmod(w.scratch, 0o777))
	if options.Files == nil {
		options.Files = testrig.Files{"README": "hello\n"}
	}
	w.Checkout = testrig.NewCheckout(t, options.Files)
	w.Client = testrig.NewClient(t)
	testrig.Check(t, os.Symlink(binary, filepath.Join(w.Client.Bin, "ck-motor")))
	w.Client.Setenv("GORACE", w.raceSettings())
	if options.Embedded {
		w.Runner = w.Client.Machine
		w.Client.Setenv("CK_MOTOR_HOST", "local")
	} else {
		w.Server = w.NewServer(options.Server)
		w.Runner = w.Server.Machine
		addr := w.Server.Addr
		if options.Link || options.RoundTrip > 0 {
			w.Link = testrig.NewLink(t, addr, options.RoundTrip)
			addr = w.Link.Addr
		}
		w.Client.AddHost(Host, w.Server, addr)
		w.Client.Setenv("CK_MOTOR_HOST", Host)
	}
	if options.Faults {
		w.armFaults()
	}
	if options.Config != "" {
		w.Configure(options.Config)
	}
	if options.RunnerConfig != "" {
		w.ConfigureRunner(options.RunnerConfig)
	}
	t.Cleanup(w.end)
	return w
}

// NewServer makes a runner's machine whose data races the world reports. Name it with Client.AddHost.
func (w *World) NewServer(options testrig.ServerOptions) *testrig.Server {
	w.t.Helper()
	server := testrig.NewServer(w.t, options)
	server.SetSessionEnv("GORACE=" + w.raceSettings())
	server.Setenv("GORACE", w.raceSettings())
	return server
}

func (w *World) raceSettings() string {
	return "atexit_sleep_ms=0 log_path=" + filepath.Join(w.scratch, "race")
}

// In returns the same world with commands running in another directory.
func (w *World) In(dir string) *World {
	moved := *w
	moved.Checkout = testrig.OpenCheckout(w.t, dir)
	return &moved
}

// For returns the same world reporting to a subtest.
func (w *World) For(t testrig.T) *World {
	moved := *w
	moved.t = t
	return moved.In(w.Dir)
}

// Configure replaces the client's config.jsonc with an object of these members, such as `"watch_files": false`.
func (w *World) Configure(members string) {
	w.t.Helper()
	w.replace(w.Client.Machine, ".config/ck-motor/config.jsonc", members)
}

// ConfigureRunner replaces runner.jsonc with an object of these members, plus the mounts from Mount.
func (w *World) ConfigureRunner(members string) {
	w.t.Helper()
	w.runner.members = members
	if len(w.runner.mounts) > 0 {
		list, err := json.Marshal(w.runner.mounts)
		testrig.Check(w.t, err)
		members = `"mounts": ` + string(list) + ", " + members
	}
	w.replace(w.Runner, ".config/ck-motor/runner.jsonc", members)
}

// Mount shows a directory of the test's to later jobs, read-only and at the same path.
func (w *World) Mount(dir string) {
	w.t.Helper()
	w.runner.mounts = append(w.runner.mounts, dir)
	w.ConfigureRunner(w.runner.members)
}

// replace renames, so that a resident process never reads half a file.
func (w *World) replace(m *testrig.Machine, name, members string) {
	w.t.Helper()
	m.Write(testrig.Files{name + ".new": "{" + strings.TrimSpace(members) + "\n}\n"})
	testrig.Check(w.t, os.Rename(m.Path(name+".new"), m.Path(name)))
}
