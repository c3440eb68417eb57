package e2e

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

type cliArgs = map[string]any

// A cliAgent is the SDK's own client, talking to `ck-motor mcp`.
type cliAgent struct {
	t *testing.T
	*mcp.ClientSession
}

type cliJobReply struct {
	JobID         string   `json:"job_id"`
	Finished      bool     `json:"finished"`
	ExitStatus    int      `json:"exit_status"`
	Output        string   `json:"output"`
	OmittedBytes  int      `json:"omitted_bytes"`
	OmittedCursor string   `json:"omitted_cursor"`
	NextCursor    string   `json:"next_cursor"`
	ChangedFiles  []string `json:"changed_files"`
}

func cliAgentOn(t *testing.T, w *world.World, env ...string) cliAgent {
	t.Helper()
	cmd := w.Command("mcp")
	cmd.Env, cmd.Stderr = slices.Concat(cmd.Env, env), os.Stderr
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.CommandTransport{Command: cmd}, nil)
	testrig.Check(t, err)
	t.Cleanup(func() { _ = session.Close() })
	return cliAgent{t, session}
}

// call returns a tool's structured content as JSON, or its text if it failed.
func (a cliAgent) call(tool string, args cliArgs, wantError bool) string {
	a.t.Helper()
	result, err := a.CallTool(a.t.Context(), &mcp.CallToolParams{Name: tool, Arguments: args})
	testrig.Check(a.t, err)
	text := result.Content[0].(*mcp.TextContent).Text
	if result.IsError != wantError {
		a.t.Fatalf("%s %v: IsError is %v: %.2000s", tool, args, result.IsError, text)
	}
	if wantError {
		return text
	}
	structured, err := json.Marshal(result.StructuredContent)
	testrig.Check(a.t, err)
	return string(structured)
}

func (a cliAgent) job(tool string, args cliArgs) cliJobReply {
	a.t.Helper()
	return cliDecode[cliJobReply](a.t, a.call(tool, args, false))
}

func TestMCP(t *testing.T) {
	t.Parallel()
	shared := newWorld(t, world.Options{})
	// The server is not installed beside this binary, so the first session builds it from the source.
	goEnv := strings.Fields(testrig.Output(t, exec.Command("go", "env", "GOROOT", "GOCACHE", "GOMODCACHE")))
	env := []string{"PATH=" + shared.Client.Getenv("PATH") + ":" + goEnv[0] + "/bin", "GOCACHE=" + goEnv[1], "GOMODCACHE=" + goEnv[2], "GOPROXY=off"}
	cliWith(shared, []string{"PATH=/nonexistent"}, "mcp").Expect(200).Says("go install ./cmd/...")
	tools, err := cliAgentOn(t, shared, env...).ListTools(t.Context(), nil)
	testrig.Check(t, err)
	var names []string
	for _, tool := range tools.Tools {
		names = append(names, tool.Name)
	}
	cliEqual(t, "the tools", strings.Join(names, " "), "attach cancel fetch ps run")

	// Later sessions find it installed.
	installed := testrig.TempDir(t)
	for _, program := range []string{shared.Binary, shared.Client.Path(".cache/ck-motor/ck-motor-mcp")} {
		testrig.Check(t, testrig.WriteProgram(filepath.Join(installed, filepath.Base(program)), []byte(testrig.ReadFile(t, program))))
	}
	shared.Binary = filepath.Join(installed, "ck-motor")
	test := func(name string, body func(*testing.T, *world.World, cliAgent)) {
		t.Run(name, func(t *testing.T) { body(t, shared.For(t), cliAgentOn(t, shared)) })
	}

	test("a failing command is an ordinary reply, and a refusal is an error", func(t *testing.T, w *world.World, a cliAgent) {
		reply := a.job("run", cliArgs{"command": "cat README; echo $A >made; echo b >back; exit 3", "env": cliArgs{"A": "a"}, "return": []string{"back"}})
		if !reply.Finished || reply.ExitStatus != 3 || reply.Output != "hello\n" || !slices.Contains(reply.ChangedFiles, "made") {
			t.Errorf("got %+v", reply)
		}
		cliEqual(t, "the returned file", w.Read("back"), "b\n")
		cliContains(t, a.call("fetch", cliArgs{"job_id": reply.JobID}, false), `"written":["made"]`)
		cliEqual(t, "the fetched file", w.Read("made"), "a\n")
		w.Remove("back")
		a.job("attach", cliArgs{"job_id": reply.JobID})
		if _, err := os.Stat(w.Path("back")); err == nil {
			t.Error("reading the output again brought a file back again")
		}

		cliContains(t, a.call("run", cliArgs{"command": "true", "cwd": testrig.TempDir(t)}, true), "exit_status=200", "refused before start")
		cliContains(t, a.call("run", cliArgs{"command": " "}, true), "command must be")
		cliContains(t, a.call("run", cliArgs{"command": "true", "host": "-oX=y"}, true), "not an SSH destination")
		cliContains(t, a.call("attach", cliArgs{"job_id": "nonsense"}, true), "no such job")
		cliContains(t, a.call("attach", cliArgs{"job_id": reply.JobID, "cursor": "x"}, true), "not a cursor")
	})
	test("long output is bounded, and paging gives the rest", func(t *testing.T, _ *world.World, a cliAgent) {
		want := cliNumbers(100000)
		reply := a.job("run", cliArgs{"command": "seq 100000"})
		head, _, _ := strings.Cut(reply.Output, "\n[... ")
		if len(reply.Output) > 17<<10 || !strings.HasSuffix(reply.Output, "\n100000\n") || reply.OmittedBytes != len(want)-16<<10 {
			t.Errorf("got %d bytes, with %d left out", len(reply.Output), reply.OmittedBytes)
		}
		got := head
		for page := (cliJobReply{NextCursor: reply.OmittedCursor}); !page.Finished; got += page.Output {
			page = a.job("attach", cliArgs{"job_id": reply.JobID, "cursor": page.NextCursor, "page": true, "max_bytes": 100000})
		}
		cliEqual(t, "the pages' being the output", got == want, true)
	})
	test("a long job returns an ID to wait on, and outlives its session", func(t *testing.T, w *world.World, a cliAgent) {
		gate := w.NewGate()
		first := a.job("run", cliArgs{"command": "echo one; " + gate.Wait + "; echo two", "wait_seconds": 1})
		cliEqual(t, "finished", first.Finished, false)
		cliContains(t, a.call("ps", cliArgs{}, false), first.JobID)
		testrig.Check(t, a.Close())
		gate.Open()
		rest := cliAgentOn(t, w).job("attach", cliArgs{"job_id": first.JobID, "cursor": first.NextCursor})
		if !rest.Finished || rest.ExitStatus != 0 || first.Output+rest.Output != "one\ntwo\n" {
			t.Errorf("got %+v, then %+v", first, rest)
		}
	})
	test("cancelling a job, and the call that runs one", func(t *testing.T, w *world.World, a cliAgent) {
		job := a.job("run", cliArgs{"command": "sleep 600", "wait_seconds": 1}).JobID
		cliEqual(t, "the status", a.job("cancel", cliArgs{"job_id": job}).ExitStatus, 203)

		witness := w.NewWitness()
		ctx, withdraw := context.WithCancel(t.Context())
		go func() {
			testrig.Within(testrig.Patience, func() bool { return len(witness.Heard()) > 0 })
			withdraw()
		}()
		if _, err := a.CallTool(ctx, &mcp.CallToolParams{Name: "run", Arguments: cliArgs{"command": witness.Tell("up") + "; sleep 600", "wait_seconds": 600}}); err == nil {
			t.Error("a withdrawn call was answered")
		}
		w.Run("true").OK()
	})
	test("through the daemon", func(t *testing.T, _ *world.World, _ cliAgent) {
		w := world.New(t, shared.Binary, world.Options{})
		w.BehindDaemon()
		a := cliAgentOn(t, w)
		job := a.job("run", cliArgs{"command": "cat README"}).JobID
		cliEqual(t, "the replay", a.job("attach", cliArgs{"job_id": job}).Output, "hello\n")
		cliContains(t, a.call("run", cliArgs{"command": "true", "memory": "1G"}, true), "cannot go through")
	})
}
