package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/signal"

	"golang.org/x/term"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// inputMode says what a job gets from this side.
type inputMode struct{ stdin, tty bool }

// chooseInput settles the job's input. A terminal without its keyboard would be useless, so -t brings -i
// where that cannot hurt.
func (s *session) chooseInput(job *wire.Job, tty, mayRead bool) {
	if tty {
		job.TTY = s.window()
		job.Stdin = job.Stdin || mayRead && isTerminal(s.stdin) && inForeground(s.stdin)
	}
	s.input = inputMode{stdin: job.Stdin, tty: tty}
}

// window is the size of the user's terminal, or the classic one if there is none.
func (s *session) window() *wire.Window {
	window := &wire.Window{Rows: 24, Cols: 80, Term: cmp.Or(os.Getenv("TERM"), "xterm")}
	for _, file := range []*os.File{s.stdout, s.console.file, s.stdin} {
		if cols, rows, err := term.GetSize(int(file.Fd())); err == nil && cols > 0 && rows > 0 {
			window.Rows, window.Cols = uint16(rows), uint16(cols)
			break
		}
	}
	return window
}

// A keyboard passes stdin and the window's size to a job, from the job's start until ctx ends.
type keyboard struct {
	ctx context.Context
	to  chan client.Input
	// cooked is the terminal's state to restore, if it was made raw.
	cooked *term.State
}

// openInput returns nil for a job that takes no input.
func (f *follower) openInput(ctx context.Context) <-chan client.Input {
	if f.input == (inputMode{}) {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.keyboard = &keyboard{ctx: ctx, to: make(chan client.Input)}
	return f.keyboard.to
}

// startInput waits for the job's start, so that until then Ctrl-C cancels and a refused run leaves stdin unread.
func (f *follower) startInput() {
	f.mu.Lock()
	defer f.mu.Unlock()
	k := f.keyboard
	if k == nil {
		return
	}
	if f.input.tty && f.input.stdin && isTerminal(f.stdin) {
		var err error
		if k.cooked, err = term.MakeRaw(int(f.stdin.Fd())); err != nil {
			f.console.warn("the terminal stays in line mode: " + err.Error())
		}
		f.console.set(func() { f.console.raw = err == nil })
	}
	if f.input.tty {
		go f.passSize(k)
	}
	if f.input.stdin {
		// A read of stdin cannot be interrupted, so this goroutine ends with the process.
		go f.passStdin(k)
	}
}

// closeInput restores the terminal. Every way out of follow passes here.
func (f *follower) closeInput() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if k := f.keyboard; k != nil && k.cooked != nil {
		_ = term.Restore(int(f.stdin.Fd()), k.cooked) // It fails only if the terminal is gone.
		f.console.set(func() { f.console.raw = false })
	}
	f.keyboard = nil
}

func (k *keyboard) send(in client.Input) bool {
	select {
	case k.to <- in:
		return true
	case <-k.ctx.Done():
		return false
	}
}

func (f *follower) passSize(k *keyboard) {
	resized := make(chan os.Signal, 1)
	notifyResize(resized)
	defer signal.Stop(resized)
	// The first size makes up for a change while the job was queued.
	for k.send(client.Input{Window: f.window()}) {
		select {
		case <-resized:
		case <-k.ctx.Done():
			return
		}
	}
}

func (f *follower) passStdin(k *keyboard) {
	buffer := make([]byte, wire.MaxInput)
	for {
		n, err := f.stdin.Read(buffer)
		if n > 0 && !k.send(client.Input{Bytes: bytes.Clone(buffer[:n])}) {
			return
		}
		if err != nil {
			if !errors.Is(err, io.EOF) {
				f.console.warn("the job's input is cut short: " + err.Error())
			}
			k.send(client.Input{EOF: true})
			return
		}
	}
}
