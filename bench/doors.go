package main

import (
	"encoding/json"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/daemon"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

// useDaemon starts the module anew for each link, because it has one alias and resolves that when it starts.
func (m *motor) useDaemon() {
	w := m.world
	w.Client.AddHost(world.ModuleHost, w.Server, w.Server.Addr, "Include port")
	cortex := w.SetUpCortex(daemon.Options{})
	m.open = func(host string) {
		_, port, err := net.SplitHostPort(map[string]string{nearHost: w.Server.Addr, farHost: m.far.Addr}[host])
		testrig.Check(m.t, err)
		w.Client.Write(testrig.Files{".ssh/port": "Port " + port + "\n"})
		cortex.StartModule(`"admit_direct_exec": true`)
		cortex.AwaitHealth("")
	}
}

// usePool puts Nomad as far away as its nodes.
func (m *motor) usePool() {
	pool := m.world.BehindPool(0)
	m.config = pool.Config + ","
	m.open = func(host string) {
		roundTrip := map[string]time.Duration{farHost: farRoundTrip}[host]
		pool.Link.SetRoundTrip(roundTrip)
		for _, node := range pool.Nodes {
			node.Link.SetRoundTrip(roundTrip)
		}
	}
}

func (b *bench) buildMCPServer() {
	source, err := world.Source()
	testrig.Check(b.t, err)
	cmd := exec.Command("go", "build", "-o", filepath.Dir(b.binary), "./cmd/ck-motor-mcp")
	cmd.Dir, cmd.Env = source, append(os.Environ(), "CGO_ENABLED=0")
	testrig.Output(b.t, cmd)
}

// useMCP makes each run a tool call to one server, as an agent would.
func (m *motor) useMCP() {
	transport := &mcp.CommandTransport{Command: m.world.Command("mcp")}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "bench"}, nil).Connect(m.t.ctx, transport, nil)
	testrig.Check(m.t, err)
	m.t.Cleanup(func() { _ = session.Close() })
	m.run = func(j job, stdout io.Writer) {
		result, err := session.CallTool(m.t.ctx, &mcp.CallToolParams{Name: "run", Arguments: struct {
			Host        string `json:"host"`
			Cwd         string `json:"cwd"`
			Command     string `json:"command"`
			WaitSeconds int    `json:"wait_seconds"`
		}{j.host, j.dir, j.script, 600}})
		testrig.Check(m.t, err)
		text, err := json.Marshal(result.StructuredContent)
		testrig.Check(m.t, err)
		var reply struct {
			ExitStatus *int   `json:"exit_status"`
			Output     string `json:"output"`
		}
		if json.Unmarshal(text, &reply) != nil || reply.ExitStatus == nil || *reply.ExitStatus != 0 {
			whole, _ := json.Marshal(result)
			m.t.Fatalf("the tool call failed: %s", whole)
		}
		if stdout != nil {
			_, _ = io.WriteString(stdout, reply.Output)
		}
	}
}
