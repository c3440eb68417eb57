package world

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/testrig"
)

// Call is a command line that has been started. It is killed, if it still runs, when the test ends.
type Call struct {
	Cmd *exec.Cmd

	t              testrig.T
	stdout, stderr lockedBuffer
	done           chan struct{}
}

// Result is what a command line left behind.
type Result struct {
	Stdout, Stderr string
	Status         int               // -1 if a signal killed the command line itself
	File           []byte            // its --result-file, if it wrote one
	Terminal       contract.Terminal // decoded from File

	t    testrig.T
	args []string
}

// Run runs a script as a job, with these options of "ck-motor run" and a result file, and waits for it.
func (w *World) Run(script string, options ...string) Result {
	w.t.Helper()
	return w.Start(script, options...).Wait()
}

// Start is Run without the wait.
func (w *World) Start(script string, options ...string) *Call {
	w.t.Helper()
	return w.Launch(w.RunCommand(script, options...))
}

// Motor runs ck-motor with exactly these arguments and waits for it.
func (w *World) Motor(args ...string) Result {
	w.t.Helper()
	return w.Launch(w.Command(args...)).Wait()
}

// RunCommand returns the command that Run would launch.
func (w *World) RunCommand(script string, options ...string) *exec.Cmd {
	file := filepath.Join(w.scratch, uuid.NewString()+".json")
	return w.Command(slices.Concat([]string{"run", "--result-file", file}, options, []string{"--", script})...)
}

// Command returns the command that Motor would launch, for a test that sets its input, output or environment.
func (w *World) Command(args ...string) *exec.Cmd {
	cmd := w.Client.Command(w.Binary, args...)
	cmd.Dir = w.Dir
	return cmd
}

// Launch starts a command, and collects each of stdout and stderr that is not already set.
func (w *World) Launch(cmd *exec.Cmd) *Call {
	w.t.Helper()
	c := &Call{Cmd: cmd, t: w.t, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &c.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &c.stderr
	}
	testrig.Check(w.t, cmd.Start())
	go func() {
		defer close(c.done)
		_ = cmd.Wait() // the status is read from ProcessState
	}()
	w.calls.add(c)
	return c
}

// Stdout returns what the command line has printed there so far.
func (c *Call) Stdout() string { return c.stdout.String() }

// Stderr returns what the command line has printed there so far.
func (c *Call) Stderr() string { return c.stderr.String() }

// Ended reports whether the command line has exited and its output is closed.
func (c *Call) Ended() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// Signal sends a signal to the command line, if it still runs.
func (c *Call) Signal(signal os.Signal) { _ = c.Cmd.Process.Signal(signal) }

// Await waits until text has appeared on stdout or stderr.
func (c *Call) Await(text string) {
	c.t.Helper()
	found := false
	testrig.Within(testrig.Patience, func() bool {
		ended := c.Ended()
		found = strings.Contains(c.Stdout(), text) || strings.Contains(c.Stderr(), text)
		return found || ended
	})
	if !found {
		c.t.Fatalf("%q never appeared\n%s", text, describe(c.Cmd.Args, c.Stdout(), c.Stderr()))
	}
}

// JobID waits for the job_id line and returns the ID.
func (c *Call) JobID() string {
	c.t.Helper()
	c.Await("job_id=")
	return JobID(c.Stderr())
}

// Wait waits for the command line to end, for testrig.Patience at most.
func (c *Call) Wait() Result {
	c.t.Helper()
	return c.WaitFor(testrig.Patience)
}

// WaitFor is Wait for a call that may take longer.
func (c *Call) WaitFor(limit time.Duration) Result {
	c.t.Helper()
	select {
	case <-c.done:
	case <-time.After(limit):
		c.t.Fatalf("still running, or its output is still open, after %v\n%s", limit, describe(c.Cmd.Args, c.Stdout(), c.Stderr()))
	}
	r := Result{Stdout: c.Stdout(), Stderr: c.Stderr(), Status: c.Cmd.ProcessState.ExitCode(), t: c.t, args: c.Cmd.Args}
	if i := slices.Index(r.args, "--result-file"); i >= 0 && i+1 < len(r.args) {
		r.File, _ = os.ReadFile(r.args[i+1])
	}
	if len(r.File) > 0 && r.Status >= 0 {
		r.Decode(&r.Terminal)
	}
	return r
}

// Expect fails the test at once unless the exit status is this one.
func (r Result) Expect(status int) Result {
	r.t.Helper()
	if r.Status != status {
		r.t.Fatalf("want exit status %d, got %v", status, r)
	}
	return r
}

// OK is Expect(0).
func (r Result) OK() Result {
	r.t.Helper()
	return r.Expect(0)
}

// Prints fails the test unless stdout is exactly this.
func (r Result) Prints(stdout string) Result {
	r.t.Helper()
	if r.Stdout != stdout {
		r.t.Errorf("want stdout %.2000q, got %v", stdout, r)
	}
	return r
}

// Says fails the test unless stderr holds each of the texts.
func (r Result) Says(texts ...string) Result {
	r.t.Helper()
	for _, text := range texts {
		if !strings.Contains(r.Stderr, text) {
			r.t.Errorf("want %q on stderr, got %v", text, r)
		}
	}
	return r
}

// Decode reads the result file into a struct of the caller's.
func (r Result) Decode(into any) {
	r.t.Helper()
	if err := json.Unmarshal(r.File, into); err != nil {
		r.t.Fatalf("result file %q: %v; %v", r.File, err, r)
	}
}

// JobID returns the ID from the job_id line, or "".
func (r Result) JobID() string { return JobID(r.Stderr) }

// String shows the status, the arguments and the ends of the output.
func (r Result) String() string {
	return fmt.Sprintf("exit status %d from %s", r.Status, describe(r.args, r.Stdout, r.Stderr))
}

// JobID returns the ID in the first job_id line of stderr, or "".
func JobID(stderr string) string {
	const length = 36
	_, rest, _ := strings.Cut(stderr, "job_id=")
	return rest[:min(length, len(rest))]
}

func describe(args []string, stdout, stderr string) string {
	return fmt.Sprintf("%.500q\n--- stdout\n%s\n--- stderr\n%s", args[slices.Index(args, "--")+1:], tail(stdout, 2000), tail(stderr, 4000))
}

func tail(text string, n int) string {
	if len(text) > n {
		return "[...]" + text[len(text)-n:]
	}
	return text
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

// callSet holds the calls that may still run.
type callSet struct {
	mu    sync.Mutex
	calls []*Call
}

func (s *callSet) add(c *Call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(slices.DeleteFunc(s.calls, (*Call).Ended), c)
}

func (s *callSet) kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.calls {
		c.Signal(os.Kill)
	}
}
