package subc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
)

var (
	// ErrNotSent marks a failure before any byte of a request was written.
	ErrNotSent = errors.New("the request was not sent")
	// ErrRouteClosed means that the daemon ended a route while a call was open.
	ErrRouteClosed = errors.New("the daemon closed the route")
)

// Consumer makes calls over one connection. It is safe for concurrent use. A
// call that fails with anything but an *Error or ErrNotSent may have been
// carried out.
type Consumer struct {
	conn    *Conn
	reading sync.WaitGroup

	mu       sync.Mutex
	lastCorr uint64
	calls    map[uint64]*call
	lost     error
}

type call struct {
	route  Route
	onData func([]byte) error
	ended  chan callEnd // has room for the one value sent
}

type callEnd struct {
	body []byte
	err  error
}

// NewConsumer takes over conn, on which no frame has been exchanged.
func NewConsumer(conn *Conn) *Consumer {
	c := &Consumer{conn: conn, calls: map[uint64]*call{}}
	c.reading.Go(c.read)
	return c
}

// Close ends the connection, and with it every route and call.
func (c *Consumer) Close() error {
	err := c.conn.Close()
	c.reading.Wait()
	return err
}

// Recycle is Conn.Recycle, for a record that Stream gave.
func (c *Consumer) Recycle(record []byte) { c.conn.Recycle(record) }

func (c *Consumer) read() {
	for {
		f, err := c.conn.Read()
		if err == nil && f.Type == Goodbye && f.Route.IsControl() {
			err = errors.New("it said goodbye")
		}
		if err != nil {
			c.mu.Lock()
			c.lost = fmt.Errorf("lost the connection to the daemon: %w", err)
			c.mu.Unlock()
			c.fail(c.lost, func(Route) bool { return true })
			return
		}
		c.dispatch(f)
	}
}

func (c *Consumer) dispatch(f Frame) {
	switch {
	case f.Type == Ping && f.Route.IsControl():
		_ = c.conn.Write(Frame{Type: Pong, Flags: f.Flags, Corr: f.Corr}) // The next read reports it.
	case f.Type == Goodbye:
		c.fail(ErrRouteClosed, func(route Route) bool { return route == f.Route })
	case f.Type == StreamData:
		if open := c.find(f, false); open != nil && open.onData != nil {
			if err := open.onData(f.Body); err != nil {
				c.abandon(f, err)
			}
		}
	case f.Type.EndsCall():
		if open := c.find(f, true); open != nil {
			open.ended <- callEnd{f.Body, f.Err()}
		}
	}
}

// find returns the call that f belongs to. Whoever takes it must end it.
func (c *Consumer) find(f Frame, take bool) *call {
	c.mu.Lock()
	defer c.mu.Unlock()
	open := c.calls[f.Corr]
	if open == nil || open.route != f.Route {
		return nil
	}
	if take {
		delete(c.calls, f.Corr)
	}
	return open
}

func (c *Consumer) fail(err error, affected func(Route) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for corr, open := range c.calls {
		if affected(open.route) {
			delete(c.calls, corr)
			open.ended <- callEnd{err: err}
		}
	}
}

// abandon ends the call that f belongs to, and tells the far end.
func (c *Consumer) abandon(f Frame, why error) {
	if open := c.find(f, true); open != nil {
		if !f.Route.IsControl() {
			_ = c.conn.Write(Frame{Type: Cancel, Flags: Interactive, Route: f.Route, Corr: f.Corr}) // A lost connection cancels too.
		}
		open.ended <- callEnd{err: why}
	}
}

// Stream makes a call and returns the body of its last frame. onData is given
// each record and may keep it. It runs on the goroutine that reads the
// connection, so it must not block: the daemon drops a consumer that stops
// reading. An error from it, or the end of ctx, cancels the call; one last
// record may then still be on its way into onData.
func (c *Consumer) Stream(ctx context.Context, route Route, body []byte, onData func([]byte) error) ([]byte, error) {
	return c.begin(ctx, route, body, onData)()
}

// begin sends a request, and returns what waits for the end of its call.
func (c *Consumer) begin(ctx context.Context, route Route, body []byte, onData func([]byte) error) func() ([]byte, error) {
	open := &call{route, onData, make(chan callEnd, 1)}
	c.mu.Lock()
	if err := errors.Join(c.lost, context.Cause(ctx)); err != nil {
		c.mu.Unlock()
		return func() ([]byte, error) { return nil, fmt.Errorf("%w: %w", ErrNotSent, err) }
	}
	c.lastCorr++
	request := Frame{Type: Request, Flags: Interactive, Route: route, Corr: c.lastCorr, Body: body}
	c.calls[request.Corr] = open
	c.mu.Unlock()

	if err := c.conn.Write(request); err != nil {
		c.abandon(request, fmt.Errorf("send to the daemon: %w", err))
	}
	return func() ([]byte, error) {
		defer context.AfterFunc(ctx, func() { c.abandon(request, context.Cause(ctx)) })()
		end := <-open.ended
		return end.body, end.err
	}
}

// Call makes a call that has one reply.
func (c *Consumer) Call(ctx context.Context, route Route, body []byte) ([]byte, error) {
	return c.Stream(ctx, route, body, nil)
}

// AskCatalog asks which modules are registered with the daemon, and returns what
// waits for the answer.
func (c *Consumer) AskCatalog(ctx context.Context) func() (Catalog, error) {
	return control[Catalog](ctx, c, Encode(Control{OpCatalogList}))
}

// Probe returns a module's present health.
func (c *Consumer) Probe(ctx context.Context, moduleID string) (Health, error) {
	return control[Health](ctx, c, Encode(Probe{OpHealthProbe, moduleID}))()
}

// Open makes one attempt at a route to a module's management surface. With a
// nil consumer the module sees a direct caller.
func (c *Consumer) Open(ctx context.Context, moduleID string, identity Identity, consumer *ConsumerIdentity) (Route, error) {
	return c.AskRoute(ctx, moduleID, identity, consumer)()
}

// AskRoute is the first half of Open, and returns the second.
func (c *Consumer) AskRoute(ctx context.Context, moduleID string, identity Identity, consumer *ConsumerIdentity) func() (Route, error) {
	answer := control[Opened](ctx, c, Encode(Open{OpRouteOpen, Target{ManagementSurface, moduleID}, identity, consumer}))
	return func() (Route, error) {
		opened, err := answer()
		if err == nil && opened.Channel == 0 {
			err = errors.New("the daemon's answer to route.open names no route")
		}
		return Route{opened.Channel, opened.Epoch}, err
	}
}

// CloseRoute ends one route and cancels its calls.
func (c *Consumer) CloseRoute(route Route) error {
	c.fail(ErrRouteClosed, func(other Route) bool { return other == route })
	return c.conn.Write(Frame{Type: Goodbye, Route: route})
}

func control[Reply any](ctx context.Context, c *Consumer, request []byte) func() (Reply, error) {
	answer := c.begin(ctx, Route{}, request, nil)
	return func() (reply Reply, err error) {
		body, err := answer()
		if err == nil {
			err = json.Unmarshal(body, &reply)
		}
		return reply, err
	}
}

// ErrorCode returns the code of the *Error in err's chain, or "".
func ErrorCode(err error) string {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure.Code
	}
	return ""
}

// IsPassing reports whether err refused a route for a reason that should pass.
func IsPassing(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	if !ok {
		return false
	}
	switch failure.Code {
	case "module_warming", "module_reloading", "target_unavailable", "module_timeout", "scope_not_synced",
		"scope_changed", "bind_busy", "session_address_unavailable", "stale_authority_epoch":
		detail := struct {
			ExpectedBack bool `json:"expected_back"`
		}{true}
		_ = json.Unmarshal(failure.Detail, &detail) // Without a detail it is expected back.
		return detail.ExpectedBack
	}
	return false
}

// IsUndelivered reports whether the daemon refused a call on a route without
// passing it to the module. It may be sent again on a new route.
func IsUndelivered(err error) bool {
	code := ErrorCode(err)
	return code == "unknown_channel" || code == "stale_route_epoch" || code == "module_reloading"
}
