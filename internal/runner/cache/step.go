package cache

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/runner/joblog"
	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
	"github.com/cortexkit/ck-motor/internal/runner/supervisor"
)

// stepTimeout bounds one fetch or one setup, and fillTimeout one fill.
const (
	stepTimeout = 15 * time.Minute
	fillTimeout = 2 * time.Hour
)

// noTool is the status with which a step says that the runner lacks its tool.
const noTool = 96

// failedStep is the error of a step that ended by itself.
type failedStep struct {
	contract.Outcome
	output string
}

func (f failedStep) Error() string {
	if f.Type == contract.Signal {
		return fmt.Sprintf("signal %d ended it%s", f.Signal, f.output)
	}
	return fmt.Sprintf("%s %d%s", f.Type, f.Code, f.output)
}

// lacksTool reports whether a script that needing made found its tool absent.
func lacksTool(err error) bool {
	step, _ := errors.AsType[failedStep](err)
	return step.Code == noTool
}

// needing makes a script end at once if tool is absent.
func needing(tool, script string) string {
	return fmt.Sprintf("command -v %s >/dev/null || exit %d\n%s", tool, noTool, script)
}

// scratch returns a new directory that a crash does not leave behind for good.
func (c *Cache) scratch() (dir string, remove func()) {
	dir = filepath.Join(c.root, "steps", rand.Text())
	return dir, func() { c.remove(dir) }
}

// run runs one script in a sandbox to its end. The error of one that failed
// holds some of its output. The end of ctx stops it.
func (c *Cache) run(ctx context.Context, spec sandbox.Spec, cmd supervisor.Command) error {
	var remove func()
	cmd.JobDir, remove = c.scratch()
	defer func() {
		// The supervisor uses its directory for a moment after the end.
		c.mu.Lock()
		defer c.mu.Unlock()
		c.leftovers = append(c.leftovers, remove)
	}()
	cmd.VCPUs, cmd.Timeout = 1, cmp.Or(cmd.Timeout, stepTimeout)
	ready, err := c.sandboxes.Take(ctx, spec)
	if err != nil {
		return err
	}
	process, err := ready.Start(cmd)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = process.Cancel() })() // If it fails the timeout remains.
	switch result := process.Wait(); {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case result.Killed == contract.KilledDeadline:
		return fmt.Errorf("it was stopped after %v%s", cmd.Timeout, excerpt(ctx, cmd.JobDir))
	case result.Outcome == contract.Outcome{Type: contract.Exit}:
		return nil
	default:
		return failedStep{result.Outcome, excerpt(ctx, cmd.JobDir)}
	}
}

// excerpt returns the first and last lines of a step's output, each indented on a line of its own.
func excerpt(ctx context.Context, jobDir string) string {
	const first, last = 750, 1500
	reader := joblog.Open(jobDir, 1)
	defer reader.Close()
	var kept []byte
	cut := false
	for {
		chunk, err := reader.Next(ctx)
		if err != nil {
			break
		}
		if kept = append(kept, chunk.Bytes...); len(kept) > first+last {
			kept, cut = slices.Delete(kept, first, len(kept)-last), true
		}
	}
	text := string(kept)
	if cut { // A part of a line could show a password without the URL that marks it.
		_, tail, _ := strings.Cut(text[first:], "\n")
		text = text[:strings.LastIndexByte(text[:first], '\n')+1] + "...\n" + tail
	}
	var lines strings.Builder
	for line := range strings.Lines(strings.ToValidUTF8(text, "")) {
		if line = strings.TrimSpace(line); line != "" {
			lines.WriteString("\n  " + withoutPasswords(line))
		}
	}
	return lines.String()
}

// withoutPasswords cuts the user information out of the URLs in a tool's words.
func withoutPasswords(line string) string {
	words := strings.Split(line, " ")
	for i, word := range words {
		words[i] = sandbox.WithoutUsers(word)
	}
	return strings.Join(words, " ")
}

// stopOrphans ends the steps of a runner that died, whose supervisors outlive it.
func (c *Cache) stopOrphans() {
	dir := filepath.Join(c.root, "steps")
	entries, _ := os.ReadDir(dir) // There are none at first.
	for _, entry := range entries {
		if process, err := supervisor.Adopt(filepath.Join(dir, entry.Name())); err == nil && process.Cancel() == nil {
			process.Wait()
		}
	}
	c.remove(dir)
}

// failure is a step that is not tried again yet.
type failure struct {
	err   error
	count int
	until time.Time
}

// attempt runs a step unless it has failed lately, and then repeats that error.
// The first failure is retried by the next job. After that the pause doubles
// from ten times what the step took, so a broken step slows few jobs.
func (c *Cache) attempt(ctx context.Context, key string, insist bool, step func() error) error {
	const shortest, longest = 5 * time.Second, time.Hour
	c.mu.Lock()
	last := c.failures[key]
	c.mu.Unlock()
	began := time.Now()
	if began.Before(last.until) && !insist {
		return last.err
	}
	err := step()
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case err == nil:
		delete(c.failures, key)
	case ctx.Err() != nil:
	case last.count == 0:
		c.failures[key] = failure{err, 1, began}
	default:
		pause := min(max(shortest, 10*time.Since(began))<<min(last.count-1, 10), longest)
		c.failures[key] = failure{err, last.count + 1, time.Now().Add(pause)}
	}
	return err
}
