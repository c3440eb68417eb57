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
		cortex.StartModule(`"admit_direct_exec": true, "network_routing": true`)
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
	m.callTool = func(name string, arguments toolArguments) (reply toolReply) {
		result, err := session.CallTool(m.t.ctx, &mcp.CallToolParams{Name: name, Arguments: arguments})
		testrig.Check(m.t, err)
		text, err := json.Marshal(result.StructuredContent)
		testrig.Check(m.t, err)
		if json.Unmarshal(text, &reply) != nil || result.IsError || name == "run" && (reply.ExitStatus == nil || *reply.ExitStatus != 0) {
			whole, _ := json.Marshal(result)
			m.t.Fatalf("the tool call failed: %s", whole)
		}
		return reply
	}
	m.run = func(j job, stdout io.Writer) {
		reply := m.callTool("run", toolArguments{Host: j.host, Cwd: j.dir, Command: j.script, WaitSeconds: 600})
		if stdout != nil {
			_, _ = io.WriteString(stdout, reply.Output)
		}
	}
}

// toolArguments are those of every tool.
type toolArguments struct {
	Host           string            `json:"host,omitempty"`
	JobID          string            `json:"job_id,omitempty"`
	Cwd            string            `json:"cwd,omitempty"`
	Command        string            `json:"command,omitempty"`
	WaitSeconds    int               `json:"wait_seconds,omitempty"`
	Env            map[string]string `json:"env,omitempty"`
	TimeoutSeconds int               `json:"timeout_seconds,omitempty"`
	VCPUs          int               `json:"vcpus,omitempty"`
	Memory         string            `json:"memory,omitempty"`
	Net            bool              `json:"net,omitempty"`
	Return         []string          `json:"return,omitempty"`
	Include        []string          `json:"include,omitempty"`
	Siblings       []string          `json:"siblings,omitempty"`
}

type toolReply struct {
	ExitStatus *int   `json:"exit_status"`
	Output     string `json:"output"`
}
