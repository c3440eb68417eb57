// Package mcp serves motor to coding agents over the Model Context Protocol.
//
// It keeps no output. A reply holds a bounded part of it and a cursor, and the next call replays
// from the runner's own log, so a job can be read from any session for as long as the runner keeps it.
package mcp

import (
	"context"
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door"
	"github.com/cortexkit/ck-motor/internal/door/service"
)

// Doors are the command line's rules for where a request goes, which agents follow too.
type Doors interface {
	// ForRun completes a request for its route, and opens that route's door. Remarks go to note.
	ForRun(ctx context.Context, req *client.Request, note func(string)) (door.Door, error)
	// ForJob opens the door that a job went through.
	ForJob(ctx context.Context, jobID string) (door.Door, error)
	// Service gives the service's door and the host to ask, or refuses what the daemon cannot carry.
	Service(what, host string) (*service.Door, string, error)
	// Grade gives a job's exit status, and the line that explains it if it is motor's own.
	Grade(terminal contract.Terminal) (status int, line string)
}

const instructions = `motor runs shell commands from a git checkout on a build machine: on exactly the files the checkout has now, ` +
	`uncommitted edits included, at the same path, with warm build caches. Use it for builds, tests and linters. ` +
	`A job is sandboxed and offline, inherits no environment, and changes nothing here unless you ask for files back. ` +
	`A reply with finished=false means that the job goes on: call attach, never run it again.`

type server struct {
	doors Doors

	mu sync.Mutex
	// secrets holds the secrets of jobs that went through the daemon. They are never shown to the agent.
	secrets map[string]string
	// collected holds the jobs whose files have come back, which reading more of their output must not write again.
	collected map[string]bool
}

// Serve answers one client on stdin and stdout until it leaves. Its jobs go on.
func Serve(doors Doors, version string) error {
	s := &server{doors: doors, secrets: map[string]string{}, collected: map[string]bool{}}
	tools := sdk.NewServer(&sdk.Implementation{Name: "ck-motor", Version: version}, &sdk.ServerOptions{Instructions: instructions})
	sdk.AddTool(tools, &sdk.Tool{
		Name: "run",
		Description: "Run a bash command on the build machine, on the checkout's current files. Returns the exit status and the " +
			"head and tail of the output. If the job outlasts wait_seconds, returns finished=false and a job_id for attach.",
	}, tool(s.run))
	sdk.AddTool(tools, &sdk.Tool{
		Name: "attach", Annotations: &sdk.ToolAnnotations{IdempotentHint: true, DestructiveHint: new(false)},
		Description: "Wait for a job and read its output from a cursor on. With page=true, read the output in order with nothing left out.",
	}, tool(s.attach))
	sdk.AddTool(tools, &sdk.Tool{
		Name: "cancel", Annotations: &sdk.ToolAnnotations{IdempotentHint: true},
		Description: "Stop a queued or running job, and return how it ended.",
	}, tool(s.cancel))
	sdk.AddTool(tools, &sdk.Tool{
		Name: "ps", Annotations: &sdk.ToolAnnotations{ReadOnlyHint: true},
		Description: "List the build machine's running and waiting jobs, and the latest finished ones.",
	}, tool(s.ps))
	sdk.AddTool(tools, &sdk.Tool{
		Name: "fetch", Annotations: &sdk.ToolAnnotations{IdempotentHint: true},
		Description: "Bring a finished job's returned files and the sources that it changed (by a formatter or generator) " +
			"into the checkout. A file that was edited here since is left alone and listed.",
	}, tool(s.fetch))
	return tools.Run(context.Background(), &sdk.StdioTransport{})
}

// tool adapts a handler to the SDK, which derives the schemas from In and Out and reports an error as the tool's own.
func tool[In, Out any](handle func(context.Context, In) (Out, error)) sdk.ToolHandlerFor[In, Out] {
	return func(ctx context.Context, _ *sdk.CallToolRequest, in In) (*sdk.CallToolResult, Out, error) {
		out, err := handle(ctx, in)
		if reply, ok := any(out).(jobReply); ok && err == nil {
			return &sdk.CallToolResult{IsError: reply.faulty, Content: []sdk.Content{&sdk.TextContent{Text: reply.text()}}}, out, nil
		}
		return nil, out, err
	}
}

func (s *server) remember(jobID, secret string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if secret != "" {
		s.secrets[jobID] = secret
	}
}

func (s *server) job(jobID string) door.Job {
	s.mu.Lock()
	defer s.mu.Unlock()
	job := door.Job{Ticket: client.Ticket{JobID: jobID}}
	if secret, ok := s.secrets[jobID]; ok {
		job.Secret = &secret
	}
	return job
}
