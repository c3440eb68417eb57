package supervisor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/runner/joblog"
	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
	"github.com/cortexkit/ck-motor/internal/testrig"
)

const (
	nobody = 65534
	// project is where the caller's checkout is, unless a test says otherwise.
	project = "/Users/me/src/my app"
	// probePath is where a job finds this test binary.
	probePath = "/probe"
)

// TestMain runs the tests twice under root: the sandbox differs there, and an ordinary account is the usual case.
func TestMain(m *testing.M) {
	switch {
	case len(os.Args) > 2 && os.Args[1] == "runner":
		os.Exit(Main(os.Args[3:]))
	case os.Args[0] == probePath:
		os.Exit(probe(os.Args[1], os.Args[2:]))
	case os.Getuid() == 0 && os.Getenv(rerunVariable) == "" && !slices.ContainsFunc(os.Args, isMeasurement):
		if err := runAsNobody(); err != nil {
			fmt.Println("as an ordinary account:", err)
			os.Exit(1)
		}
	}
	// A runner falls back on its own environment, so that must not name this account's toolchains.
	realEnv = os.Environ()
	for _, pair := range realEnv {
		if name, _, _ := strings.Cut(pair, "="); !strings.HasPrefix(name, "MOTOR_") && !strings.HasPrefix(name, "CK_MOTOR_") && name != "TMPDIR" {
			_ = os.Unsetenv(name)
		}
	}
	_ = os.Setenv("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
	os.Exit(m.Run())
}

// realEnv is the environment that the tests were started with.
var realEnv []string

const rerunVariable = "MOTOR_TEST_RERUN"

func isMeasurement(arg string) bool {
	return strings.HasPrefix(arg, "-test.bench=") || strings.HasPrefix(arg, "-test.list=")
}

func runAsNobody() error {
	dir, err := os.MkdirTemp("", "supervisor")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary, err := os.ReadFile("/proc/self/exe")
	copied := filepath.Join(dir, "test")
	if err := errors.Join(err, os.Chmod(dir, 0o755), testrig.WriteProgram(copied, binary)); err != nil {
		return err
	}
	cmd := exec.Command(copied, slices.DeleteFunc(slices.Clone(os.Args[1:]), func(arg string) bool {
		flag, _, _ := strings.Cut(arg, "=")
		return !slices.Contains([]string{"-test.run", "-test.timeout", "-test.count", "-test.parallel"}, flag)
	})...)
	// The real package managers may be in root's home.
	cmd.Args = append(cmd.Args, "-test.skip=TestPackageManagers")
	cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return nil
}

// bench is a runner's account with one workspace.
type bench struct {
	t testing.TB
	// account is the account's home, root the runner's state in it, and tree the workspace in that.
	account, root, tree string
	spec                sandbox.Spec
	settings            atomic.Pointer[config.Runner]
	pool                *Pool
	jobs                atomic.Int32
}

var environment sync.Mutex

// newBench starts a pool for an account whose home holds files.
func newBench(t testing.TB, files testrig.Files) *bench {
	b := &bench{t: t, account: filepath.Join(testrig.TempDir(t), "account")}
	b.root = filepath.Join(b.account, ".local/share/ck-motor/runner/default")
	b.tree = filepath.Join(b.root, "one/tree")
	testrig.WriteFiles(t, b.root, testrig.Files{"one/tree/": "", "one/home/": ""})
	testrig.WriteFiles(t, b.account, files)
	b.spec = sandbox.Spec{Home: filepath.Join(b.root, "one/home"), Mounts: []sandbox.Mount{{Source: b.tree, Target: project, Writable: true}}}
	b.settings.Store(config.DefaultRunner())
	b.open("/bin/bash")
	return b
}

// open starts a new pool, as a restarted runner would.
func (b *bench) open(shell string) {
	environment.Lock()
	defer environment.Unlock()
	for name, value := range map[string]string{"HOME": b.account, "SHELL": shell, "USER": "builder"} {
		defer os.Setenv(name, os.Getenv(name))
		testrig.Check(b.t, os.Setenv(name, value))
	}
	var complaints bytes.Buffer
	log := slog.New(slog.NewTextHandler(&complaints, &slog.HandlerOptions{Level: slog.LevelWarn}))
	pool, err := NewPool(Options{Root: b.root, Config: b.settings.Load, Log: log})
	testrig.Check(b.t, err)
	b.pool = pool
	b.t.Cleanup(func() {
		if err := pool.Close(); err != nil || complaints.Len() > 0 {
			b.t.Errorf("closing the pool: %v %s", err, &complaints)
		}
	})
}

func (b *bench) configure(edit func(*config.Runner)) {
	settings := *b.settings.Load()
	edit(&settings)
	b.settings.Store(&settings)
}

// withProbe lets jobs run this binary, for what no shell can try.
func (b *bench) withProbe() *bench {
	self, err := os.Executable()
	testrig.Check(b.t, err)
	b.spec.Mounts = append(b.spec.Mounts, sandbox.Mount{Source: self, Target: probePath})
	return b
}

func (b *bench) context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), testrig.Patience)
	b.t.Cleanup(cancel)
	return ctx
}

func (b *bench) take() *Ready {
	b.t.Helper()
	ready, err := b.pool.Take(b.context(), b.spec)
	testrig.Check(b.t, err)
	return ready
}

func (b *bench) fill(cmd Command) Command {
	cmd.JobDir = filepath.Join(b.root, "jobs", fmt.Sprint(b.jobs.Add(1)))
	if cmd.Dir == "" {
		cmd.Dir = b.spec.Mounts[0].Target
	}
	return cmd
}

// running is a job, and what has been read of its output.
type running struct {
	*Process
	b              *bench
	child          *child
	reader         *joblog.Reader
	stdout, stderr strings.Builder
	seq            uint64
	cut            bool
}

func (b *bench) start(cmd Command) *running {
	b.t.Helper()
	ready := b.take()
	process, err := ready.Start(b.fill(cmd))
	testrig.Check(b.t, err)
	r := &running{Process: process, b: b, child: ready.child, reader: process.Follow(1)}
	b.t.Cleanup(func() {
		_ = r.reader.Close()
		r.Detach()
		r.child.kill()
	})
	return r
}

// next reads one chunk, and is false at the end.
func (r *running) next(ctx context.Context) bool {
	r.b.t.Helper()
	chunk, err := r.reader.Next(ctx)
	if errors.Is(err, io.EOF) {
		return false
	} else if err != nil {
		r.b.t.Fatalf("%v after stdout %.999q, stderr %.999q", err, &r.stdout, &r.stderr)
	}
	if chunk.Truncated == (chunk.Seq == r.seq+1) {
		r.b.t.Fatalf("chunk %d follows %d with Truncated %v", chunk.Seq, r.seq, chunk.Truncated)
	}
	r.seq, r.cut = chunk.Seq, r.cut || chunk.Truncated
	if chunk.Stderr {
		r.stderr.Write(chunk.Bytes)
	} else {
		r.stdout.Write(chunk.Bytes)
	}
	return true
}

func (r *running) until(text string) *running {
	r.b.t.Helper()
	for ctx := r.b.context(); !strings.Contains(r.stdout.String(), text); {
		if !r.next(ctx) {
			r.b.t.Fatalf("the job ended without printing %q: %+v, stdout %q, stderr %q", text, r.Wait(), &r.stdout, &r.stderr)
		}
	}
	return r
}

func (r *running) end() Result {
	r.b.t.Helper()
	for ctx := r.b.context(); r.next(ctx); {
	}
	return r.Wait()
}

func exit(code int64) contract.Outcome { return contract.Outcome{Type: contract.Exit, Code: code} }

func signalled(signal syscall.Signal) contract.Outcome {
	return contract.Outcome{Type: contract.Signal, Signal: int32(signal)}
}

// succeeds returns the job's stdout.
func (r *running) succeeds() string {
	r.b.t.Helper()
	if result := r.end(); result.Outcome != exit(0) || result.Killed != "" {
		r.b.t.Fatalf("%+v\nstdout: %.4000s\nstderr: %.4000s", result, &r.stdout, &r.stderr)
	}
	return r.stdout.String()
}

// holds runs a script of which every line must succeed. "no CMD" succeeds if CMD fails, and "is A B" if they are equal.
func (b *bench) holds(script string, env ...string) string {
	b.t.Helper()
	return b.start(Command{Env: append(env, "ACCOUNT="+b.account), Script: `set -eEu -o pipefail
		trap 'echo "failed: $BASH_COMMAND" >&2' ERR
		no() { if "$@" >/dev/null 2>&1; then echo "succeeded: $*" >&2; exit 1; fi; }
		is() { if [ "$1" != "$2" ]; then echo "got <$1>, want <$2>" >&2; exit 1; fi; }
		` + script}).succeeds()
}

func want[T comparable](t testing.TB, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Fatalf("got %.2000s, want %.2000s", fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", wanted))
	}
}

func mentions(t testing.TB, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Fatalf("%q does not mention %q", text, word)
		}
	}
}
