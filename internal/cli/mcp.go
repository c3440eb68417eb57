package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"

	"github.com/spf13/cobra"

	"github.com/cortexkit/ck-motor/internal/door/service"
)

// agentServer is the program that holds the MCP SDK.
const agentServer = "ck-motor-mcp"

// handover is the one argument that `ck-motor mcp` gives the agent server.
type handover struct {
	Program service.Program
	Host    string
}

func (a *app) mcpCommand() *cobra.Command {
	var host string
	cmd := &cobra.Command{
		Use:   "mcp [options]",
		Short: "Serve coding agents over MCP, on stdin and stdout",
		Long: `Serve the Model Context Protocol on stdin and stdout, with the tools run, attach, cancel, ps and fetch.
An agent's MCP client starts this command.`,
		Example: `  {"mcpServers": {"motor": {"command": "ck-motor", "args": ["mcp", "--host", "buildbox"]}}}`,
		Args:    noArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.mcp(cmd.Context(), host) },
	}
	addHostFlag(cmd, &host)
	return cmd
}

func (a *app) mcp(ctx context.Context, host string) (err error) {
	h := handover{Program: service.ThisProgram(), Host: host}
	if h.Program.Path, err = os.Executable(); err != nil {
		return err
	}
	done := func() {}
	server, err := h.Program.Build.Companion(ctx, agentServer, func() { done = a.console.await("building " + agentServer) })
	if done(); err != nil {
		return err
	}
	argument, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return become(exec.Command(server, string(argument)))
}

// ServeAgents is the agent server's main: it calls serve with the doors of the ck-motor that started it.
func ServeAgents(args []string, serve func(doors Doors, version string) error) int {
	var h handover
	if len(args) != 1 || json.Unmarshal([]byte(args[0]), &h) != nil {
		fmt.Fprintf(os.Stderr, "%s is started by `ck-motor mcp`; run that\n", agentServer)
		return exitUsage
	}
	if err := serve(Doors{Local: service.NewDoor(service.Place(), h.Program), Host: h.Host}, h.Program.Build.Version); err != nil {
		fmt.Fprintln(os.Stderr, "ck motor mcp:", err)
		return exitFindings
	}
	return 0
}
