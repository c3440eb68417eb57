package fleet

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cortexkit/ck-motor/internal/client/fleet/broker"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
)

// callPatience bounds a call to Nomad that does not wait for news.
const callPatience = 15 * time.Second

// cluster is one pool's Nomad, with the settings and variables of the moment at which it was looked up.
type cluster struct {
	config.Pool
	name   string
	env    []string
	broker *broker.Broker
}

// cluster looks a pool up, and starts the companion if it does not run.
func (f *Fleet) cluster(ctx context.Context, name string, progress func(string)) (*cluster, error) {
	pool, err := f.opts.Config().Pool(name)
	c := &cluster{Pool: pool, name: name, env: broker.Variables(), broker: f.broker}
	if err == nil {
		err = f.broker.Start(ctx, progress)
	}
	return c, c.explain(err)
}

// call makes one call. Its errors are refusals.
func (c *cluster) call(ctx context.Context, patience time.Duration, call broker.Call) (broker.Reply, error) {
	call.Pool, call.Env = c.Pool, c.env
	reply, err := c.broker.Call(ctx, patience, call)
	return reply, c.explain(err)
}

// explain makes a refusal of any error. Nomad is never given a command, so nothing has run.
func (c *cluster) explain(err error) error {
	if err == nil {
		return nil
	}
	if failure, ok := errors.AsType[*broker.Error](err); ok {
		remedy := "check the pool's address and that Nomad has a leader (`nomad status`)"
		if failure.Denied {
			remedy = "set NOMAD_TOKEN to a token that may submit jobs and read nodes"
		}
		err = fmt.Errorf("Nomad, for pool %s: %w; %s", c.name, err, remedy)
	}
	return contract.AsRefusal(err, contract.Unreachable)
}
