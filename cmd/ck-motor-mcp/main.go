// Command ck-motor-mcp is the server behind `ck-motor mcp`. It is a program of its own because
// the MCP SDK does work at start-up, which every run of ck-motor would otherwise pay for.
package main

import (
	"os"

	"github.com/cortexkit/ck-motor/internal/cli"
	"github.com/cortexkit/ck-motor/internal/door/mcp"
)

func main() {
	os.Exit(cli.ServeAgents(os.Args[1:], func(doors cli.Doors, version string) error { return mcp.Serve(doors, version) }))
}
