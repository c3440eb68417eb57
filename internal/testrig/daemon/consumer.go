package daemon

import (
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/door/module/subc"
)

// maxQueue is how many bytes may wait for one consumer.
const maxQueue = 4 << 20

// consumer is a connection that opens routes.
type consumer struct {
	d      *Daemon
	conn   *subc.Conn
	routes channels

	mu     sync.Mutex
	moved  sync.Cond
	queue  []subc.Frame
	queued int
	ended  bool
}

func (d *Daemon) serveConsumer(conn *subc.Conn, f subc.Frame) {
	c := &consumer{d: d, conn: conn, routes: newChannels(1)}
	c.moved.L = &c.mu
	d.owned.Go(c.write)
	for err := error(nil); err == nil; f, err = d.read(conn) {
		switch {
		case !f.Route.IsControl():
			c.onRoute(f)
		case f.Type == subc.Ping:
			c.enqueue(subc.Frame{Type: subc.Pong, Flags: f.Flags, Corr: f.Corr})
		case f.Type == subc.Request:
			c.enqueue(c.onControl(f))
		case f.Type == subc.Hello:
			c.enqueue(refusal(f, "invalid_hello", "this connection is a consumer"))
		}
	}
	c.end()
	d.closeRoutes(&c.routes)
}

func (c *consumer) end() {
	_ = c.conn.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended = true
	c.moved.Broadcast()
}

// enqueue waits while the queue is full, which holds the sending module up, and
// drops a consumer that leaves it so for too long.
func (c *consumer) enqueue(f subc.Frame) {
	c.mu.Lock()
	defer c.mu.Unlock()
	full := func() bool { return c.queued > 0 && c.queued+len(f.Body) > maxQueue && !c.ended }
	if full() {
		defer time.AfterFunc(c.d.SlowConsumer, func() {
			c.d.mu.Lock()
			c.d.dropped++
			c.d.mu.Unlock()
			c.end()
		}).Stop()
	}
	for full() {
		c.moved.Wait()
	}
	if !c.ended {
		c.queue, c.queued = append(c.queue, f), c.queued+len(f.Body)
		c.moved.Broadcast()
	}
}

func (c *consumer) write() {
	for {
		c.mu.Lock()
		for len(c.queue) == 0 && !c.ended {
			c.moved.Wait()
		}
		if c.ended {
			c.mu.Unlock()
			return
		}
		f := c.queue[0]
		c.queue[0], c.queue = subc.Frame{}, c.queue[1:]
		c.mu.Unlock()
		if c.conn.Write(f) != nil {
			c.end()
		}
		c.mu.Lock()
		c.queued -= len(f.Body)
		c.moved.Broadcast()
		c.mu.Unlock()
		c.recycle(f)
	}
}

// recycle gives a relayed body back to the connection that it came from, so
// that the benchmark does not time this process's garbage collector.
func (c *consumer) recycle(f subc.Frame) {
	c.d.mu.Lock()
	defer c.d.mu.Unlock()
	if r := c.routes.find(f.Route); r != nil && f.Type == subc.StreamData {
		r.module.conn.Recycle(f.Body)
	}
}

func (c *consumer) onRoute(f subc.Frame) {
	c.d.mu.Lock()
	r := c.routes.find(f.Route)
	draining := r != nil && r.module.draining
	c.d.mu.Unlock()
	switch {
	case r == nil && f.Type == subc.Request:
		c.enqueue(refusal(f, "unknown_channel", "there is no such route"))
		return
	case r == nil:
		return
	case f.Type == subc.Goodbye:
		c.d.closeRoute(r)
		return
	case f.Type == subc.Request && draining:
		c.enqueue(refusal(f, "module_reloading", "the module is restarting"))
		return
	case f.Type == subc.Request:
		// With no credit left, this stalls the consumer's whole connection.
		select {
		case r.credits <- struct{}{}:
		case <-r.closed:
			return
		}
		c.d.mu.Lock()
		r.calls[f.Corr] = false
		c.d.mu.Unlock()
	}
	f.Route = r.atModule
	r.module.Send(f)
}

func (c *consumer) onControl(f subc.Frame) subc.Frame {
	var open subc.Open
	switch err := json.Unmarshal(f.Body, &open); {
	case err == nil && open.Op == subc.OpCatalogList:
		return f.Reply(subc.Response, subc.Encode(c.d.catalog()))
	case err == nil && open.Op == subc.OpRouteOpen:
		return c.open(f, open)
	case err == nil && open.Op == subc.OpHealthProbe && !c.d.NoProbe:
		return c.d.probe(f)
	default:
		return refusal(f, "invalid_control_body", "unknown control request")
	}
}

func (d *Daemon) probe(f subc.Frame) subc.Frame {
	var probe subc.Probe
	_ = json.Unmarshal(f.Body, &probe) // No ID is an unknown one.
	m := d.Module(probe.ModuleID)
	if m == nil {
		return refusal(f, "unknown_module", "there is no module "+probe.ModuleID)
	}
	var health subc.Health
	if answer := m.Control(subc.Encode(subc.Control{Op: subc.OpHealthCheck})); json.Unmarshal(answer.Body, &health) != nil {
		return refusal(f, "module_timeout", "the module did not answer")
	}
	health.Op = subc.OpHealthProbe
	return f.Reply(subc.Response, subc.Encode(health))
}

func (d *Daemon) catalog() subc.Catalog {
	d.mu.Lock()
	defer d.mu.Unlock()
	catalog := subc.Catalog{Op: subc.OpCatalogList, Modules: []subc.CatalogEntry{}}
	for id, m := range d.modules {
		catalog.Modules = append(catalog.Modules, subc.CatalogEntry{ModuleID: id, Capabilities: m.Registration.Manifest.Capabilities})
	}
	return catalog
}

func (c *consumer) open(f subc.Frame, open subc.Open) subc.Frame {
	r, stamp, code := c.reserveRoute(open)
	if code != "" {
		return refusal(f, code, "the daemon opens no route to "+open.Target.ModuleID)
	}
	answer := r.module.Control(subc.Encode(subc.Bind{
		Op: subc.OpRouteBind, Channel: r.atModule.Channel, Epoch: r.atModule.Epoch,
		Target: open.Target, Identity: open.Identity, Principal: stamp.Principal, Scope: stamp.Scope,
	}))
	if answer.Type == subc.Response {
		return f.Reply(subc.Response, subc.Encode(subc.Opened{Op: subc.OpRouteOpen, Channel: r.atConsumer.Channel, Epoch: r.atConsumer.Epoch}))
	}
	c.d.unlink(r)
	if answer.Type == subc.Failure {
		return f.Reply(subc.Failure, answer.Body)
	}
	return refusal(f, "module_timeout", "the module did not answer the bind")
}

// reserveRoute numbers a route and says who is calling, or gives a refusal's code.
func (c *consumer) reserveRoute(open subc.Open) (*route, Stamp, string) {
	d := c.d
	d.mu.Lock()
	defer d.mu.Unlock()
	stamp, stamped := d.stamps[open.Identity.Session]
	switch claim := open.Consumer; {
	case stamped:
	case claim == nil:
		stamp.Principal = subc.Principal{Kind: subc.Direct}
	case claim.LaunchNonce != "" && d.nonces[claim.ModuleID] == claim.LaunchNonce:
		stamp = Reserved(claim.ModuleID)
	default:
		return nil, stamp, "bad_consumer_identity"
	}
	m := d.modules[open.Target.ModuleID]
	switch isFlow := stamp.Scope != nil && stamp.Scope.Attributes.FlowID != ""; {
	case open.Identity.ProjectRoot == "" && !stamped:
		return nil, stamp, "invalid_project_root"
	case m == nil:
		return nil, stamp, "unknown_module"
	case m.draining:
		return nil, stamp, "module_reloading"
	case isFlow && !d.NoFlowGate && !slices.Contains(m.Registration.Manifest.Capabilities.Provides, "flow-scopes/v1"):
		return nil, stamp, "target_flow_unsupported"
	}
	r := &route{module: m, consumer: c, credits: make(chan struct{}, credits), closed: make(chan struct{}), calls: map[uint64]bool{}}
	r.atModule, r.atConsumer = m.routes.add(r), c.routes.add(r)
	return r, stamp, ""
}
