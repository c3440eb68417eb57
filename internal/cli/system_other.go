//go:build !unix

package cli

import (
	"context"
	"os"
	"os/exec"
	"sync"
)

// Here a closed stdout is noticed at the next write, and a window keeps its first size.

func whenReaderLeaves(context.Context, *sync.WaitGroup, *os.File) <-chan struct{} { return nil }

func inForeground(*os.File) bool { return true }

func notifyResize(chan<- os.Signal) {}

// become runs the command in this process's stead.
func become(cmd *exec.Cmd) error {
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd.Run()
}
