package e2e

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

func cliNumbers(n int) string {
	var lines strings.Builder
	for i := range n {
		fmt.Fprintln(&lines, i+1)
	}
	return lines.String()
}

func cliPipe(t *testing.T) (r, w *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	testrig.Check(t, err)
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return r, w
}

// cliInterruptAgain follows an interrupt that has been heard with one that is too late to pass for its echo.
func cliInterruptAgain(call *world.Call) {
	time.Sleep(100 * time.Millisecond)
	call.Signal(os.Interrupt)
}

func TestLeavingAndComingBack(t *testing.T) {
	t.Parallel()
	shared := newWorld(t, world.Options{})
	test := cliSubtests(t, shared)

	test("a killed command line loses no line", func(_ *testing.T, w *world.World) {
		gate := w.NewGate()
		first := w.Start("seq 50000; " + gate.Wait + "; seq 50001 100000; exit 7")
		first.Await("\n50000\n")
		first.Signal(os.Kill)
		second := w.Launch(w.Command("attach", first.JobID()))
		second.Await("\n50000\n")
		gate.Open()
		second.Wait().Expect(7).Prints(cliNumbers(100000))
		w.Motor("attach", "job_id="+first.JobID()).Expect(7).Prints(cliNumbers(100000))
	})
	test("a killed or stopped service loses no line", func(_ *testing.T, w *world.World) {
		one, two := w.NewGate(), w.NewGate()
		call := w.Start("seq 3; " + one.Wait + "; seq 4 6; " + two.Wait + "; seq 7 9; exit 7")
		call.Await("2\n3\n")
		w.Kill(world.Service)
		one.Open()
		call.Await("5\n6\n")
		w.Motor("service", "stop").OK().Prints("the service has stopped\n")
		two.Open()
		call.Wait().Expect(7).Prints(cliNumbers(9))
	})
	test("a killed service loses no input", func(t *testing.T, w *world.World) {
		data := make([]byte, 24<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		gate := w.NewGate()
		cmd := w.RunCommand("{ head -c 10000000; echo paused >&2; "+gate.Wait+"; cat; } | sha256sum", "-i")
		cmd.Stdin = strings.NewReader(string(data))
		call := w.Launch(cmd)
		call.Await("paused")
		w.Kill(world.Service)
		gate.Open()
		call.Wait().OK().Prints(fmt.Sprintf("%x  -\n", sha256.Sum256(data)))
	})
	test("detach, status and cancel", func(t *testing.T, w *world.World) {
		job := strings.TrimSuffix(w.Motor("run", "--detach", "--", "echo up; sleep 600").OK().Stdout, "\n")
		follower := w.Launch(w.Command("attach", job))
		follower.Await("up\n")
		status := cliDecode[contract.JobStatus](t, w.Motor("attach", job, "--status").OK().Stdout)
		if status.JobID != job || status.State != contract.StateRunning || status.Terminal != nil {
			t.Errorf("got %+v", status)
		}
		w.Motor("cancel", job).OK().Prints("cancelled\n")
		follower.Wait().Expect(203).Says("job_id=" + job + " was cancelled")
		cliEqual(t, "stderr", w.Motor("attach", job, "--status").Expect(203).Stderr, "")
		w.Motor("cancel", w.Run("exit 3").JobID()).OK().Prints("already finished: exit 3\n")
	})
	test("a secret that is given is checked", func(t *testing.T, w *world.World) {
		dir := testrig.TempDir(t)
		testrig.WriteFiles(t, dir, testrig.Files{"wrong": strings.Repeat("a", 64) + "\n", "link": testrig.Symlink("nowhere")})
		key := filepath.Join(dir, "key")
		r := w.Run("echo hi", "--secret-file", key).OK().Says("secret-file=" + key)
		stat, err := os.Stat(key)
		testrig.Check(t, err)
		if stat.Mode() != 0o600 || stat.Size() != 65 || strings.Contains(r.String()+string(r.File)+w.Logs(), testrig.ReadFile(t, key)[:64]) {
			t.Errorf("the file is %v, %d bytes, after %v", stat.Mode(), stat.Size(), r)
		}
		w.Motor("attach", r.JobID(), "--secret-file", key).OK().Prints("hi\n")
		for _, args := range [][]string{
			{"0192a64a-1234-7000-8000-000000000001"},
			{r.JobID(), "--secret-file", filepath.Join(dir, "wrong")},
			{r.JobID(), "--secret-file", filepath.Join(dir, "absent"), "--status"},
		} {
			cliEqual(t, "the refusal", w.Motor(append([]string{"attach"}, args...)...).Expect(200).Stderr,
				"ck motor attach: ck-motor has no such job for this caller\n")
		}
		w.Run("echo ran", "--secret-file", filepath.Join(dir, "link")).Expect(204).Prints("")
	})
	test("an interrupt cancels", func(_ *testing.T, w *world.World) {
		for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
			call := w.Start("trap 'echo tidied; exit 0' TERM; echo up; sleep 600 & wait")
			call.Await("up\n")
			call.Signal(signal)
			call.Wait().Expect(203).Prints("up\ntidied\n").Says("cancelling", "was cancelled")
		}
	})
	test("a second interrupt stops waiting, even on a blocked stdout", func(t *testing.T, w *world.World) {
		unread, stdout := cliPipe(t)
		cmd := w.RunCommand("yes")
		cmd.Stdout = stdout
		call := w.Launch(cmd)
		_, err := io.CopyN(io.Discard, unread, 1<<20)
		testrig.Check(t, err)
		call.Signal(os.Interrupt)
		call.Await("cancelling")
		cliInterruptAgain(call)
		call.Wait().Expect(201).Says("stopped waiting", "job_id="+call.JobID())
		testrig.Eventually(t, "the cancel", func() bool { return w.Motor("attach", call.JobID(), "--status").Status == 203 })
	})
	test("a closed stdout detaches from a silent job", func(t *testing.T, w *world.World) {
		head, stdout := cliPipe(t)
		gate := w.NewGate()
		cmd := w.RunCommand("echo one; "+gate.Wait+"; echo two; exit 5", "-q")
		cmd.Stdout = stdout
		call := w.Launch(cmd)
		_, err := bufio.NewReader(head).ReadString('\n')
		testrig.Check(t, err)
		testrig.Check(t, head.Close())
		job := call.Wait().Expect(201).Says("stdout was closed").JobID()
		gate.Open()
		w.Motor("attach", job).Expect(5).Prints("one\ntwo\n")
	})
	test("a hang-up detaches", func(_ *testing.T, w *world.World) {
		gate := w.NewGate()
		call := w.Start("echo one; "+gate.Wait+"; exit 5", "-q")
		call.Await("one\n")
		call.Signal(syscall.SIGHUP)
		job := call.Wait().Expect(201).JobID()
		gate.Open()
		w.Motor("attach", job).Expect(5)
	})
}

func TestInterruptBeforeSubmissionRunsNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Link: true})
	witness := w.NewWitness()
	w.Link.Break(testrig.Stall)
	call := w.Start(witness.Tell("ran"))
	testrig.Eventually(t, "ssh to start", func() bool { return len(w.Processes(world.SSH)) > 0 })
	call.Signal(os.Interrupt)
	call.Wait().Expect(203).Says("nothing ran")
	w.Link.Heal()
	w.Run("true").OK()
	cliEqual(t, "the number of runs", len(witness.Heard()), 0)
}
