// Package nomad answers the calls of package broker through Nomad's API. Only the companion program imports it.
package nomad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/cortexkit/ck-motor/internal/client/fleet/broker"
	"github.com/cortexkit/ck-motor/internal/config"
)

const (
	// blockFor is how long Nomad is asked to hold a read for news, and lateBy how much longer it may take.
	blockFor = 20 * time.Second
	lateBy   = 15 * time.Second
)

// Clients keeps a client for each address, and with it the open connections, while its variables stay the same.
// The zero value is ready, and safe for concurrent use. It takes over the process's NOMAD_ variables.
type Clients struct {
	mu        sync.Mutex
	byAddress map[string]client
}

type client struct {
	*api.Client
	env string
}

// cluster is one pool's Nomad.
type cluster struct {
	config.Pool
	api *api.Client
}

// Answer makes one call.
func (cs *Clients) Answer(ctx context.Context, call broker.Call) (broker.Reply, *broker.Error) {
	reply, err := cs.answer(ctx, call)
	if err != nil {
		return broker.Reply{}, &broker.Error{Text: err.Error(), Denied: hasStatus(err, http.StatusForbidden)}
	}
	return reply, nil
}

func (cs *Clients) answer(ctx context.Context, call broker.Call) (reply broker.Reply, err error) {
	c := cluster{Pool: call.Pool}
	if c.api, err = cs.get(call.Pool.Address, call.Env); err != nil {
		return reply, err
	}
	switch call.Op {
	case broker.Reserve:
		reply.Blocked, err = c.reserve(ctx, call.Job, *call.Reservation)
	case broker.Await:
		reply.Node.ID, err = c.await(ctx, call.Job)
	case broker.Release:
		_, _, err = c.api.Jobs().Deregister(call.Job, true, (&api.WriteOptions{}).WithContext(ctx))
	case broker.Read:
		reply.Node, err = c.read(ctx, call.NodeID)
	case broker.List:
		reply.Nodes, err = c.list(ctx)
	default:
		err = fmt.Errorf("there is no operation %q", call.Op)
	}
	return reply, err
}

func (cs *Clients) get(address string, env []string) (*api.Client, error) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	wanted := strings.Join(env, "\x00")
	if old, ok := cs.byAddress[address]; ok && old.env == wanted {
		return old.Client, nil
	} else if ok {
		old.Close()
	}
	// The API reads its variables only from the process's environment.
	for _, pair := range broker.Variables() {
		name, _, _ := strings.Cut(pair, "=")
		_ = os.Unsetenv(name)
	}
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		_ = os.Setenv(name, value) // It came from an environment.
	}
	options := api.DefaultConfig()
	options.Address = cmp.Or(address, options.Address)
	fresh, err := api.NewClient(options)
	if err != nil {
		return nil, err
	}
	if cs.byAddress == nil {
		cs.byAddress = map[string]client{}
	}
	cs.byAddress[address] = client{fresh, wanted}
	return fresh, nil
}

func hasStatus(err error, status int) bool {
	response, ok := errors.AsType[api.UnexpectedResponseError](err)
	return ok && response.StatusCode() == status
}

// watch repeats a read, each time blocking until there is news, until its value is enough.
func watch[T any](ctx context.Context, read func(*api.QueryOptions) (T, *api.QueryMeta, error), enough func(T) bool) (T, error) {
	for index := uint64(0); ; {
		ctx, stop := context.WithTimeout(ctx, blockFor+lateBy)
		value, meta, err := read((&api.QueryOptions{WaitIndex: index, WaitTime: blockFor}).WithContext(ctx))
		stop()
		if err != nil || enough(value) {
			return value, err
		}
		index = max(meta.LastIndex, 1)
	}
}
