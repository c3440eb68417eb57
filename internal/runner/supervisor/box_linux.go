package supervisor

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
	"github.com/cortexkit/ck-motor/internal/wire"
	"golang.org/x/sys/unix"
)

// maxArgument is the kernel's limit on one argument, with its NUL, where pages are smallest.
const maxArgument = 128 << 10

// box is the PID namespace of which the supervisor is the first process. Every other process in it is the job's, and
// becomes the supervisor's child when its parent is gone.
type box struct {
	sandbox          *sandbox.Built
	socket, lifeline *net.UnixConn
	// cgroup is the job's own, or -1.
	cgroup int
	files  standardFiles
	pid    int
}

// receive waits for the command.
func (b *box) receive(control *wire.Conn) (launch, error) {
	fds, err := receiveDescriptors(b.socket)
	if err != nil {
		return launch{}, err
	}
	l, err := wire.Expect[launch](control)
	l.JobDir = sandbox.DescriptorPath(fds[0])
	if l.Cgroup {
		b.cgroup = fds[1]
	}
	return l, err
}

func (b *box) start(l launch) (streams, error) {
	s, err := b.files.choose(l)
	if err != nil {
		return s, err
	}
	defer b.files.closeJobEnds()
	attributes := &syscall.ProcAttr{
		Dir: l.Dir, Env: l.Env, Files: b.files.jobEnds(),
		Sys: &syscall.SysProcAttr{Setsid: true, Setctty: l.TTY != nil, UseCgroupFD: b.cgroup >= 0, CgroupFD: b.cgroup},
	}
	script := l.Script
	if len(script) >= maxArgument {
		source, err := sandbox.MemoryFile(script)
		if err != nil {
			return s, err
		}
		defer source.Close()
		script, attributes.Files = `eval "$(cat <&3)" 3<&-`, append(attributes.Files, source.Fd())
	}
	// Without "--", a script that starts with a dash would be taken for options.
	if b.pid, err = syscall.ForkExec(l.Shell, []string{l.Shell, "-c", "--", script}, attributes); err == nil {
		return s, nil
	}
	if dirErr := unix.Access(l.Dir+"/.", unix.X_OK); dirErr != nil {
		return s, fmt.Errorf("its directory %s: %w", l.Dir, dirErr)
	}
	if errors.Is(err, unix.E2BIG) {
		return s, errors.New("its environment is too large: Linux takes 128 KiB in a variable and about 2 MiB in all")
	}
	return s, fmt.Errorf(`%s: %w; install it on the runner, or name another as "shell" in runner.jsonc`, l.Shell, err)
}

// reap collects one child. It returns 0 if none has ended, with WNOHANG, and -1 if there is none.
func reap(options int) (pid int, status unix.WaitStatus) {
	for {
		pid, err := unix.Wait4(-1, &status, options|unix.WALL, nil)
		if !errors.Is(err, unix.EINTR) {
			return pid, status
		}
	}
}

// awaitCommand returns how the command's own process ended.
func (b *box) awaitCommand() contract.Outcome {
	for {
		switch pid, status := reap(0); {
		case pid < 0:
			return contract.Outcome{Type: contract.OutcomeUnknown}
		case pid == b.pid && status.Exited():
			return contract.Outcome{Type: contract.Exit, Code: int64(status.ExitStatus())}
		case pid == b.pid && status.Signaled():
			return contract.Outcome{Type: contract.Signal, Signal: int32(status.Signal())}
		}
	}
}

func (b *box) empty() bool {
	for {
		if pid, _ := reap(unix.WNOHANG); pid <= 0 {
			return pid < 0
		}
	}
}

func (b *box) awaitEmpty() {
	for pid := 0; pid >= 0; {
		pid, _ = reap(0)
	}
}

// terminate also wakes stopped processes, so that they can act on it. Here -1 is everyone else in the namespace.
func (b *box) terminate() {
	_ = unix.Kill(-1, unix.SIGTERM)
	_ = unix.Kill(-1, unix.SIGCONT)
}

// kill misses no process, however fast the job forks: a fork fails once its caller has been signalled.
func (b *box) kill() { _ = unix.Kill(-1, unix.SIGKILL) }

// account completes the result of an empty box, and returns remarks on what may have made the job fail.
func (b *box) account(result *Result) (notes []string) {
	var usage unix.Rusage
	if unix.Getrusage(unix.RUSAGE_CHILDREN, &usage) == nil {
		result.CPU = time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	if b.cgroup >= 0 && hitMemoryLimit(sandbox.DescriptorPath(b.cgroup)) {
		result.OutOfMemory = true
	}
	if result.Outcome == (contract.Outcome{Type: contract.Exit}) {
		return nil
	}
	if _, full := b.sandbox.Scratch(); full {
		notes = append(notes, `the job filled its /tmp; "tmp_size" in runner.jsonc sets the size`)
	}
	if b.lifeline != nil {
		if refusal := firstRefusal(b.lifeline); refusal != "" {
			notes = append(notes, refusal)
		}
	}
	return notes
}

func (b *box) release() { b.sandbox.Release() }

func (b *box) limitsMemory() bool {
	if b.cgroup < 0 {
		return false
	}
	_, err := os.Stat(sandbox.DescriptorPath(b.cgroup) + "/memory.max")
	return err == nil
}
