package supervisor

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Command is what a sandbox is to run.
type Command struct {
	// JobDir gets the job's output, status and socket. It is made if missing, and serves one job, ever.
	JobDir string
	// Script is shell source of any length, run in Dir, which is a path in the sandbox.
	Script, Dir string
	// Env is NAME=value pairs that override the runner's own.
	Env []string
	// Timeout and Memory, in bytes, are limits unless zero.
	Timeout time.Duration
	Memory  uint64
	// VCPUs is the job's claim. If the caller named it, it also sets the variables that size tools' thread pools.
	VCPUs         uint32
	ExplicitVCPUs bool
	// Stdin gives the job a stdin that Input feeds. Without it, and without a TTY, stdin is empty.
	Stdin bool
	// TTY gives the job a terminal. All output is then stdout.
	TTY *wire.Window
	// Caller is the IP address that the job came from, which it must not reach; or empty.
	Caller string
	// Hold, if set, stays open in the supervisor until that has ended. The caller still closes its own.
	Hold *os.File

	// grace replaces killAfter unless it is zero. Tests set it.
	grace time.Duration
}

// Ready is a sandbox whose supervisor waits for a command. Call Start, StartAfter or Discard, once.
type Ready struct{ child *child }

// Discard ends the sandbox unused.
func (r *Ready) Discard() { r.child.kill() }

// Start releases the command. An error proves that it did not start and never will.
func (r *Ready) Start(cmd Command) (*Process, error) {
	return r.StartAfter(cmd, func() error { return nil })
}

// StartAfter is Start, but releases the command only if record succeeds, whose error it returns as it is.
// The supervisor makes the job's files meanwhile.
func (r *Ready) StartAfter(cmd Command, record func() error) (p *Process, err error) {
	defer func() {
		if err != nil {
			r.Discard()
		}
	}()
	if err := r.describe(cmd); err != nil {
		return nil, fmt.Errorf("cannot start the job: %w", err)
	}
	if err := record(); err != nil {
		return nil, err
	}
	if err = fault.At("job-release:before"); err == nil {
		err = r.child.conn.Send(release{})
	}
	if err != nil {
		return nil, fmt.Errorf("cannot start the job: %w", err)
	}
	_ = fault.At("job-release:after") // too late to refuse
	if answer, err := wire.Expect[launched](r.child.conn); err == nil && answer.Failure != "" {
		return nil, fmt.Errorf("cannot start the job: %w", answer)
	}
	// Without an answer the command may have started, and the Process finds out what is known.
	p = newProcess(cmd.JobDir)
	go p.watchChild(r.child)
	return p, nil
}

func (r *Ready) describe(cmd Command) error {
	if strings.Contains(cmd.Script, "\x00") || slices.ContainsFunc(cmd.Env, func(pair string) bool { return strings.Contains(pair, "\x00") }) {
		return errors.New("a command or its environment cannot hold a NUL")
	}
	if err := os.MkdirAll(cmd.JobDir, 0o700); err != nil {
		return err
	}
	l := launch{Script: cmd.Script, Dir: cmd.Dir, Timeout: cmd.Timeout, Memory: cmd.Memory, Stdin: cmd.Stdin, TTY: cmd.TTY, Grace: cmd.grace}
	if err := r.child.handOver(cmd, &l); err != nil {
		return err
	}
	l.Env = lastOfEach(slices.Concat(l.Env, cmd.impliedEnv(), cmd.Env))
	return r.child.conn.Send(l)
}

func (cmd Command) impliedEnv() []string {
	var env []string
	if cmd.TTY != nil && cmd.TTY.Term != "" {
		env = append(env, "TERM="+cmd.TTY.Term)
	}
	if cmd.ExplicitVCPUs {
		for _, name := range strings.Fields(`GOMAXPROCS CARGO_BUILD_JOBS RUST_TEST_THREADS NEXTEST_TEST_THREADS RAYON_NUM_THREADS
			CMAKE_BUILD_PARALLEL_LEVEL OMP_NUM_THREADS PYTHON_CPU_COUNT PYTEST_XDIST_AUTO_NUM_WORKERS`) {
			env = append(env, fmt.Sprintf("%s=%d", name, cmd.VCPUs))
		}
	}
	return env
}

// lastOfEach keeps the last pair for each name.
func lastOfEach(env []string) []string {
	places := make(map[string]int, len(env))
	kept := env[:0]
	for _, pair := range env {
		name, _, _ := strings.Cut(pair, "=")
		if i, seen := places[name]; seen {
			kept[i] = pair
		} else {
			places[name], kept = len(kept), append(kept, pair)
		}
	}
	return kept
}
