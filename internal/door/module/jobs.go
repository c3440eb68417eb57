package module

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	// maxRuns is how many exec.run streams may be open at once.
	maxRuns = 56
	// maxRunRequest bounds the body of an exec.run: no system starts a process with
	// more. It also bounds the names that accepted echoes, which escaping can make
	// six times longer than they came, and so keeps that record within one frame.
	maxRunRequest = 2 << 20
)

// run serves exec.run. A refusal is the stream's terminal record, never an
// error, which callers must read as "it may have run".
func (c *call) run(ctx context.Context, p contract.RunParams, out *recordWriter) error {
	direct := c.route.role == roleDirect
	origin := client.Origin{Gate: direct, Attribution: c.route.attribution(c.envelope.Preset)}
	req := client.Request{Secret: direct}
	refuse := func(why *contract.Refusal) error {
		return out.emit(client.Event{Result: new(c.client.Refuse(req, origin, why))})
	}
	if direct {
		if why := door.CheckTimeout(p.Timeout, c.cfg.DirectExecMaxTimeoutSecs); why != nil {
			return refuse(why)
		}
	}
	select {
	case c.runSlots <- struct{}{}:
		defer func() { <-c.runSlots }()
	default:
		return refuse(&contract.Refusal{Reason: contract.RunnerFull})
	}

	if !direct {
		// AFT sends the environment that it inherited; a direct caller typed each pair.
		p.Env, out.envNotForwarded = contract.FilterEnv(p.Env, c.cfg.ForwardEnv)
	}
	req = c.runRequest(p, direct)
	if why := c.checkRun(p, out.envNotForwarded); why != nil {
		return refuse(why)
	}
	out.wantsNetwork = p.Network != nil
	return out.explain(c.client.Run(ctx, req, origin, out.listener()))
}

func (c *call) runRequest(p contract.RunParams, direct bool) client.Request {
	job := wire.Job{Command: p.Command, VCPUs: p.WeightHint, Class: wire.ClassDirect, QueueLimit: door.DirectQueueLimit}
	if !direct {
		job.Class, job.QueueLimit = wire.ClassAgent, contract.Seconds(*cmp.Or(p.QueueWaitLimitS, &c.cfg.QueueWaitLimitS))
	}
	for _, name := range slices.Sorted(maps.Keys(p.Env)) {
		job.Env = append(job.Env, name+"="+p.Env[name])
	}
	if p.Timeout != nil {
		// Behind the door 0 means no limit, but a caller's 0 means no time.
		job.Timeout = max(contract.Seconds(*p.Timeout), time.Millisecond)
	}
	if p.Network != nil {
		job.Network = *p.Network
	}
	if p.Platform != nil {
		job.Platform = *p.Platform
	}
	return client.Request{
		Workspace: stated(p.WorkspaceKey), RepositoryRoot: p.RepositoryRoot, Cwd: p.Cwd,
		Siblings: p.Siblings, Job: job, Secret: direct,
	}
}

// stated keeps an empty key, which the client would find for itself, from
// passing the check that paths are absolute.
func stated(workspaceKey string) string { return cmp.Or(workspaceKey, ".") }

// checkRun makes the refusals that need neither the checkout nor the runner.
func (c *call) checkRun(p contract.RunParams, envNotForwarded []string) *contract.Refusal {
	if _, err := platformOf(c.cfg, p.Platform); err != nil {
		return contract.AsRefusal(err, contract.PlatformUnsupported)
	}
	rejected := func(detail string) *contract.Refusal {
		return &contract.Refusal{Reason: contract.RequestRejected, Detail: detail}
	}
	switch {
	case p.Network != nil && !c.cfg.NetworkRouting:
		return &contract.Refusal{Reason: contract.NetworkUnsupported,
			Detail: "outbound network for remote jobs is not available yet; run without net, or set network_routing in the module's config"}
	case p.Network != nil && *p.Network != contract.Outbound:
		return &contract.Refusal{Reason: contract.NetworkUnsupported, Detail: fmt.Sprintf("requested network %.64q is unknown; the only one is outbound", *p.Network)}
	case len(c.request.Body) > maxRunRequest:
		return rejected("the request is over 2 MiB; put a long command or value in a file")
	case len(subc.Encode(envNotForwarded)) > maxRunRequest:
		return rejected("the names in env are too long to report back; send fewer or shorter ones")
	case strings.Contains(p.Command, "\x00"):
		return rejected("the command holds a NUL byte")
	}
	for name, value := range p.Env {
		if !contract.ValidEnv(name, value) {
			return rejected(fmt.Sprintf("env %.64q: a name cannot be empty or hold \"=\", and neither name nor value a NUL byte", name))
		}
	}
	return nil
}

func (c *call) attach(ctx context.Context, p contract.AttachParams, out *recordWriter) error {
	return out.explain(c.client.Attach(ctx, client.Ticket{JobID: p.JobID}, p.FromSeq, out.listener()))
}

func (c *call) cancel(ctx context.Context, job contract.JobRef) (contract.JobRef, error) {
	return job, c.client.Cancel(ctx, client.Ticket{JobID: job.JobID})
}

func (c *call) jobStatus(ctx context.Context, job contract.JobRef) (contract.JobStatus, error) {
	status, err := c.client.Status(ctx, client.Ticket{JobID: job.JobID})
	if status.Terminal != nil {
		status.Terminal = deliverable(*status.Terminal)
	}
	return status, err
}
