// Package module is the door through which the CortexKit daemon reaches the
// client. It registers as the provider of exec-remote/v1 and authorizes each
// operation by the principal that the daemon stamps on the caller's route.
package module

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
	"github.com/cortexkit/ck-motor/internal/resident"
)

// The exit statuses. The daemon respawns a module unless it exits 0.
const (
	exitAsked      = 0
	exitFailed     = 1
	exitDaemonGone = 3
)

// options are the arguments of module mode.
type options struct {
	connectionFile string
	configFile     string
	printManifest  bool
}

func parseOptions(args []string) (options, error) {
	var o options
	flags := pflag.NewFlagSet("ck-motor", pflag.ContinueOnError)
	flags.Usage = func() {}
	flags.StringVar(&o.connectionFile, "subc", "", "")
	flags.StringVar(&o.configFile, "config", os.Getenv("CK_MOTOR_CONFIG"), "")
	flags.BoolVar(&o.printManifest, "print-manifest", false, "")
	err := flags.Parse(args)
	switch {
	case err != nil:
	case flags.NArg() > 0:
		err = fmt.Errorf("unexpected %q", flags.Arg(0))
	case o.connectionFile == "" && !o.printManifest:
		err = errors.New("--subc is missing")
	}
	if err != nil {
		return o, fmt.Errorf("%w; the module takes --subc FILE, --config FILE and --print-manifest, and `ck-motor --help` lists the commands", err)
	}
	return o, nil
}

// loadConfig reads the config once, since the manifest depends on it. A file
// that was named must exist.
func loadConfig(path string) (*config.Client, error) {
	if path == "" {
		return config.LoadClient("")
	}
	path, err := filepath.Abs(path)
	if err == nil {
		_, err = os.Stat(path)
	}
	if err != nil {
		return nil, fmt.Errorf("config: %w", err)
	}
	return config.LoadClient(path)
}

// Main runs the module until the daemon lets it go, and returns its exit status.
func Main(args []string) int {
	resident.KeepMemoryLow()
	err := run(args)
	if err == nil {
		return exitAsked
	}
	if stop, ok := errors.AsType[signalled](err); ok {
		stop.raise()
	}
	fmt.Fprintln(os.Stderr, "ck-motor:", err)
	if errors.Is(err, errDaemonGone) {
		return exitDaemonGone
	}
	return exitFailed
}

func run(args []string) error {
	o, err := parseOptions(args)
	if err != nil {
		return err
	}
	cfg, err := loadConfig(o.configFile)
	if err != nil {
		return err
	}
	if o.printManifest {
		_, err := fmt.Printf("%s\n", subc.Encode(manifest(cmp.Or(os.Getenv("SUBC_MODULE_ID"), contract.ModuleID), cfg)))
		return err
	}
	launch, err := subc.TakeLaunch()
	if err != nil {
		return err
	}
	launch.ModuleID = cmp.Or(launch.ModuleID, contract.ModuleID)

	// Stderr is a pipe to the daemon. Writing to it after the daemon has died
	// must not kill the module before it has cleaned up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := untilSignalled()
	defer stop()
	return serve(ctx, o.connectionFile, launch, cfg, slog.New(slog.NewTextHandler(os.Stderr, nil)))
}

// signalled is the cause of a shutdown that a signal asked for.
type signalled struct{ signal os.Signal }

func (s signalled) Error() string { return "stopped by a signal: " + s.signal.String() }

// raise dies of the signal, so that the daemon does not read a deliberate stop.
func (s signalled) raise() {
	signal.Reset(s.signal)
	if self, err := os.FindProcess(os.Getpid()); err == nil && self.Signal(s.signal) == nil {
		time.Sleep(time.Second) // Delivery is not synchronous.
	}
}

func untilSignalled() (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, os.Interrupt, syscall.SIGHUP)
	done := make(chan struct{})
	go func() {
		defer close(done)
		select {
		case received := <-signals:
			cancel(signalled{received})
		case <-ctx.Done():
		}
	}()
	return ctx, func() {
		cancel(nil)
		<-done
	}
}
