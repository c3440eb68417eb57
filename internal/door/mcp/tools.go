package mcp

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/wire"
)

type hostInput struct {
	Host string `json:"host,omitempty" jsonschema:"SSH destination of the build machine; leave out for the user's default"`
}

type runInput struct {
	Command        string            `json:"command" jsonschema:"bash source"`
	Cwd            string            `json:"cwd,omitempty" jsonschema:"absolute directory to start in, which picks the checkout or worktree (default: where this server was started)"`
	Env            map[string]string `json:"env,omitempty" jsonschema:"variables to set in the job"`
	TimeoutSeconds uint64            `json:"timeout_seconds,omitempty" jsonschema:"stop the command after this long (default 3600)"`
	VCPUs          uint32            `json:"vcpus,omitempty" jsonschema:"vCPUs to claim"`
	Memory         string            `json:"memory,omitempty" jsonschema:"memory to claim and to be limited to, such as 4G"`
	Net            bool              `json:"net,omitempty" jsonschema:"let the job reach public addresses"`
	Platform       contract.Platform `json:"platform,omitempty" jsonschema:"linux (default) or windows"`
	Return         []string          `json:"return,omitempty" jsonschema:"globs, from cwd, of files to bring back when the job ends"`
	Include        []string          `json:"include,omitempty" jsonschema:"globs, from cwd, of git-ignored files to send too"`
	Siblings       []string          `json:"siblings,omitempty" jsonschema:"absolute paths of other checkouts to send along, read-only"`
	hostInput
	reading
}

type jobInput struct {
	JobID string `json:"job_id"`
}

type attachInput struct {
	jobInput
	Cursor string `json:"cursor,omitempty" jsonschema:"next_cursor or omitted_cursor of an earlier reply (default: the start)"`
	Page   bool   `json:"page,omitempty" jsonschema:"return as soon as max_bytes have been read, and leave nothing out"`
	reading
}

func (in runInput) request() (client.Request, error) {
	job := wire.Job{Command: in.Command, Class: wire.ClassAgent, Timeout: contract.Seconds(in.TimeoutSeconds), Return: in.Return}
	if strings.TrimSpace(in.Command) == "" || strings.Contains(in.Command, "\x00") {
		return client.Request{}, errors.New("command must be bash source, neither blank nor holding a NUL")
	}
	for _, name := range slices.Sorted(maps.Keys(in.Env)) {
		if err := config.CheckEnv(name, in.Env[name]); err != nil {
			return client.Request{}, fmt.Errorf("env %w", err)
		}
		job.Env = append(job.Env, name+"="+in.Env[name])
	}
	if in.Memory != "" {
		size, ok := config.ParseMemory(in.Memory)
		if !ok {
			return client.Request{}, errors.New("memory must be " + config.MemoryClaims)
		}
		job.Memory = size
	}
	if in.VCPUs != 0 {
		job.VCPUs = &in.VCPUs
	}
	if in.Net {
		job.Network = contract.Outbound
	}
	if in.Platform != contract.Linux {
		job.Platform = in.Platform
	}
	return client.Request{Host: in.Host, Cwd: in.Cwd, Job: job, Siblings: in.Siblings, Include: in.Include}, nil
}

func (s *server) run(ctx context.Context, in runInput) (jobReply, error) {
	req, err := in.request()
	if err != nil {
		return jobReply{}, err
	}
	r := s.newReader(in.reading, cursor{}, false)
	d, err := s.doors.ForRun(ctx, &req, r.note)
	if err != nil {
		return jobReply{}, fmt.Errorf("refused before start, so nothing ran: %w", err)
	}
	defer d.Close()
	reply, err := r.read(ctx, func(ctx context.Context, to client.Listener) error { return d.Run(ctx, req, to) })
	r.collect(ctx, d, &reply)

	// A client that withdraws the call never learns the job's ID. One that merely goes away has another cause.
	if r.job.JobID != "" && r.result == nil && errors.Is(context.Cause(ctx), context.Canceled) {
		ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
		defer stop()
		err = errors.Join(err, d.Cancel(ctx, r.job))
	}
	return reply, err
}

func (s *server) attach(ctx context.Context, in attachInput) (jobReply, error) {
	from, err := parseCursor(in.Cursor)
	if err != nil {
		return jobReply{}, err
	}
	return s.follow(ctx, in.JobID, s.newReader(in.reading, from, in.Page), from, false)
}

func (s *server) cancel(ctx context.Context, in jobInput) (jobReply, error) {
	reply, err := s.follow(ctx, in.JobID, s.newReader(reading{}, cursor{}, false), cursor{seq: end}, true)
	if err == nil && !reply.Finished {
		reply.Message = "the cancel is stored, but the runner has not confirmed it yet"
	}
	return reply, err
}

func (s *server) follow(ctx context.Context, jobID string, r *reader, from cursor, cancelFirst bool) (jobReply, error) {
	d, err := s.doors.ForJob(ctx, jobID)
	if err != nil {
		return jobReply{}, err
	}
	defer d.Close()
	r.job = s.job(jobID)
	if cancelFirst {
		if err := d.Cancel(ctx, r.job); err != nil {
			return jobReply{}, err
		}
	}
	reply, err := r.read(ctx, func(ctx context.Context, to client.Listener) error { return d.Attach(ctx, r.job, from.seq, to) })
	if !cancelFirst {
		r.collect(ctx, d, &reply)
	}
	return reply, err
}

type psReply struct {
	Host     string    `json:"host"`
	Draining bool      `json:"draining" jsonschema:"the machine refuses new jobs for now"`
	VCPUs    uint32    `json:"vcpus"`
	Jobs     []jobLine `json:"jobs"`
}

type jobLine struct {
	JobID      string            `json:"job_id"`
	State      contract.JobState `json:"state"`
	ExitStatus *int              `json:"exit_status,omitempty"`
	Workspace  string            `json:"workspace"`
	Command    string            `json:"command,omitempty"`
	ElapsedMS  uint64            `json:"elapsed_ms"`
	WaitingFor string            `json:"waiting_for,omitempty"`
}

func (s *server) ps(ctx context.Context, in hostInput) (psReply, error) {
	const recent = 10
	d, host, err := s.doors.Service("ps", in.Host)
	if err != nil {
		return psReply{}, err
	}
	report, err := d.Report(ctx, host, wire.ReportQuery{Recent: recent})
	reply := psReply{Host: report.Host, Draining: report.Draining, VCPUs: report.VCPUs, Jobs: []jobLine{}}
	for _, job := range report.Jobs {
		line := jobLine{job.JobID, job.State, nil, job.Workspace, job.Command, job.ElapsedMS, job.WaitingFor}
		if job.Outcome != nil {
			status, _ := s.doors.Grade(contract.Terminal{Outcome: *job.Outcome, Killed: job.Killed})
			line.ExitStatus = &status
		}
		reply.Jobs = append(reply.Jobs, line)
	}
	return reply, err
}
