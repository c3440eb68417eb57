// Package git is the one place that runs git, and it reads the few files of a
// repository that are needed too often to start git for: the index, the refs
// and small objects. Nothing here writes to a repository, runs a hook, takes a
// lock or fetches.
package git

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/child"
)

// Command prepares git to run in dir. It follows the user's config but
// none of the variables that would point it at another repository, and it may
// use no transport. A caller that means to reach a remote appends its own
// GIT_ALLOW_PROTOCOL to Env.
func Command(ctx context.Context, dir string, args ...string) *exec.Cmd {
	safe := []string{"--no-pager", "-c", "core.hooksPath=" + os.DevNull, "-c", "core.fsmonitor="}
	cmd := exec.CommandContext(ctx, "git", append(safe, args...)...)
	cmd.Dir = dir
	cmd.Env = slices.Concat(environmentOf(ctx).pairs, []string{"LC_ALL=C", "GIT_OPTIONAL_LOCKS=0", "GIT_TERMINAL_PROMPT=0",
		"GIT_NO_LAZY_FETCH=1", "GIT_ALLOW_PROTOCOL=", "GIT_NO_REPLACE_OBJECTS=1"})
	return cmd
}

// Output runs git in dir and returns its standard output. If git fails the
// error is an *Error.
func Output(ctx context.Context, dir string, args ...string) ([]byte, error) {
	return run(Command(ctx, dir, args...), args[0], nil)
}

// Error is a run of git that failed.
type Error struct {
	// Verb is git's subcommand.
	Verb string
	// Message is what git wrote to standard error.
	Message string
	Err     error
}

func (e *Error) Error() string {
	switch {
	case errors.Is(e.Err, exec.ErrNotFound):
		return "git is not on PATH; install git 2.31 or later"
	case e.Message == "":
		return fmt.Sprintf("git %s: %v", e.Verb, e.Err)
	}
	return fmt.Sprintf("git %s: %s", e.Verb, strings.Join(strings.Fields(e.Message), " "))
}

func (e *Error) Unwrap() error { return e.Err }

func run(cmd *exec.Cmd, verb string, input io.Reader) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = input, &stderr
	out, err := child.Output(cmd)
	if err != nil {
		return nil, &Error{Verb: verb, Message: strings.TrimSpace(stderr.String()), Err: err}
	}
	return out, nil
}
