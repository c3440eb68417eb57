// Package direct is the command line's door through the CortexKit daemon: it
// calls the module as a direct caller.
package direct

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
	"github.com/cortexkit/ck-motor/internal/fault"
)

const (
	// callTimeout bounds finding the module and opening a route to it, and
	// each call that is not a stream.
	callTimeout = 30 * time.Second
	// A route that is refused for now is asked for again after these pauses, doubling.
	firstRetry = 100 * time.Millisecond
	lastRetry  = 2 * time.Second
	harness    = "ck-motor-run"
)

// Configured reports whether CortexKit is set up for this user, running or not.
func Configured() bool {
	if os.Getenv("SUBC_CONNECTION_FILE") != "" {
		return true
	}
	signs := append(subc.ConnectionFilePaths(), filepath.Join(config.ConfigHome(), "cortexkit", "subc.jsonc"))
	return slices.ContainsFunc(signs, func(path string) bool {
		_, err := os.Lstat(path)
		return err == nil
	})
}

// daemonDoor is one connection to the daemon with one route to the module. The
// module lets the route that submitted a job reach it without its secret.
type daemonDoor struct {
	consumer *subc.Consumer
	provider string
	identity subc.Identity

	mu    sync.Mutex
	route subc.Route
}

// Dial opens a route to the module on behalf of a caller working in dir. The
// error is a *contract.Refusal if the daemon answered but gave no route.
func Dial(ctx context.Context, dir string) (door.Door, error) {
	ctx, cancel := withCallTimeout(ctx)
	defer cancel()
	d, err := connect(ctx, dir)
	if err != nil {
		return nil, err
	}
	// The provider nearly always has the usual ID, so its route is asked for along with the catalog.
	catalog, usual := d.consumer.AskCatalog(ctx), d.consumer.AskRoute(ctx, contract.ModuleID, d.identity, nil)
	if _, err = d.discover(catalog); err == nil {
		var refused error
		if d.provider == contract.ModuleID {
			d.route, refused = usual()
		}
		if d.provider != contract.ModuleID || refused != nil {
			err = d.open(ctx)
		}
	}
	if err != nil {
		_ = d.Close()
		return nil, err
	}
	return d, nil
}

func withCallTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, callTimeout, errors.New("no answer through the daemon in 30 seconds"))
}

func connect(ctx context.Context, dir string) (*daemonDoor, error) {
	var conn *subc.Conn
	file, err := subc.FindConnectionFile()
	if err == nil {
		conn, err = subc.Dial(ctx, file)
	}
	if err != nil {
		return nil, fmt.Errorf("connect to the subc daemon: %w; start the daemon, or pass --host to go without it", err)
	}
	return &daemonDoor{
		consumer: subc.NewConsumer(conn),
		identity: subc.Identity{ProjectRoot: dir, Harness: harness, Session: harness + "-" + contract.NewJobID(fault.Now())},
	}, nil
}

// discover finds the one provider of the contract and returns its capabilities.
func (d *daemonDoor) discover(answer func() (subc.Catalog, error)) ([]string, error) {
	catalog, err := answer()
	if err != nil {
		return nil, refusalIfAnswered(err)
	}
	var providers, capabilities []string
	for _, module := range catalog.Modules {
		if slices.Contains(module.Capabilities.Provides, contract.Capability) {
			providers, capabilities = append(providers, module.ModuleID), module.Capabilities.Provides
		}
	}
	switch len(providers) {
	case 0:
		return nil, &contract.Refusal{Reason: contract.Unreachable, Detail: "no module of the daemon provides " + contract.Capability +
			"; see `ck module status ck-motor`, or pass --host to go without the daemon"}
	case 1:
		d.provider = providers[0]
		return capabilities, nil
	default:
		return nil, &contract.Refusal{Reason: contract.Unreachable, Detail: "several modules provide " + contract.Capability +
			" (" + strings.Join(providers, ", ") + "); leave one enabled in subc.jsonc"}
	}
}

// open gets a new route, waiting out refusals that should pass until ctx ends.
func (d *daemonDoor) open(ctx context.Context) error {
	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		route, err := d.consumer.Open(ctx, d.provider, d.identity, nil)
		if err == nil {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.route = route
			return nil
		}
		if !subc.IsPassing(err) {
			return refusalIfAnswered(err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return refusalIfAnswered(err)
		}
	}
}

func refusalIfAnswered(err error) error {
	switch subc.ErrorCode(err) {
	case "":
		return err
	case contract.CodeDirectRefused:
		return &contract.Refusal{Reason: contract.RequestRejected, Detail: err.Error() +
			`; set "admit_direct_exec": true in the module's config and restart it, or pass --host to go without the daemon`}
	default:
		return &contract.Refusal{Reason: contract.Unreachable, Detail: err.Error()}
	}
}

// call sends a request, and sends it once more on a new route only if the
// daemon says that the module never saw it.
func (d *daemonDoor) call(ctx context.Context, request []byte, onData func([]byte) error) ([]byte, error) {
	send := func() ([]byte, error) {
		d.mu.Lock()
		route := d.route
		d.mu.Unlock()
		return d.consumer.Stream(ctx, route, request, onData)
	}
	reply, err := send()
	if subc.IsUndelivered(err) {
		reopening, cancel := withCallTimeout(ctx)
		defer cancel()
		if err := d.open(reopening); err != nil {
			return nil, contract.AsRefusal(err, contract.Unreachable)
		}
		reply, err = send()
	}
	switch code := subc.ErrorCode(err); {
	case code == contract.CodeJobNotFound:
		return nil, door.ErrNoSuchJob
	case subc.IsUndelivered(err), errors.Is(err, subc.ErrNotSent):
		return nil, contract.AsRefusal(err, contract.Unreachable)
	}
	return reply, err
}

func envelope[Params any](op contract.Op, params Params, secret *string) []byte {
	body := contract.Envelope{Op: op, Params: subc.Encode(params)}
	if secret != nil {
		body.DirectSecret = *secret
	}
	return subc.Encode(body)
}

func (d *daemonDoor) ask(ctx context.Context, op contract.Op, job door.Job) ([]byte, error) {
	ctx, cancel := withCallTimeout(ctx)
	defer cancel()
	return d.call(ctx, envelope(op, contract.JobRef{JobID: job.JobID}, job.Secret), nil)
}

func (d *daemonDoor) Cancel(ctx context.Context, job door.Job) error {
	_, err := d.ask(ctx, contract.OpCancel, job)
	return err
}

func (d *daemonDoor) Status(ctx context.Context, job door.Job) (contract.JobStatus, error) {
	reply, err := d.ask(ctx, contract.OpStatus, job)
	if err != nil {
		return contract.JobStatus{}, err
	}
	return contract.Decode[contract.JobStatus](reply)
}

func (d *daemonDoor) Close() error { return d.consumer.Close() }
