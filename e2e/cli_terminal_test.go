package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/term"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

// A cliTerminal is a real pty with a command line on it, as its controlling terminal.
type cliTerminal struct {
	*world.Call
	t           *testing.T
	master, tty *os.File
	before      *term.State

	mu     sync.Mutex
	screen []byte
}

func cliOnTerminal(t *testing.T, w *world.World, cmd *exec.Cmd) *cliTerminal {
	t.Helper()
	master, tty, err := pty.Open()
	testrig.Check(t, err)
	c := &cliTerminal{t: t, master: master, tty: tty}
	testrig.Check(t, pty.Setsize(master, &pty.Winsize{Rows: 31, Cols: 117}))
	c.before, err = term.GetState(int(tty.Fd()))
	testrig.Check(t, err)

	var reader sync.WaitGroup
	reader.Go(func() { _, _ = io.Copy(c, master) })
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.Env = tty, tty, tty, append(cmd.Env, "TERM=xterm")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	c.Call = w.Launch(cmd)
	t.Cleanup(func() {
		c.Signal(os.Kill)
		_ = tty.Close()
		reader.Wait()
		_ = master.Close()
	})
	return c
}

func (c *cliTerminal) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.screen = append(c.screen, p...)
	return len(p), nil
}

func (c *cliTerminal) text() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return string(c.screen)
}

func (c *cliTerminal) see(text string) {
	c.t.Helper()
	if !testrig.Within(testrig.Patience, func() bool { return strings.Contains(c.text(), text) }) {
		c.t.Fatalf("%q never appeared on %q", text, c.text())
	}
}

func (c *cliTerminal) press(keys string) {
	c.t.Helper()
	_, err := c.master.WriteString(keys)
	testrig.Check(c.t, err)
}

func (c *cliTerminal) asItWas() bool {
	now, err := term.GetState(int(c.master.Fd()))
	testrig.Check(c.t, err)
	return *now == *c.before
}

func (c *cliTerminal) ends(status int) {
	c.t.Helper()
	if got := c.Wait().Status; got != status || !c.asItWas() {
		c.t.Errorf("got status %d, want %d; terminal restored: %v; screen %q", got, status, c.asItWas(), c.text())
	}
}

func TestTerminal(t *testing.T) {
	t.Parallel()
	shared := newWorld(t, world.Options{})
	shared.Run("true").OK()
	test := cliSubtests(t, shared)

	test("keys, size and Ctrl-C reach the job", func(t *testing.T, w *world.World) {
		c := cliOnTerminal(t, w, w.RunCommand(`test -t 0 -a -t 1 && echo "$TERM $(stty size)"
			read -r line; echo "heard $line"
			trap 'stty size' WINCH; trap 'exit 9' INT; echo trapping
			while :; do sleep 0.05; done`, "-t"))
		c.see("xterm 31 117\r\n")
		cliEqual(t, "raw", !c.asItWas(), true)
		c.press("hello\r")
		c.see("heard hello\r\ntrapping")
		testrig.Check(t, pty.Setsize(c.master, &pty.Winsize{Rows: 40, Cols: 90}))
		c.see("40 90")
		c.press("\x03")
		c.ends(9)
	})
	test("the terminal is restored on every exit", func(t *testing.T, w *world.World) {
		for signal, status := range map[os.Signal]int{syscall.SIGTERM: 203, syscall.SIGHUP: 201, syscall.SIGQUIT: 201} {
			c := cliOnTerminal(t, w, w.RunCommand("echo up; sleep 600", "-it"))
			c.see("up\r\n")
			c.Signal(signal)
			c.ends(status)
			w.Motor("cancel", world.JobID(c.text())).OK()
		}
	})
	test("without -t Ctrl-C cancels", func(t *testing.T, w *world.World) {
		c := cliOnTerminal(t, w, w.RunCommand("test -t 1 || echo piped; sleep 600"))
		c.see("piped")
		c.press("\x03")
		c.ends(203)
	})
	test("-t needs no terminal here", func(t *testing.T, w *world.World) {
		r := w.Run("test -t 1 && stty size >&2", "-t", "-q").OK().Prints("24 80\r\n")
		cliEqual(t, "stderr", r.Stderr, "")
	})
	test("progress shows on a terminal only, and NO_COLOR is honoured", func(t *testing.T, w *world.World) {
		gate := w.NewGate()
		first := w.Start("echo up; " + gate.Wait)
		first.Await("up\n")
		colourless := w.RunCommand("true")
		colourless.Env = append(colourless.Env, "NO_COLOR=1")
		coloured, plain, piped := cliOnTerminal(t, w, w.RunCommand("true")), cliOnTerminal(t, w, colourless), w.Start("true")
		coloured.see("\r\x1b[K\x1b[2mck motor run: waiting")
		plain.see("\r\x1b[Kck motor run: waiting")
		piped.Await("waiting")
		gate.Open()
		coloured.ends(0)
		plain.ends(0)
		if regexp.MustCompile("\x1b\\[[0-9]*m").MatchString(plain.text()) {
			t.Errorf("colour in %q", plain.text())
		}
		if stderr := piped.Wait().OK().Stderr; strings.ContainsAny(stderr, "\r\x1b") || strings.Count(stderr, "\n") != 2 {
			t.Errorf("a pipe got %q", stderr)
		}
	})
	test("a forwarded port reaches a server in the job", func(t *testing.T, w *world.World) {
		const server = `$s = IO::Socket::INET->new(LocalAddr => "127.0.0.1:80", Listen => 5) or die; print STDERR "listening\n";
			while ($c = $s->accept) { local $/; print $c uc <$c>; close $c }`
		call := w.Start(testrig.Quote("perl", "-MIO::Socket::INET", "-e", server), "--forward", "0:80")
		call.Await("listening\n")
		address := regexp.MustCompile(`127\.0\.0\.1:(\d+)`).FindStringSubmatch(call.Stderr())
		for i := range 3 {
			conn, err := net.Dial("tcp", address[0])
			testrig.Check(t, err)
			question := strings.Repeat(fmt.Sprint("question ", i), 100000)
			_, err = io.WriteString(conn, question)
			testrig.Check(t, err)
			testrig.Check(t, conn.(*net.TCPConn).CloseWrite())
			answer, err := io.ReadAll(conn)
			testrig.Check(t, err)
			testrig.Check(t, conn.Close())
			cliEqual(t, "the answer's rightness", string(answer) == strings.ToUpper(question), true)
		}
		w.Run("echo ran", "--forward", address[1]).Expect(204).Prints("").Says("cannot forward")
		call.Signal(os.Interrupt)
		call.Wait().Expect(203)
	})
}
