package link

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/cortexkit/ck-motor/internal/child"
	"github.com/cortexkit/ck-motor/internal/wire"
	"github.com/cortexkit/ck-motor/internal/wire/mux"
)

const (
	// answerTimeout bounds the wait for each line of the handshake, and for room to write during an installation.
	answerTimeout = 30 * time.Second
	// exitGrace is how long a process that has stopped talking gets to exit, so that its status can tell why.
	exitGrace = 10 * time.Second
)

// process is a running ssh, or the embedded runner's `runner connect`.
type process struct {
	stdin, stdout *os.File
	lines         *bufio.Reader
	// stderr and noise keep the end of what it printed that was not ours.
	stderr, noise tail
	kill          context.CancelFunc
	// exited is closed once status is set. That is -1 after a signal.
	exited chan struct{}
	status int
}

// startProcess starts the command that create makes with the context that it is given.
func startProcess(ctx context.Context, create func(context.Context) (*exec.Cmd, error)) (*process, error) {
	ctx, kill := context.WithCancel(ctx)
	p := &process{kill: kill, exited: make(chan struct{})}
	cmd, err := create(ctx)
	var wait func() error
	if err == nil {
		wait, err = p.start(cmd)
	}
	if err != nil {
		kill()
		return nil, err
	}
	// An ssh master holds the far ends of the pipes, so a kill alone might not wake our readers.
	context.AfterFunc(ctx, p.closePipes)
	go func() {
		defer close(p.exited)
		_ = wait()
		p.status = cmd.ProcessState.ExitCode()
	}()
	return p, nil
}

func (p *process) start(cmd *exec.Cmd) (wait func() error, err error) {
	childIn, stdin, inErr := os.Pipe()
	stdout, childOut, outErr := os.Pipe()
	p.stdin, p.stdout, p.lines = stdin, stdout, bufio.NewReader(stdout)
	defer func() { _, _ = childIn.Close(), childOut.Close() }()
	err = errors.Join(inErr, outErr)
	if err == nil {
		mux.Widen(stdin)
		mux.Widen(stdout)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = childIn, childOut, &p.stderr
		wait, err = child.Start(cmd)
	}
	if err != nil {
		p.closePipes()
	}
	return wait, err
}

func (p *process) closePipes() { _, _ = p.stdin.Close(), p.stdout.Close() }

// line returns the next line of the handshake.
func (p *process) line() (wire.Line, error) {
	if err := p.stdout.SetReadDeadline(time.Now().Add(answerTimeout)); err != nil {
		return wire.Line{}, err
	}
	line, err := wire.ReadLine(p.lines, &p.noise)
	return line, errors.Join(err, p.stdout.SetReadDeadline(time.Time{}))
}

// finish lets the process end by itself if it is about to, and returns its exit status.
func (p *process) finish() int {
	_ = p.stdin.Close()
	select {
	case <-p.exited:
	case <-time.After(exitGrace):
	}
	p.close()
	return p.status
}

// close kills the process and waits for it. It may be called again.
func (p *process) close() {
	p.kill()
	<-p.exited
}

// words is what the process last said, fit to print.
func (p *process) words() string {
	said, printed := p.stderr.String(), p.noise.String()
	if said == "" || printed == "" {
		return said + printed
	}
	// stderr may hold only the server's banner, and stdout the reason, as nologin gives it.
	var both tail
	_, _ = fmt.Fprintf(&both, "%s\n%.80s", said, printed[strings.LastIndexByte(printed, '\n')+1:])
	return both.String()
}

// tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	text []byte
	cut  bool
}

func (t *tail) Write(b []byte) (int, error) {
	// A refusal's detail holds 1,024 bytes, and the remedy must fit after these.
	const keep = 640
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, b...)
	if excess := len(t.text) - keep; excess > 0 {
		t.text, t.cut = t.text[:copy(t.text, t.text[excess:])], true
	}
	return len(b), nil
}

// String gives whole lines where it can, without the control characters that would drive a terminal.
func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	text := strings.TrimSpace(string(t.text))
	if _, rest, ok := strings.Cut(text, "\n"); ok && t.cut {
		text = rest
	}
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' {
			return -1
		}
		return r
	}, text))
}
