package supervisor

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/runner/joblog"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/wire"
)

func TestStatusAndOutputAreExact(t *testing.T) {
	t.Parallel()
	b := newBench(t, nil)
	for _, c := range []struct {
		script, stdout, stderr string
		outcome                contract.Outcome
	}{
		{"", "", "", exit(0)},
		{`printf 'a\0\377'; printf b >&2; exit 255`, "a\x00\xff", "b", exit(255)},
		{"echo a >/dev/stdout; echo b >/dev/stderr; cat", "a\n", "b\n", exit(0)},
		{"kill -TERM $$", "", "", signalled(syscall.SIGTERM)},
		{"yes | head -1; echo ${PIPESTATUS[0]}", "y\n141\n", "", exit(0)},
		{"-x 2>/dev/null", "", "", exit(127)},
		{"pwd; echo $PWD; umask; ls /proc/self/fd | wc -l", project + "\n" + project + "\n0022\n4\n", "", exit(0)},
		{"(exit 9) & setsid sleep 1000 >/dev/null 2>&1 & sleep 1000 & exit 3", "", "", exit(3)},
		{"#" + strings.Repeat("x", 3<<20) + "\nls /proc/self/fd | wc -l; exit 4", "4\n", "", exit(4)},
		{"#" + strings.Repeat("x", maxArgument-9) + "\nexit 5", "", "", exit(5)},
		{"#" + strings.Repeat("x", maxArgument-8) + "\nexit 5", "", "", exit(5)},
	} {
		r := b.start(Command{Script: c.script})
		result := r.end()
		want(t, [3]string{fmt.Sprint(result.Outcome), r.stdout.String(), r.stderr.String()}, [3]string{fmt.Sprint(c.outcome), c.stdout, c.stderr})
		want(t, result.Killed, "")

		again, err := Adopt(r.dir)
		testrig.Check(t, err)
		want(t, again.Wait(), result)
	}
}

func TestStartErrorsProveThatNothingRan(t *testing.T) {
	t.Parallel()
	b := newBench(t, nil)
	used := b.start(Command{})
	used.end()
	<-used.child.process.reaped
	for cause, edit := range map[string]func(*Command){
		"its directory /nowhere": func(c *Command) { c.Dir = "/nowhere" },
		"NUL":                    func(c *Command) { c.Env = []string{"A=\x00"} },
		"too large":              func(c *Command) { c.Env = []string{"A=" + strings.Repeat("x", maxArgument)} },
		"file exists":            func(c *Command) { c.JobDir = used.dir },
		"not a directory":        func(c *Command) { c.JobDir = "/dev/null/job" },
	} {
		cmd := b.fill(Command{Script: "touch '" + project + "/ran'"})
		edit(&cmd)
		_, err := b.take().Start(cmd)
		mentions(t, fmt.Sprint(err), cause)
		// The runner tells a full disk by the number.
		want(t, errors.Is(err, syscall.EEXIST), cause == "file exists")
	}
	_, err := b.take().StartAfter(b.fill(Command{Script: "touch ran"}), func() error { return io.ErrShortWrite })
	want(t, err, io.ErrShortWrite)
	b.holds("no test -e ran")
}

// stubborn holds a lock, ignores SIGTERM, and has a child in another session that notes that signal.
const stubborn = `exec 9>lock; flock -n 9 || exit 1
	setsid bash -c 'trap "echo told" TERM; echo ready; while :; do sleep 1000 & wait; done' &
	trap "" TERM; while :; do sleep 1000; done`

func TestCancelAndTimeoutEndEveryProcess(t *testing.T) {
	t.Parallel()
	t.Run("cancel", func(t *testing.T) {
		t.Parallel()
		b := newBench(t, nil)
		r := b.start(Command{Script: `trap : TERM; ` + stubborn}).until("ready")
		testrig.Check(t, r.Cancel())
		result := r.end()
		want(t, result.Killed, contract.KilledCancel)
		want(t, result.Outcome, signalled(syscall.SIGKILL))
		testrig.Check(t, r.Cancel())
		b.holds("flock -n lock true")
	})
	t.Run("another session is told first", func(t *testing.T) {
		t.Parallel()
		r := newBench(t, nil).start(Command{Script: `trap : TERM; ` + stubborn, grace: testrig.Patience}).until("ready")
		testrig.Check(t, r.Cancel())
		r.until("told")
	})
	t.Run("timeout with no runner", func(t *testing.T) {
		t.Parallel()
		b := newBench(t, nil)
		r := b.start(Command{Script: stubborn, Timeout: 200 * time.Millisecond})
		r.Detach()
		<-r.child.process.reaped
		want(t, r.adopt().end().Killed, contract.KilledDeadline)
	})
	t.Run("a stopped job may still exit well", func(t *testing.T) {
		t.Parallel()
		r := newBench(t, nil).start(Command{grace: testrig.Patience, Script: `trap "exit 0" TERM
			(until grep -q '^State:.T' /proc/$$/status; do :; done; echo ready) & kill -STOP $$; while :; do :; done`}).until("ready")
		testrig.Check(t, r.Cancel())
		result := r.end()
		want(t, result.Killed, contract.KilledCancel)
		want(t, result.Outcome, exit(0))
	})
}

// adopt leaves the job as a dying runner would, and takes it up again where its output was left.
func (r *running) adopt() *running {
	r.b.t.Helper()
	_ = r.reader.Close()
	r.Detach()
	process, err := Adopt(r.dir)
	testrig.Check(r.b.t, err)
	want(r.b.t, process.NeverStarted(r.b.t.Context()), false)
	r.Process, r.reader = process, process.Follow(r.seq+1)
	return r
}

func TestAdoptionKeepsOutputInputAndControl(t *testing.T) {
	t.Parallel()
	r := newBench(t, nil).start(Command{Script: "cat; echo end; sleep 1000", Stdin: true})
	feed := func(offset uint64, text string, wanted uint64) {
		t.Helper()
		taken, err := r.Input(offset, []byte(text))
		testrig.Check(t, err)
		want(t, taken, wanted)
	}
	feed(0, "one ", 4)
	r.until("one ").adopt()
	feed(0, "", 4)
	feed(2, "e two ", 8)
	feed(0, "one", 8)
	_, err := r.Input(9, []byte("x"))
	mentions(t, fmt.Sprint(err), "gap")
	r.adopt()
	testrig.Check(t, r.CloseInput())
	testrig.Check(t, r.CloseInput())
	r.until("end\n").adopt()
	testrig.Check(t, r.Cancel())
	want(t, r.end().Killed, contract.KilledCancel)
	want(t, r.stdout.String(), "one two end\n")
}

func TestCancelPassesBlockedInput(t *testing.T) {
	t.Parallel()
	r := newBench(t, nil).start(Command{Script: "head -c1; sleep 1000", Stdin: true})
	fed := make(chan struct{})
	go func() {
		defer close(fed)
		_, _ = r.Input(0, []byte(strings.Repeat("x", 4<<20)))
	}()
	testrig.Check(t, r.until("x").Cancel())
	want(t, r.end().Killed, contract.KilledCancel)
	<-fed
}

func TestADeadSupervisorLeavesNoProcessAndNoStatus(t *testing.T) {
	t.Parallel()
	b := newBench(t, nil)
	for _, adopted := range []bool{false, true} {
		r := b.start(Command{Script: stubborn}).until("ready")
		if adopted {
			<-r.adopt().connected
			testrig.Check(t, r.Resize(wire.Window{}))
		}
		r.child.process.kill()
		result := r.end()
		want(t, result.Lost, true)
		want(t, result.Outcome.Type, contract.OutcomeUnknown)
		want(t, r.stdout.String(), "ready\n")
		<-r.child.process.reaped
		b.holds("flock -n lock true")
		want(t, r.adopt().end().Lost, true)
	}
}

func TestAdoptionWaitsForACommandOnItsWay(t *testing.T) {
	t.Parallel()
	b := newBench(t, nil)
	for _, sent := range []bool{true, false} {
		ready, cmd := b.take(), b.fill(Command{Script: "exit 7"})
		testrig.Check(t, os.MkdirAll(cmd.JobDir, 0o700))
		l := launch{Script: cmd.Script, Dir: cmd.Dir}
		testrig.Check(t, ready.child.handOver(cmd, &l))
		process, err := Adopt(cmd.JobDir)
		testrig.Check(t, err)
		testrig.Check(t, ready.child.conn.Send(l))
		if sent {
			testrig.Check(t, ready.child.conn.Send(release{}))
		}
		testrig.Check(t, ready.child.conn.Close())
		want(t, process.NeverStarted(t.Context()), !sent)
		want(t, process.Wait().Outcome == exit(7), sent)
		<-ready.child.process.reaped
	}
}

func TestAReaderHoldsTheJobBackAndNoReaderDoesNot(t *testing.T) {
	t.Parallel()
	b := newBench(t, nil)
	const size = joblog.Kept + 40<<20
	r := b.start(Command{Script: fmt.Sprintf("head -c %d /dev/zero; echo end", size)})
	stored := func() (total int64) {
		segments, _ := filepath.Glob(filepath.Join(r.dir, "output.*"))
		for _, segment := range segments {
			if info, err := os.Stat(segment); err == nil {
				total += info.Size()
			}
		}
		return total
	}
	testrig.Eventually(t, "the window to fill", func() bool { return stored() >= 4<<20 })
	want(t, testrig.Within(200*time.Millisecond, func() bool { return stored() > 5<<20 }), false)

	testrig.Check(t, r.reader.Close())
	want(t, r.Wait().Outcome, exit(0))
	replay := joblog.Open(r.dir, 1)
	defer replay.Close()
	total, last := 0, ""
	for first := true; ; first = false {
		chunk, err := replay.Next(t.Context())
		if errors.Is(err, io.EOF) {
			break
		}
		testrig.Check(t, err)
		want(t, chunk.Truncated, first)
		total, last = total+len(chunk.Bytes), string(chunk.Bytes[max(0, len(chunk.Bytes)-4):])
	}
	if total < joblog.Kept-1<<20 || total > joblog.Kept+10<<20 || last != "end\n" {
		t.Fatalf("%d bytes are kept, ending in %q", total, last)
	}
}

func TestTerminal(t *testing.T) {
	t.Parallel()
	b := newBench(t, nil)
	r := b.start(Command{TTY: &wire.Window{Rows: 30, Cols: 100, Term: "vt100"}, Stdin: true, Script: `
		test -t 0 -a -t 1 -a -t 2 && echo $TERM >/dev/tty; stty -echo size >&2
		until [ "$(stty size)" = "40 120" ]; do sleep 0.01; done; echo resized
		cat; echo .; exec sleep 1000`}).until("vt100\r\n30 100\r\n")
	testrig.Check(t, r.Resize(wire.Window{Rows: 40, Cols: 120}))
	_, err := r.until("resized").Input(0, []byte("half a line"))
	testrig.Check(t, err)
	testrig.Check(t, r.CloseInput())
	r.until("half a line.")
	want(t, r.stderr.String(), "")

	r = b.start(Command{TTY: &wire.Window{}, Stdin: true, Script: "exec /bin/sh -c 'echo ready; exec cat'"}).until("ready")
	// Ctrl-C may end the job before the supervisor has acknowledged it.
	if _, err := r.Input(0, []byte{3}); !errors.Is(err, errEnded) {
		testrig.Check(t, err)
	}
	want(t, r.end().Outcome, signalled(syscall.SIGINT))

	out := b.start(Command{TTY: &wire.Window{}, Script: "stty -opost; seq 20000"}).succeeds()
	want(t, strings.Count(out, "\n"), 20000)
}

func TestDialReachesTheJobsLoopback(t *testing.T) {
	t.Parallel()
	b := newBench(t, nil).withProbe()
	for _, address := range []string{"127.0.0.1:80", "[::1]:80"} {
		r := b.start(Command{Script: "/probe echo " + address + "; cat", Stdin: true}).until("listening").adopt()
		_, err := r.Dial(81)
		mentions(t, fmt.Sprint(err), "nothing in the job listens on port 81")
		conn, err := r.Dial(80)
		testrig.Check(t, err)
		_, _ = io.WriteString(conn, "hello")
		testrig.Check(t, conn.CloseWrite())
		answer, err := io.ReadAll(conn)
		testrig.Check(t, err)
		want(t, string(answer), "hello")
		testrig.Check(t, conn.Close())
		testrig.Check(t, r.CloseInput())
		r.succeeds()
	}
}

func TestHoldLastsAsLongAsTheJob(t *testing.T) {
	t.Parallel()
	ours, held, err := os.Pipe()
	testrig.Check(t, err)
	defer ours.Close()
	r := newBench(t, nil).start(Command{Script: "ls /proc/self/fd | wc -l; sleep 1000", Hold: held}).until("4\n")
	testrig.Check(t, held.Close())
	testrig.Check(t, ours.SetReadDeadline(time.Now().Add(20*time.Millisecond)))
	_, err = ours.Read(make([]byte, 1))
	want(t, os.IsTimeout(err), true)
	testrig.Check(t, r.Cancel())
	testrig.Check(t, ours.SetReadDeadline(time.Now().Add(testrig.Patience)))
	_, err = ours.Read(make([]byte, 1))
	want(t, err, io.EOF)
}
