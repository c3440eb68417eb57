package client

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/client/link"
	"github.com/cortexkit/ck-motor/internal/client/upload"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// remote is one runner instance: the link to it, and what it is believed to hold.
type remote struct {
	link *link.Link

	mu     sync.Mutex
	ledger string
	peer   *upload.Peer
}

// nodeIdle is how long the link to a pool's node stays open unused. That to a single host stays for good.
const nodeIdle = 10 * time.Minute

func (c *Client) remote(target link.Target) *remote { return c.keep(target, 0) }

// node is remote for a pool's node.
func (c *Client) node(target link.Target) *remote { return c.keep(target, nodeIdle) }

func (c *Client) keep(target link.Target, idle time.Duration) *remote {
	c.mu.Lock()
	defer c.mu.Unlock()
	r, ok := c.remotes[target]
	if !ok {
		r = c.newRemote(target, idle)
		c.remotes[target] = r
	}
	return r
}

func (c *Client) newRemote(target link.Target, idle time.Duration) *remote {
	return &remote{link: link.New(link.Options{Target: target, SSH: c.opts.SSH, ClientID: c.id, Idle: idle, Log: c.opts.Log})}
}

// visit is remote for one question: a link that no job has needed lasts only until leave.
func (c *Client) visit(target link.Target) (r *remote, leave func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r, ok := c.remotes[target]; ok {
		return r, func() {}
	}
	r = c.newRemote(target, 0)
	return r, r.link.Close
}

// permanent reports whether err is a failure of the link that waiting will not mend.
func permanent(err error) bool {
	failure, ok := errors.AsType[*link.Error](err)
	return ok && failure.Permanent
}

// belief returns what the runner with this ledger is believed to hold. Another ledger is another runner.
func (r *remote) belief(ledger string) *upload.Peer {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ledger != ledger {
		r.ledger, r.peer = ledger, upload.NewPeer()
	}
	return r.peer
}

// stream is one conversation with a runner. It is closed when the context that opened it ends.
type stream struct {
	*wire.Conn
	hello  wire.Hello
	unbind func() bool
}

func (r *remote) open(ctx context.Context, progress func(string)) (*stream, error) {
	conn, hello, err := r.link.Open(ctx, progress)
	if err != nil {
		return nil, err
	}
	return &stream{conn, hello, context.AfterFunc(ctx, func() { _ = conn.Close() })}, nil
}

func (s *stream) close() {
	s.unbind()
	_ = s.Close() // the conversation is over, one way or the other
}

// ask sends one request to a runner and reads its answer.
func ask[T any, P wire.Pointer[T]](ctx context.Context, r *remote, request wire.Message) (answer T, err error) {
	s, err := r.open(ctx, func(string) {})
	if err != nil {
		return answer, err
	}
	defer s.close()
	if err := s.Send(request); err != nil {
		return answer, err
	}
	if answer, err = wire.Expect[T, P](s.Conn); err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return answer, err
}

// whereabouts is where a job went.
type whereabouts struct {
	*remote
	ledger string
	jobID  string
}

// find returns the runner that has a job, by the client's record of it or else by the ticket.
func (c *Client) find(ticket Ticket) (whereabouts, error) {
	if _, err := contract.JobIDTime(ticket.JobID); err != nil {
		return whereabouts{}, err
	}
	job, _ := c.state.Job(ticket.JobID)
	var target link.Target
	var err error
	switch {
	case job.Host != "":
		target = link.Target{Host: job.Host, Instance: job.RunnerInstance, StateRoot: job.StateRoot}
	case job.RunnerInstance != "":
		target, err = c.configuredInstance(job.RunnerInstance)
	default:
		target, err = c.opts.Route(ticket.Host, ticket.Platform)
		job.Ledger = ticket.Ledger
	}
	if pool, ok := config.PoolName(target.Host); ok && err == nil {
		err = fmt.Errorf("there is no record here of which node of pool %s has the job", pool)
	}
	if err != nil {
		// Not a refusal: the job may well have run.
		return whereabouts{}, errors.New(err.Error())
	}
	if job.Pool != "" {
		return whereabouts{c.node(target), job.Ledger, ticket.JobID}, nil
	}
	return whereabouts{c.remote(target), job.Ledger, ticket.JobID}, nil
}

// configuredInstance finds the module's runner of that name.
func (c *Client) configuredInstance(name string) (link.Target, error) {
	for _, platform := range []contract.Platform{contract.Linux, contract.Windows} {
		if target, err := c.opts.Route("", platform); err == nil && target.Instance == name {
			return target, nil
		}
	}
	return link.Target{}, fmt.Errorf("stored runner instance %s is no longer configured", name)
}

// origin is what the runner needs to judge a job that it has never seen.
func (w whereabouts) origin() wire.Origin {
	minted, _ := contract.JobIDTime(w.jobID) // checked by find, or minted here
	return wire.Origin{Ledger: w.ledger, Age: fault.Now().Sub(minted)}
}
