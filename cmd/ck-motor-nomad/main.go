// Command ck-motor-nomad talks to Nomad for ck-motor, which starts it when a pool is first used. It is a program of
// its own because Nomad's API does work at start-up, which every run of ck-motor would otherwise pay for.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/cortexkit/ck-motor/internal/client/fleet/broker"
	"github.com/cortexkit/ck-motor/internal/client/fleet/nomad"
)

func main() {
	if err := broker.Serve(context.Background(), os.Stdin, os.Stdout, new(nomad.Clients).Answer); err != nil {
		fmt.Fprintf(os.Stderr, "%s is started by ck-motor, and could not understand its input: %v\n", broker.Program, err)
		os.Exit(1)
	}
}
