// Package listen is how a runner comes to exist on its machine and how clients reach it: it installs the program,
// starts one detached process per instance, joins SSH sessions to that process and replaces it with a newer build.
package listen

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/cortexkit/ck-motor/internal/build"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/resident"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Instance is one runner on a machine.
type Instance struct {
	// Root is the private directory of its state. Names in it that begin with "runner." are this package's.
	Root string
	Name string
	// Embedded says that it serves its own machine, without SSH.
	Embedded bool
	Log      *slog.Logger
	// Lost reports whether Root was removed under this process, which then leaves within ten seconds.
	// By then the path may be a successor's.
	Lost func() bool
}

// Runner is what sessions are served by. Its methods are called concurrently.
type Runner interface {
	// Ledger identifies its record of jobs.
	Ledger() string
	// Serve answers one stream, which is closed after it. ctx ends with the session: when that is closed or has
	// missed its heartbeats, or the process is leaving.
	Serve(ctx context.Context, stream wire.Link, peer wire.Greeting)
	// Retire reports whether nothing is queued, and if so refuses new jobs from then on.
	Retire() bool
	// AwaitStart returns when a Retire that failed is worth another try, or ctx ends.
	AwaitStart(ctx context.Context)
	// Idle reports whether the process may leave once it has had no session for a while.
	Idle() bool
	// Close is called last, and leaves running jobs running.
	Close() error
}

// Main runs `ck-motor runner` with args, whose first is connect, serve, relay, install or build, and returns the exit
// status. open is called once, by the process that holds the instance's lock.
func Main(args []string, open func(Instance) (Runner, error)) int {
	resetUmask()
	err := run(context.Background(), args, open)
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if err == nil {
		return 0
	}
	// serve has no client on its stdout.
	if len(args) == 0 || args[0] == "serve" || wire.WriteLine(os.Stdout, wire.WordFailed, err.Error()) != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	return 1
}

// exitStatus ends the process with no further word.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

func run(ctx context.Context, args []string, open func(Instance) (Runner, error)) error {
	if len(args) == 0 {
		return errors.New("`ck-motor runner` is started by clients; try `ck-motor run --host HOST`")
	}
	word, args := args[0], args[1:]
	switch word {
	case "build":
		return wire.WriteLine(os.Stdout, wire.WordBuild, build.Current())
	case "install":
		return install(ctx, args)
	}
	instance, rest, err := parseInstance(args)
	if err != nil {
		return err
	}
	switch word {
	case "connect":
		return connect(ctx, instance)
	case "serve":
		return serve(ctx, instance, open)
	case "relay":
		return relay(ctx, instance, rest)
	}
	return fmt.Errorf("`ck-motor runner %s` is not a command", word)
}

func parseInstance(args []string) (Instance, []string, error) {
	var instance Instance
	flags := flag.NewFlagSet("ck-motor runner", flag.ContinueOnError)
	flags.StringVar(&instance.Name, "instance", "main", "the instance's name")
	flags.StringVar(&instance.Root, "state-root", "", "the directory of its state")
	flags.BoolVar(&instance.Embedded, "embedded", false, "serve this machine, without SSH")
	if err := flags.Parse(args); err != nil {
		return instance, nil, err
	}
	var err error
	switch {
	case !config.ValidInstance(instance.Name):
		err = fmt.Errorf("%q is not an instance name", instance.Name)
	case instance.Root != "":
		instance.Root, err = filepath.Abs(instance.Root)
	case instance.Embedded:
		instance.Root = filepath.Join(config.DataHome(), "ck-motor", "embedded", instance.Name)
	default:
		var home string
		home, err = os.UserHomeDir()
		instance.Root = filepath.Join(home, wire.RunnerHome, "runner", instance.Name)
	}
	return instance, flags.Args(), err
}

func (i Instance) place() resident.Place { return resident.Place{Dir: i.Root, Name: "runner"} }
