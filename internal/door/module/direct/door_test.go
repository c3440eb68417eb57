package direct

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/daemon"
	"github.com/cortexkit/ck-motor/internal/wire"
)

func TestMain(m *testing.M) { testrig.RunWithoutLeaks(m) }

const (
	someID = "0192a64a-1234-7000-8000-000000000001"
	exited = `{"type":"terminal","job_id":"` + someID + `","outcome":{"type":"exit","code":0},"wall_ms":0,"queue_wait_ms":0,"bundle_bytes":0}`
)

func newDaemon(t *testing.T) *daemon.Daemon {
	d := daemon.New(t, daemon.Options{})
	t.Setenv("SUBC_CONNECTION_FILE", d.File)
	t.Setenv("XDG_CACHE_HOME", testrig.TempDir(t))
	return d
}

// provide plays a provider under another ID than motor's, which the door must not assume.
func provide(d *daemon.Daemon, handle daemon.Handler) *daemon.Module {
	return d.Serve("provider", []string{contract.Capability}, handle)
}

func streaming(records ...string) daemon.Handler {
	return func(_ subc.Principal, request subc.Frame, send func(subc.Frame)) {
		for _, record := range records {
			send(request.Reply(subc.StreamData, []byte(record)))
		}
		send(request.Reply(subc.StreamEnd, nil))
	}
}

func failing(code string) daemon.Handler {
	return func(_ subc.Principal, request subc.Frame, send func(subc.Frame)) {
		send(request.Reply(subc.Failure, subc.Encode(subc.Error{Code: code, Message: "no"})))
	}
}

func dial(t *testing.T) door.Door {
	t.Helper()
	opened, err := Dial(t.Context(), "/")
	testrig.Check(t, err)
	t.Cleanup(func() { _ = opened.Close() })
	return opened
}

func run(t *testing.T, through door.Door, emit func(client.Event) error) error {
	if emit == nil {
		emit = func(client.Event) error { return nil }
	}
	return through.Run(t.Context(), client.Request{Workspace: "/w", Job: wire.Job{Command: "true"}}, client.Listener{Emit: emit})
}

func isRefusal(err error) bool {
	_, ok := errors.AsType[*contract.Refusal](err)
	return ok
}

func TestDialNeedsExactlyOneProvider(t *testing.T) {
	d := newDaemon(t)
	if _, err := Dial(t.Context(), "/"); !isRefusal(err) {
		t.Errorf("no provider: %v", err)
	}
	provide(d, streaming())
	dial(t)
	d.Serve("rival", []string{contract.Capability}, streaming())
	if _, err := Dial(t.Context(), "/"); !isRefusal(err) || !strings.Contains(err.Error(), "rival") {
		t.Errorf("two providers: %v", err)
	}
	testrig.Check(t, os.Remove(d.File))
	if _, err := Dial(t.Context(), "/"); err == nil || isRefusal(err) || !strings.Contains(err.Error(), d.File) {
		t.Errorf("no daemon: %v", err)
	}
}

func TestTheCatalogOutranksTheUsualID(t *testing.T) {
	d := newDaemon(t)
	d.Serve(contract.ModuleID, nil, failing(contract.CodeOther))
	provide(d, streaming(exited))
	testrig.Check(t, run(t, dial(t), nil))
}

func TestOnlyProofMakesARefusal(t *testing.T) {
	for name, test := range map[string]struct {
		handle  daemon.Handler
		refusal bool
	}{
		"not permitted":  {failing(contract.CodeOpNotPermitted), true},
		"not admitted":   {failing(contract.CodeRouteNotAdmitted), true},
		"another error":  {failing(contract.CodeOther), false},
		"no terminal":    {streaming(`{"type":"later"}`), false},
		"damaged record": {streaming(strings.Replace(exited, `,"code":0`, "", 1)), false},
		"oversize frame": {streaming(strings.Repeat(" ", subc.MaxReply)+exited, exited), false},
	} {
		t.Run(name, func(t *testing.T) {
			provide(newDaemon(t), test.handle)
			if err := run(t, dial(t), nil); err == nil || isRefusal(err) != test.refusal {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestRunIsSentAgainOnlyIfTheModuleNeverSawIt(t *testing.T) {
	d := newDaemon(t)
	t.Setenv("SUBC_MODULE_ID", "aft")
	t.Setenv("SUBC_LAUNCH_NONCE", d.Reserve("aft"))
	var seen atomic.Int32
	module := provide(d, func(caller subc.Principal, request subc.Frame, send func(subc.Frame)) {
		if caller.Kind != subc.Direct {
			t.Errorf("the caller is %v", caller)
		}
		if seen.Add(1) == 1 {
			streaming(exited)(caller, request, send)
		} else {
			d.Module("provider").CloseRoutes()
		}
	})
	through := dial(t)
	module.CloseRoutes()
	// An answer after the goodbye shows that the door has read it.
	_, err := through.(*daemonDoor).consumer.AskCatalog(t.Context())()
	testrig.Check(t, err)
	if err := run(t, through, nil); err != nil || seen.Load() != 1 {
		t.Fatalf("after a stale route: %v, %d requests", err, seen.Load())
	}
	if err := run(t, through, nil); err == nil || isRefusal(err) || seen.Load() != 2 {
		t.Errorf("after a route closed in mid-call: %v, %d requests", err, seen.Load())
	}
}

func TestSocketIsReadWhileTheListenerBlocks(t *testing.T) {
	const chunks, size = 96, 256 << 10 // beyond the daemon's queue, the kernel's buffers and the spool's memory together
	chunk := func(seq int) []byte { return bytes.Repeat([]byte{byte(seq)}, size) }
	d := newDaemon(t)
	sent := make(chan struct{})
	module := provide(d, func(caller subc.Principal, request subc.Frame, send func(subc.Frame)) {
		for seq := range chunks {
			body, _ := contract.Record{Output: &contract.Output{Seq: uint64(seq), Stream: contract.Stdout, Bytes: chunk(seq)}}.AppendJSON(nil)
			send(request.Reply(subc.StreamData, body))
		}
		streaming(exited)(caller, request, send)
		close(sent)
	})
	next := 0
	testrig.Check(t, run(t, dial(t), func(event client.Event) error {
		<-sent
		testrig.Eventually(t, "the daemon to pass it all on", func() bool { return module.OpenCalls() == 0 })
		if event.Output != nil {
			if !bytes.Equal(event.Output.Bytes, chunk(next)) {
				t.Errorf("chunk %d is wrong", next)
			}
			next++
		}
		return nil
	}))
	left, err := os.ReadDir(filepath.Join(os.Getenv("XDG_CACHE_HOME"), "ck-motor", "spools"))
	if next != chunks || d.Dropped() > 0 || err != nil || len(left) > 0 {
		t.Errorf("%d chunks, %d consumers dropped, spool files %v, %v", next, d.Dropped(), left, err)
	}
}

func TestSpoolIsAQueue(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", testrig.TempDir(t))
	rapid.Check(t, func(t *rapid.T) {
		s := newSpool(20, 40, func(spent []byte) { clear(spent) })
		defer s.close()
		var model [][]byte
		pop := func() {
			if got, err := s.pop(); err != nil || !bytes.Equal(got, model[0]) {
				t.Fatalf("got %q, %v; want %q", got, err, model[0])
			}
			model = model[1:]
		}
		for _, record := range rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 0, 15), 0, 60).Draw(t, "records") {
			testrig.Check(t, s.push(bytes.Clone(record)))
			model = append(model, record)
			for len(model) > 0 && rapid.IntRange(0, 2).Draw(t, "pop") == 2 {
				pop()
			}
		}
		s.end(io.EOF)
		for len(model) > 0 {
			pop()
		}
		if _, err := s.pop(); !errors.Is(err, io.EOF) || len(s.segments) > 0 {
			t.Fatalf("at the end: %v, %d files", err, len(s.segments))
		}
	})
}

func TestParams(t *testing.T) {
	req := client.Request{Workspace: "/w", RepositoryRoot: "/r", Cwd: "/w/a", Job: wire.Job{
		Command: "make", Env: []string{"A=1", "A=2=3"}, Timeout: 1500 * time.Millisecond, QueueLimit: time.Minute,
	}}
	params, err := runParams(req)
	const want = `{"workspace_key":"/w","repository_root":"/r","cwd":"/w/a","command":"make","env":{"A":"2=3"},"siblings":[],"timeout":2}`
	if got := subc.Encode(params); err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
	req.Job.Command = "rm \xff"
	if _, err := runParams(req); !isRefusal(err) {
		t.Errorf("a command that JSON would change: %v", err)
	}
}

func TestLocateAgreesWithGit(t *testing.T) {
	main := testrig.NewCheckout(t, testrig.Files{"a/b": ""})
	dir := testrig.TempDir(t)
	main.Git("worktree", "add", "--detach", dir+"/linked")
	main.Git("clone", "--bare", ".", dir+"/bare/.git")
	main.Git("-C", dir+"/bare/.git", "worktree", "add", "--detach", dir+"/of bare")
	main.Git("clone", "--separate-git-dir", dir+"/apart.git", ".", dir+"/apart")
	testrig.Check(t, os.Mkdir(main.Path("a/.git"), 0o700)) // Git passes over one that is no repository.
	for workspace, root := range map[string]string{main.Dir: main.Dir, dir + "/linked": main.Dir, dir + "/of bare": dir + "/of bare", dir + "/apart": dir + "/apart"} {
		got := fmt.Sprint(Locate(workspace + "/a"))
		if want := fmt.Sprint(main.Git("-C", workspace+"/a", "rev-parse", "--show-toplevel"), root, nil); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	if _, _, err := Locate(dir); err == nil {
		t.Errorf("%s is in a checkout", dir)
	}
}

func TestConfigured(t *testing.T) {
	for _, sign := range []string{"subc-connection.json", "cortexkit/subc.jsonc"} {
		dir := testrig.TempDir(t)
		t.Run(sign, func(t *testing.T) {
			t.Setenv("SUBC_CONNECTION_FILE", "")
			for _, name := range []string{"XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "HOME", "TMPDIR"} {
				t.Setenv(name, dir)
			}
			before := Configured()
			testrig.WriteFiles(t, dir, testrig.Files{sign: ""})
			if before || !Configured() {
				t.Errorf("before: %v, after: %v", before, Configured())
			}
		})
	}
}
