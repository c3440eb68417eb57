package e2e

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/daemon"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

func aboutJob(op contract.Op, id string, more ...string) []byte {
	return daemon.Request(op, contract.JobRef{JobID: id}, more...)
}

func TestModuleRefusesBeforeTheRunner(t *testing.T) {
	t.Parallel()
	w, c := moduleWorld(t, world.Options{Link: true, Files: testrig.Files{"a/b": ""}}, "")
	other := testrig.NewCheckout(t, testrig.Files{"x": ""})
	nested := testrig.NewCheckoutAt(t, w.Path("nested"), testrig.Files{"x": ""})
	aft := c.Bind(daemon.AFT())
	type params = contract.RunParams
	for _, test := range []struct {
		spoil  func(*params)
		reason contract.Reason
		detail string
	}{
		{func(p *params) { p.Platform, p.Network = new(contract.Windows), new(contract.Outbound) }, contract.PlatformUnsupported, "requested platform windows is not configured"},
		{func(p *params) { p.Platform = new(contract.Platform("macos")) }, contract.PlatformUnsupported, "macos"},
		{func(p *params) { p.Platform = new(contract.Platform("")) }, contract.PlatformUnsupported, ""},
		{func(p *params) { p.Network, p.Cwd = new(contract.Outbound), "a" }, contract.NetworkUnsupported, "network_routing"},
		{func(p *params) { p.Command = "true\x00false" }, contract.RequestRejected, "NUL"},
		{func(p *params) { p.Command = strings.Repeat(" ", 3<<20) }, contract.RequestRejected, "2 MiB"},
		{func(p *params) { p.WorkspaceKey = "" }, contract.WorkspaceKeyRejected, "paths must be absolute"},
		{func(p *params) { p.Cwd = "a" }, contract.WorkspaceKeyRejected, "paths must be absolute"},
		{func(p *params) { p.WorkspaceKey += "/none" }, contract.WorkspaceKeyRejected, "key cannot be canonicalized"},
		{func(p *params) { p.Cwd = other.Dir }, contract.WorkspaceKeyRejected, "cwd is outside workspace key"},
		{func(p *params) { p.WorkspaceKey, p.Cwd = w.Path("a"), w.Path("a") }, contract.WorkspaceKeyRejected, "key is not the worktree root"},
		{func(p *params) { p.RepositoryRoot = w.Path("a") }, contract.WorkspaceKeyRejected, "repository_root is not a repository root"},
		{func(p *params) { p.Cwd = nested.Dir }, contract.WorkspaceKeyRejected, "cwd belongs to a different checkout"},
		{func(p *params) { p.RepositoryRoot = other.Dir }, contract.WorkspaceKeyRejected, "not a linked worktree of the stated repository"},
		{func(p *params) { p.Siblings = []string{"/nowhere"} }, contract.SnapshotFailed, "/nowhere"},
	} {
		job := w.Job("true")
		test.spoil(&job)
		got := aft.Run(job).Refused(test.reason, test.detail)
		id := got.Terminal.JobID
		status := daemon.Reply[contract.JobStatus](aft, aboutJob(contract.OpStatus, id))
		replay := aft.Attach(id, 7).Wait()
		if len(got.Bodies) != 1 || storedJobs(t, c)[id].LocalTerminal == nil || !slices.Equal(replay.Bodies, got.Bodies) ||
			status.State != contract.StateTombstone || status.Terminal.Outcome != got.Terminal.Outcome {
			t.Errorf("sent %q, replayed %q, status %+v", got.Bodies, replay.Bodies, status)
		}
	}
	c.StartModule(`"network_routing": true`)
	job := w.Job("true")
	job.Network = new(contract.Network("inbound"))
	c.Bind(daemon.AFT()).Run(job).Refused(contract.NetworkUnsupported, "inbound")
	if n := w.Link.Stats().Connections; n > 0 {
		t.Errorf("%d connections to the runner", n)
	}
}

func TestModuleRuns(t *testing.T) {
	t.Parallel()
	w, c := moduleWorld(t, world.Options{RunnerConfig: `"vcpus": 2`}, `"forward_env": ["MINE"], "network_routing": true, "queue_wait_limit_s": 77, `+admitDirect)
	aft := c.Bind(daemon.AFT())

	t.Run("the stream and its replay", func(t *testing.T) {
		got := aft.Run(w.Job("echo out; echo err >&2; echo x >made; exit 23")).Exits(23)
		end := got.Terminal
		if got.Stdout != "out\n" || got.Stderr != "err\n" || got.Started == nil || got.Accepted.Network != "" ||
			*end.TreeHash != w.TreeHash() || !slices.Equal(end.WorkspaceChanges, []string{"made"}) {
			t.Errorf("got %+v", got)
		}
		if all := c.Bind(daemon.AFT()).Attach(end.JobID, 0).Exits(23); all.Stdout != got.Stdout || !slices.Equal(all.Bodies, got.Bodies[1:]) {
			t.Errorf("replayed %+v", all)
		}
		if rest := aft.Attach(strings.ToUpper(end.JobID), got.Next).Exits(23); len(rest.Bodies) != 1 || rest.Stdout != "" {
			t.Errorf("from the end: %+v", rest)
		}
		if job := storedJobs(t, c)[end.JobID]; job.QueueWaitLimitS != 77 || job.GateJob || job.DirectSecretHash != nil || job.LocalTerminal != nil {
			t.Errorf("stored %+v", job)
		}
	})
	t.Run("only an inherited environment is filtered, and no value is kept", func(t *testing.T) {
		job := w.Job(`echo "$RUST_LOG,$MINE,$API_TOKEN,$OTHER"`)
		job.Env = map[string]string{"RUST_LOG": "value-1", "MINE": "value-2", "API_TOKEN": "value-3", "OTHER": "value-4"}
		if got := aft.Run(job).Exits(0); got.Stdout != "value-1,value-2,,\n" || !slices.Equal(got.Accepted.EnvNotForwarded, []string{"API_TOKEN", "OTHER"}) {
			t.Errorf("for AFT: %+v", got)
		}
		if got := c.Bind(daemon.Direct()).Run(job).Exits(0); got.Stdout != "value-1,value-2,value-3,value-4\n" {
			t.Errorf("for a direct caller: %+v", got)
		}
		if kept := testrig.ReadFile(t, c.Root+"/state.json") + c.Motor.Stderr(); strings.Contains(kept, "value-") || strings.Contains(kept, "echo") {
			t.Errorf("kept %s", kept)
		}
	})
	t.Run("limits", func(t *testing.T) {
		job := w.Job("sleep 1000")
		job.Timeout = new(uint64(0))
		if got := aft.Run(job).Wait(); got.Terminal.Killed != contract.KilledDeadline {
			t.Errorf("a timeout of 0: %q", got.Bodies)
		}
		job = w.Job("true")
		job.Timeout, job.QueueWaitLimitS, job.Network = new(^uint64(0)), new(^uint64(0)), new(contract.Outbound)
		if got := aft.Run(job).Exits(0); got.Accepted.Network != contract.Outbound {
			t.Errorf("got %q", got.Bodies)
		}
		job.Timeout, job.WeightHint = nil, new(uint32(0))
		aft.Run(job).Refused(contract.RunnerFull, "")
	})
	t.Run("only exec.cancel stops a job", func(t *testing.T) {
		leaving := c.Bind(daemon.AFT())
		job := w.Job("echo up; sleep 1000")
		job.WeightHint = new(uint32(2))
		stream := leaving.Run(job)
		id := stream.Await("up").Accepted.JobID
		stream.Detach()
		leaving.Attach(id, 0).Await("up")
		testrig.Check(t, leaving.Close())
		testrig.Eventually(t, "the calls to end", func() bool { return c.Motor.OpenCalls() == 0 })

		impatient := w.In(w.Worktree("impatient").Dir).Job("true")
		impatient.RepositoryRoot, impatient.QueueWaitLimitS = w.Dir, new(uint64(0))
		aft.Run(impatient).Refused(contract.QueueWaitExceeded, "")
		queued := aft.Run(w.Job("true"))
		queuedID := queued.Await("").Accepted.JobID

		status := daemon.Reply[contract.RunnerStatus](aft, daemon.Request(contract.OpStatus, `{"disk":true,"job_id":null}`))
		want := []contract.RunningJob{{JobID: id, WorkspaceKey: w.Dir, Weight: 2}}
		if !status.ServerReachable || status.QueueDepth != 1 || !slices.Equal(status.RunningJobs, want) || status.Disk == nil {
			t.Errorf("status %+v", status)
		}
		body, err := c.Bind(daemon.HealthFlow()).Ask(daemon.Request(contract.OpHealth, "{}"))
		testrig.Check(t, err)
		health, err := contract.Decode[contract.Health](body)
		if err != nil || health.QueueDepth != 1 || len(health.Running) != 1 || health.Counts.Accepted < 3 || health.FreeBytes == nil ||
			health.Counts.Refusals[contract.QueueWaitExceeded] != 1 || strings.Contains(string(body), w.Dir) {
			t.Errorf("health %s: %v", body, err)
		}
		if got := daemon.Reply[contract.JobStatus](aft, aboutJob(contract.OpStatus, id)); got.State != contract.StateRunning || got.Terminal != nil {
			t.Errorf("status %+v", got)
		}

		for _, target := range []string{queuedID, id, id} {
			if got := daemon.Reply[contract.JobRef](aft, aboutJob(contract.OpCancel, target)); got.JobID != target {
				t.Errorf("cancel gave %+v", got)
			}
		}
		if ran, waited := aft.Attach(id, 0).Wait().Terminal, queued.Wait().Terminal; ran.Killed != contract.KilledCancel || waited.Outcome.Type != contract.Cancelled {
			t.Errorf("got %+v and %+v", ran, waited)
		}
	})
	t.Run("jobs that never were", func(t *testing.T) {
		recent, cancelled := contract.NewJobID(time.Now()), contract.NewJobID(time.Now())
		if got := daemon.Reply[contract.JobStatus](aft, aboutJob(contract.OpStatus, recent)); got.State != contract.StateNotFound {
			t.Errorf("status %+v", got)
		}
		aft.Attach(recent, 0).Refused(contract.TransferInterrupted, "")
		daemon.Reply[contract.JobRef](aft, aboutJob(contract.OpCancel, cancelled))
		for id, want := range map[string]contract.OutcomeType{cancelled: contract.Cancelled, contract.NewJobID(time.Now().Add(-50 * time.Hour)): contract.HistoryExpired} {
			if got := aft.Attach(id, 0).Wait(); got.Terminal.Outcome.Type != want {
				t.Errorf("want %s, got %q", want, got.Bodies)
			}
		}
	})
	t.Run("changes too many for a frame do not cost the outcome", func(t *testing.T) {
		got := aft.Run(w.Job(`d=$(printf '\1%.0s' {1..250}); d=$d/$d/$d/$d/$d/$d; mkdir -p $d; cd $d; touch {1..500}`)).Exits(0)
		if len(got.Terminal.WorkspaceChanges) == 0 {
			t.Error("no change is listed")
		}
		daemon.Reply[contract.JobStatus](aft, aboutJob(contract.OpStatus, got.Terminal.JobID))
	})
}

func TestModuleWorkspaces(t *testing.T) {
	t.Parallel()
	w, c := moduleWorld(t, world.Options{Files: testrig.Files{".gitignore": "built\n"}}, "")
	aft, core := c.Bind(daemon.AFT()), c.Bind(daemon.Core())
	task := w.Worktree("task")
	job := func(command string) contract.RunParams {
		params := w.In(task.Dir).Job(command)
		params.RepositoryRoot = w.Dir
		return params
	}
	prepare := func(commit string) contract.PrepareReply {
		params := contract.PrepareParams{WorkspaceKey: task.Dir, RepositoryRoot: w.Dir, BaseCommit: commit, Siblings: []string{}}
		return daemon.Reply[contract.PrepareReply](core, daemon.Request(contract.OpPrepare, params))
	}
	drop := func(key string) string {
		body, err := core.Ask(daemon.Request(contract.OpDrop, contract.DropParams{WorkspaceKey: key}))
		testrig.Check(t, err)
		return string(body)
	}
	for _, commit := range []string{"", "no-such-branch", "--all"} {
		if got := prepare(commit); got.Outcome.Reason != contract.SnapshotFailed {
			t.Errorf("%q: %+v", commit, got)
		}
	}
	prepared := prepare("HEAD")
	if got := drop(task.Dir); prepared.Outcome.Type != contract.Prepared || got != `{"dropped":true,"cancelled_jobs":[]}` {
		t.Errorf("prepared %+v, dropped %s", prepared, got)
	}

	running := aft.Run(job("touch built; echo up; sleep 1000"))
	id := running.Await("up").Accepted.JobID
	if got := drop(task.Dir); got != `{"dropped":true,"cancelled_jobs":["`+id+`"]}` || running.Wait().Terminal.Killed != contract.KilledCancel {
		t.Errorf("dropped %s", got)
	}
	if got := drop("/never/seen"); got != `{"dropped":false,"cancelled_jobs":[]}` {
		t.Errorf("dropped %s", got)
	}
	aft.Run(job("test ! -e built")).Exits(0)

	// A caller's spelling of a path need not be canonical.
	alias := testrig.TempDir(t) + "/alias"
	testrig.Check(t, os.Symlink(task.Dir, alias))
	spelled := job("pwd; git rev-parse HEAD")
	spelled.WorkspaceKey, spelled.Cwd = alias, alias
	head := task.Git("rev-parse", "HEAD")
	if got := aft.Run(spelled).Exits(0).Stdout; got != alias+"\n"+head+"\n" {
		t.Errorf("got %q", got)
	}

	c.Motor.Stop()
	var file struct{ Snapshots map[string]map[string]string }
	testrig.Check(t, json.Unmarshal([]byte(testrig.ReadFile(t, c.Root+"/state.json")), &file))
	if _, stored := storedJobs(t, c)[prepared.TransferID]; stored || file.Snapshots[task.Dir][w.Dir] != head {
		t.Errorf("a prepare was stored, or the accepted commit was not: %v", file.Snapshots)
	}
}

func TestModuleTaskWorkspacesExpireAndHeadsStay(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Faults: true, Files: testrig.Files{".gitignore": "built\n"}})
	task := w.In(w.Worktree("task").Dir)
	w.Configure(`"worktree_roots": ["/nowhere", "` + task.Dir + `"]`)
	c := w.BehindDaemon()
	w.Run("touch built").OK()
	task.Run("touch built").OK()
	w.Kill(world.Runner)
	w.RunnerFaults.SkewClock(25 * time.Hour)
	aft := c.Bind(daemon.AFT())
	testrig.Eventually(t, "the next runner's first sweep", func() bool {
		return runnerStatus(aft).ServerReachable && strings.Contains(w.Logs(), "it has expired")
	})
	w.Run("test -e built").OK()
	task.Run("test ! -e built").OK()
}

func TestModuleRunsDirectJobsAheadOfAgents(t *testing.T) {
	t.Parallel()
	w, c := moduleWorld(t, world.Options{Files: testrig.Files{".gitignore": "order\n"}}, admitDirect)
	aft, gate := c.Bind(daemon.AFT()), w.NewGate()
	aft.Run(w.Job("echo up; " + gate.Wait)).Await("up")
	agent := aft.Run(w.Job("cat order"))
	agent.Await("")
	c.Bind(daemon.Direct()).Run(w.Job("echo direct >order")).Await("")
	gate.Open()
	if got := agent.Exits(0).Stdout; got != "direct\n" {
		t.Errorf("got %q", got)
	}
}

func TestModuleSendsWindowsJobsToTheirOwnInstance(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	c := w.SetUpCortex(daemon.Options{})
	c.StartModule(`"windows_runner_instance": "win", "windows_runner_state_root": "` + w.Runner.Path("win") + `"`)
	job := w.Job("true")
	job.Platform = new(contract.Windows)
	// That instance relays to no Windows machine here, so it refuses.
	id := c.Bind(daemon.AFT()).Run(job).Refused(contract.PlatformUnsupported, "").Terminal.JobID
	if _, err := os.Stat(w.Runner.Path("win")); err != nil || storedJobs(t, c)[id].RunnerInstance != "win" {
		t.Errorf("stored %+v; %v", storedJobs(t, c)[id], err)
	}
}

func TestModuleWithoutItsRunner(t *testing.T) {
	t.Parallel()
	w, c := moduleWorld(t, world.Options{}, windowsPair)
	aft := c.Bind(daemon.AFT())
	id := aft.Run(w.Job("echo up; sleep 1000")).Await("up").Accepted.JobID
	knownHosts := testrig.ReadFile(t, w.Client.Path(".ssh/known_hosts"))
	w.Client.Write(testrig.Files{".ssh/known_hosts": ""})
	c.StartModule(windowsPair)

	aft = c.Bind(daemon.AFT())
	if got := aft.Run(w.Job("true")).Refused(contract.Unreachable, "known_hosts"); got.Terminal.TreeHash == nil {
		t.Errorf("got %q", got.Bodies)
	}
	body, err := aft.Ask([]byte(`{"method":"exec.status"}`))
	if string(body) != `{"queue_depth":0,"running_jobs":[],"server_reachable":false,"repositories":[],"rustc_version":""}` {
		t.Errorf("got %s, %v", body, err)
	}
	for _, request := range [][]byte{aboutJob(contract.OpStatus, id), daemon.Request(contract.OpStatus, `{"platform":"windows"}`)} {
		_, err = aft.Ask(request)
		wantDaemonError(t, err, contract.CodeOther, "")
	}
	_, err = c.Bind(daemon.Core()).Ask(daemon.Request(contract.OpDrop, contract.DropParams{WorkspaceKey: w.Dir}))
	wantDaemonError(t, err, contract.CodeOther, "")
	_, err = c.Bind(daemon.HealthFlow()).Ask(daemon.Request(contract.OpHealth, "{}"))
	wantDaemonError(t, err, contract.CodeHealthUnavailable, "")
	if detail := c.AwaitHealth(""); !strings.Contains(detail, "connect=1,") {
		t.Errorf("health says %s", detail)
	}

	// A cancel is durable, and goes out by itself after a restart.
	waiting := aft.Attach(id, 0)
	daemon.Reply[contract.JobRef](aft, aboutJob(contract.OpCancel, id))
	if !storedJobs(t, c)[id].PendingCancel || waiting.Ended() {
		t.Errorf("the cancel is not stored, or the attach gave up")
	}
	w.Kill(world.Module)
	w.Client.Write(testrig.Files{".ssh/known_hosts": knownHosts})
	c.StartModule("")
	aft = c.Bind(daemon.AFT())
	testrig.Eventually(t, "the job to be cancelled", func() bool {
		end := daemon.Reply[contract.JobStatus](aft, aboutJob(contract.OpStatus, id)).Terminal
		return end != nil && end.Killed == contract.KilledCancel
	})
}

func TestModuleCountsTheStepAtWhichTheLinkFailed(t *testing.T) {
	t.Parallel()
	w, c := moduleWorld(t, world.Options{Link: true, Server: testrig.ServerOptions{Files: testrig.Files{".bashrc": "exit 1\n"}}}, "")
	aft := c.Bind(daemon.AFT())
	aft.Run(w.Job("true")).Refused(contract.Unreachable, "")
	w.Server.Write(testrig.Files{".bashrc": ""})
	aft.Run(w.Job("true")).Exits(0)

	noise := make([]byte, 1<<20)
	rand.Read(noise)
	w.Write(testrig.Files{"noise": string(noise)})
	w.Link.BreakAfter(testrig.Up, 64<<10, testrig.Cut)
	aft.Run(w.Job("true")).Refused(contract.TransferInterrupted, "")
	if detail := c.AwaitHealth(""); !strings.Contains(detail, "connect=0,hello_send=0,hello_recv=1,unexpected_frame=0,timeout_15s=0,have_exchange=1,") {
		t.Errorf("health says %s", detail)
	}
}

func TestModuleServes56RunsAndRefusesTheNext(t *testing.T) {
	t.Parallel()
	w, c := moduleWorld(t, world.Options{}, "")
	callers := []*daemon.Caller{c.Bind(daemon.AFT()), c.Bind(daemon.AFT())}
	gate := w.NewGate()
	var streams []*daemon.Stream
	for i := range 56 {
		streams = append(streams, callers[i%2].Run(w.Job(fmt.Sprint(gate.Wait, "; echo ", i))))
	}
	for _, stream := range streams {
		stream.Await("")
		c.AwaitHealth("")
	}
	callers[0].Run(w.Job("true")).Refused(contract.RunnerFull, "")

	// A detach frees its slot, and an attach needs none.
	streams[0].Detach()
	testrig.Eventually(t, "the slot to be free", func() bool { return c.Motor.OpenCalls() == 55 })
	streams = append(streams, callers[0].Run(w.Job("echo 56")))
	streams[56].Await("")
	streams[0] = callers[0].Attach(streams[0].Seen().Accepted.JobID, 0)
	gate.Open()
	for i, stream := range streams {
		if got := stream.Exits(0).Stdout; got != fmt.Sprintln(i) {
			t.Errorf("job %d printed %q", i, got)
		}
	}
}

func TestModuleSlowCallerHarmsNoOther(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	c := w.SetUpCortex(daemon.Options{SlowConsumer: daemon.RealSlowConsumer})
	c.StartModule("")
	slow, aft := c.Bind(daemon.AFT()), c.Bind(daemon.AFT())
	flood := w.Job("head -c 40000000 /dev/zero")
	flood.Env, flood.Siblings = map[string]string{}, []string{}
	var first []byte
	_, err := slow.Consumer.Stream(t.Context(), slow.Route, daemon.Request(contract.OpRun, flood), func(record []byte) error {
		if first == nil {
			first = record
			testrig.Within(testrig.Patience, func() bool { return c.Dropped() > 0 })
		}
		return nil
	})
	if err == nil || subc.ErrorCode(err) != "" {
		t.Fatalf("the slow caller got %v", err)
	}
	c.AwaitHealth("")
	aft.Run(w.Job("true")).Exits(0)
	accepted, err := contract.DecodeRecord(first, nil)
	testrig.Check(t, err)
	aft.Attach(accepted.Accepted.JobID, 1<<40).Exits(0)
}
