package cli

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/cortexkit/ck-motor/internal/build"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/door/service"
)

func (a *app) serviceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "service COMMAND",
		Short: "Control the background service on this machine",
		Long: `The service tracks your checkouts and holds the SSH links. Any command starts it,
and it leaves after 30 idle minutes.`,
	}
	group(cmd)
	cmd.AddCommand(&cobra.Command{
		Use:   "stop",
		Short: "Stop the service; jobs go on",
		Long:  "Stop the service and close its links. Jobs go on, and a command line that follows one starts a new service.",
		Args:  noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			wasRunning, err := serviceDoor().Stop(cmd.Context())
			if err == nil && wasRunning {
				fmt.Fprintln(a.stdout, "the service has stopped")
			} else if err == nil {
				fmt.Fprintln(a.stdout, "the service is not running")
			}
			return err
		},
	}, &cobra.Command{
		Use:    "serve",
		Hidden: true,
		Args:   noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			return service.Serve(ctx, service.Options{
				Place: service.Place(), ConfigPath: config.ClientPath(), Build: build.Current(), Idle: service.IdleLimit,
			})
		},
	})
	return cmd
}
