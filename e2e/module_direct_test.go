package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/daemon"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

func withSecret(secret string) string { return `"direct_secret":"` + secret + `"` }

// printedSecret returns the job and the secret of the one line that gives both.
func printedSecret(t *testing.T, stderr string) (id, secret string) {
	t.Helper()
	lines := regexp.MustCompile(`(?m)^ck motor run: job_id=(\S{36}) secret=([0-9a-f]{64})$`).FindAllStringSubmatch(stderr, -1)
	if len(lines) != 1 {
		t.Fatalf("want one line with the secret in %q", stderr)
	}
	return lines[0][1], lines[0][2]
}

func startWithStdin(w *world.World, stdin string, args ...string) *world.Call {
	cmd := w.Command(args...)
	cmd.Stdin = strings.NewReader(stdin)
	return w.Launch(cmd)
}

func TestDirectSecretReattachesReplaysAndNeverLeaks(t *testing.T) {
	t.Parallel()
	w, c := moduleWorld(t, world.Options{}, admitDirect)
	id, secret := printedSecret(t, w.Run("echo one; echo two >&2; echo three; env >seen; exit 7").Expect(7).Stderr)
	if job := storedJobs(t, c)[id]; !job.GateJob || job.QueueWaitLimitS != 1800 || job.TimeoutS != 3600 || job.DirectSecretHash == nil {
		t.Errorf("stored %+v", job)
	}
	firstLog := c.Motor.Stderr()
	w.Kill(world.Module)
	c.StartModule(admitDirect)

	replay := startWithStdin(w, secret+"\r\n", "attach", id).Wait().Expect(7).Prints("one\nthree\n").Says("two\n")
	status := startWithStdin(w, secret, "attach", id, "--status").Wait().Expect(7)
	aft := c.Bind(daemon.AFT())
	toAFT, err := aft.Ask(aboutJob(contract.OpStatus, id))
	testrig.Check(t, err)
	toBasal, err := c.Bind(daemon.HealthFlow()).Ask(daemon.Request(contract.OpHealth, "{}"))
	testrig.Check(t, err)
	said := fmt.Sprint(replay, status, aft.Attach(id, 0).Exits(7).Bodies, string(toAFT), string(toBasal), firstLog, c.Motor.Stderr())
	if strings.Contains(said, secret) {
		t.Errorf("the secret is in %s", said)
	}
	c.Motor.Stop()
	for _, home := range []string{w.Client.Home, w.Runner.Home} {
		testrig.Check(t, filepath.WalkDir(home, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(secret)) {
					t.Errorf("the secret is in %s", path)
				}
			}
			return nil // The runner may be tidying up.
		}))
	}
}

func TestDirectCallers(t *testing.T) {
	t.Parallel()
	w, c := moduleWorld(t, world.Options{Link: true}, admitDirect+`, "direct_exec_max_timeout_secs": 8000`)

	t.Run("direct secret attach streams a running job and original route needs no secret", func(t *testing.T) {
		gate, original := w.NewGate(), c.Bind(daemon.Direct())
		stream := original.Run(w.Job("echo before; " + gate.Wait + "; echo after"))
		job := stream.Await("before").DirectJob
		if storedJobs(t, c)[job.JobID].DirectSecretHash == nil {
			t.Error("the secret was sent before its hash was stored")
		}
		stream.Detach()
		again, cli := original.Attach(job.JobID, 0), startWithStdin(w.For(t), job.Secret+"\n", "attach", job.JobID)
		cli.Await("before")
		daemon.Reply[contract.JobStatus](original, aboutJob(contract.OpStatus, job.JobID))
		gate.Open()
		cli.Wait().OK().Prints("before\nafter\n")
		again.Exits(0)
		daemon.Reply[contract.JobRef](original, aboutJob(contract.OpCancel, job.JobID))

		// The right ends with the route, even if the next has the same channel.
		testrig.Check(t, original.CloseRoute(original.Route))
		var err error
		original.Route, err = original.Open(t.Context(), daemon.MotorID, c.Identity(daemon.Direct(), "test"), nil)
		testrig.Check(t, err)
		wantDaemonError(t, original.Attach(job.JobID, 0).Err(), contract.CodeJobNotFound, "")
	})

	t.Run("attached cli cancels with secret and status is read only", func(t *testing.T) {
		w := w.For(t)
		run := w.Start("echo up; sleep 1000")
		run.Await("up")
		id, secret := printedSecret(t, run.Stderr())
		run.Signal(os.Kill) // A lost connection cancels nothing.
		for range 2 {
			var status contract.JobStatus
			line := startWithStdin(w, secret, "attach", id, "--status").Wait().OK().Stdout
			if err := json.Unmarshal([]byte(line), &status); err != nil || status.State != contract.StateRunning || strings.Count(line, "\n") != 1 {
				t.Errorf("got %q, %v", line, err)
			}
		}
		attached := startWithStdin(w, secret, "attach", id)
		attached.Await("up")
		attached.Signal(syscall.SIGTERM)
		attached.Wait().Expect(203)
		startWithStdin(w, secret, "attach", id, "--status").Wait().Expect(203)
	})

	t.Run("interrupt and cancel", func(t *testing.T) {
		w := w.For(t)
		run := w.Start("echo up; sleep 1000")
		run.Await("up")
		run.Signal(os.Interrupt)
		run.Wait().Expect(203)

		key := filepath.Join(testrig.TempDir(t), "key")
		id := strings.TrimSpace(w.Motor("run", "--detach", "--secret-file", key, "--", "sleep 1000").OK().Stdout)
		w.Motor("cancel", id).Expect(200)
		w.Motor("cancel", id, "--secret-file", key).OK()
		w.Motor("attach", id, "--secret-file", key).Expect(203)
	})

	t.Run("a second interrupt stops waiting", func(t *testing.T) {
		w := w.For(t)
		run := w.Start("echo up; sleep 1000")
		run.Await("up")
		w.Link.Break(testrig.Stall)
		run.Signal(os.Interrupt)
		run.Await("cancelling")
		testrig.Eventually(t, "the cancel to be stored", func() bool { return storedJobs(t, c)[run.JobID()].PendingCancel })
		cliInterruptAgain(run)
		run.Wait().Expect(201).Says("stopped waiting")
		w.Link.Heal()
		id, secret := printedSecret(t, run.Stderr())
		startWithStdin(w, secret, "attach", id).Wait().Expect(203)
	})

	t.Run("an interrupt before acceptance is sent on once the job is known", func(t *testing.T) {
		w := w.For(t)
		testrig.Eventually(t, "earlier calls to end", func() bool { return c.Motor.OpenCalls() == 0 })
		w.Link.Break(testrig.Stall)
		run := w.Start("sleep 1000")
		testrig.Eventually(t, "the request to arrive", func() bool { return c.Motor.OpenCalls() == 1 })
		run.Signal(os.Interrupt)
		run.Await("cancelling")
		w.Link.Heal()
		run.Wait().Expect(203)
	})

	t.Run("every direct run has a timeout within the cap", func(t *testing.T) {
		w, direct := w.For(t), c.Bind(daemon.Direct())
		job := w.Job("true")
		job.Timeout = nil
		got := direct.Run(job).Refused(contract.RequestRejected, "direct_timeout_refused: a direct exec.run needs a timeout of at most 8000 seconds")
		c.Bind(daemon.Direct()).Attach(got.DirectJob.JobID, 0, withSecret(got.DirectJob.Secret)).Refused(contract.RequestRejected, "")
		w.Run("true", "--timeout", "8001").Expect(200).Says("timeout 8001 seconds exceeds the direct-job cap of 8000 seconds")
		w.Run("true", "--timeout", "8000").OK()
		w.Run("sleep 1000", "--timeout", "1").Expect(202)
		w.Run("kill -9 $$").Expect(137)
		w.Run("true", "--net").Expect(200).Says("network_unsupported")
		w.Run("true", "--timeout", "0").Expect(204)

		job.Timeout, job.QueueWaitLimitS = new(uint64(60)), new(uint64(1))
		if id := direct.Run(job).Exits(0).Terminal.JobID; storedJobs(t, c)[id].QueueWaitLimitS != 1800 {
			t.Error("a direct caller chose its queue budget")
		}
	})

	t.Run("output waits on disk while stdout is blocked", func(t *testing.T) {
		w := w.For(t)
		const size = 24 << 20
		reader, writer, err := os.Pipe()
		testrig.Check(t, err)
		defer reader.Close()
		cmd := w.RunCommand(fmt.Sprint("head -c ", size, " /dev/zero"))
		cmd.Stdout = writer
		run := w.Launch(cmd)
		testrig.Check(t, writer.Close())
		run.JobID()
		testrig.Eventually(t, "the stream to end", func() bool { return c.Motor.OpenCalls() == 0 })
		if n, err := io.Copy(io.Discard, reader); n != size || c.Dropped() > 0 {
			t.Errorf("read %d bytes, %v; %d consumers dropped", n, err, c.Dropped())
		}
		run.Wait().OK()
	})

	t.Run("a lost daemon leaves the outcome unknown and the job running", func(t *testing.T) {
		w := w.For(t)
		gate := w.NewGate()
		run := w.Start("echo up; " + gate.Wait + "; exit 5")
		run.Await("up")
		id, secret := printedSecret(t, run.Stderr())
		c.Motor.CloseRoutes()
		run.Wait().Expect(201).Says("outcome unknown", id)
		gate.Open()
		startWithStdin(w, secret, "attach", id).Wait().Expect(5)
	})
}

func TestDirectRefusals(t *testing.T) {
	t.Parallel()
	w, c := moduleWorld(t, world.Options{Link: true}, admitDirect)
	key := filepath.Join(testrig.TempDir(t), "job.key")
	run := w.Run("echo private", "--secret-file", key).OK().Says("secret-file=" + key)
	id, secret := run.JobID(), strings.TrimSuffix(testrig.ReadFile(t, key), "\n")
	otherID, otherSecret := printedSecret(t, w.Run("true").OK().Stderr)
	aftID := c.Bind(daemon.AFT()).Run(w.Job("true")).Exits(0).Terminal.JobID
	unknownID := contract.NewJobID(time.Now())
	c.StartModule(admitDirect) // With no link open, any word to the runner needs a new connection.
	c.AwaitHealth("")
	connections := w.Link.Stats().Connections

	t.Run("direct secret grants only its job and no additional operations", func(t *testing.T) {
		direct := c.Bind(daemon.Direct())
		want := subc.Error{Code: contract.CodeJobNotFound, Message: "ck-motor has no such job for this caller"}
		for _, op := range []contract.Op{contract.OpAttach, contract.OpCancel, contract.OpStatus} {
			for _, request := range [][]byte{
				aboutJob(op, otherID, withSecret(secret)), aboutJob(op, aftID, withSecret(secret)), aboutJob(op, aftID), aboutJob(op, unknownID, withSecret(secret)),
				aboutJob(op, id), aboutJob(op, id, withSecret(strings.ToUpper(secret))), aboutJob(op, id, withSecret(secret[1:])),
				aboutJob(op, id, `"direct_secret":["`+secret+`"]`), aboutJob(op, "x", withSecret(secret)),
				daemon.Request(op, `{"job_id":null}`, withSecret(secret)), daemon.Request(op, `{"job_id":"`+id+`",`+withSecret(secret)+`}`),
			} {
				if _, err := direct.Ask(request); err == nil || !bytes.Equal(subc.Encode(err), subc.Encode(want)) {
					t.Errorf("%s: %v", request, err)
				}
			}
		}
		wantOnly(t, direct, "direct", contract.OpRun, contract.OpAttach, contract.OpCancel, contract.OpStatus)
		for _, op := range []contract.Op{contract.OpStatus, contract.OpDrop, contract.OpHealth} {
			_, err := direct.Ask(daemon.Request(op, "{}", withSecret(secret)))
			wantDaemonError(t, err, contract.CodeOpNotPermitted, "for direct")
		}
	})

	t.Run("cli attach refusals are byte identical and secret file hides the secret", func(t *testing.T) {
		w := w.For(t)
		if len(secret) != 64 || strings.Contains(run.Stderr+string(run.File), secret) {
			t.Errorf("the file holds %q after %v", secret, run)
		}
		for _, attempt := range [][]string{
			{secret, unknownID}, {otherSecret, id}, {"", id}, {"short", id}, {"\xff", id}, {secret, aftID},
			{secret, id, "--secret-file", key + ".missing"},
		} {
			for _, status := range [][]string{nil, {"--status"}} {
				got := startWithStdin(w, attempt[0], append(append([]string{"attach"}, attempt[1:]...), status...)...).Wait()
				if got.Status != 200 || got.Stdout != "" || got.Stderr != "ck motor attach: ck-motor has no such job for this caller\n" {
					t.Errorf("%q: %v", attempt, got)
				}
			}
		}
	})

	t.Run("attach never accepts an argv secret or echoes it", func(t *testing.T) {
		w := w.For(t)
		for _, args := range [][]string{{secret}, {"--secret", secret}, {"--secret=" + secret}, {"--" + secret}, {"--status=" + secret}} {
			if got := w.Motor(append([]string{"attach", id}, args...)...).Expect(204); strings.Contains(got.Stdout+got.Stderr, secret) {
				t.Errorf("echoed: %v", got)
			}
		}
	})

	t.Run("secret file is private new and never overwrites", func(t *testing.T) {
		w := w.For(t)
		testrig.Check(t, os.Symlink(key+".target", key+".link"))
		w.Run("true", "--secret-file", key).Expect(204)
		w.Run("true", "--secret-file", key+".link").Expect(204)
		_, followed := os.Lstat(key + ".target")
		if info, err := os.Stat(key); err != nil || info.Mode() != 0o600 || testrig.ReadFile(t, key) != secret+"\n" || followed == nil {
			t.Errorf("got %v, %v", info, err)
		}
	})

	if n := w.Link.Stats().Connections - connections; n > 0 {
		t.Errorf("refusals caused %d connections to the runner", n)
	}
	w.Motor("attach", id, "--secret-file", key).OK().Prints("private\n")

	c.Motor.Stop()
	w.Run("true").Expect(200).Says("exec-remote/v1")
	testrig.Check(t, os.Chmod(c.File, 0o644))
	w.Run("true").Expect(200).Says(c.File)
	w.Motor("attach", id, "--secret-file", key).Expect(201).Says("connect to the subc daemon")
}
