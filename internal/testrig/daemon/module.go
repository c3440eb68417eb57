package daemon

import (
	"encoding/json"
	"regexp"
	"slices"
	"time"

	"github.com/cortexkit/ck-motor/internal/door/module/subc"
	"github.com/cortexkit/ck-motor/internal/testrig"
)

// Module is a registered module's connection.
type Module struct {
	Registration subc.Registration

	d    *Daemon
	conn *subc.Conn
	gone chan struct{}

	// These are guarded by Daemon.mu.
	routes   channels
	lastCorr uint64
	awaited  map[uint64]chan subc.Frame
	draining bool
}

// Module returns the registered module of that ID, or nil.
func (d *Daemon) Module(id string) *Module {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.modules[id]
}

func (d *Daemon) serveModule(conn *subc.Conn, hello subc.Frame) {
	m := &Module{d: d, conn: conn, gone: make(chan struct{}), routes: newChannels(40), awaited: map[uint64]chan subc.Frame{}}
	code := m.register(hello)
	if code != "" {
		_ = conn.Write(refusal(hello, code, "the daemon refuses this module"))
		return
	}
	defer m.leave()
	for {
		f, err := d.read(conn)
		if err != nil {
			return
		}
		if f.Route.IsControl() {
			m.onControl(f)
		} else {
			m.onRoute(f)
		}
	}
}

// register returns the code of a refusal, or "".
func (m *Module) register(hello subc.Frame) string {
	r := &m.Registration
	if json.Unmarshal(hello.Body, r) != nil || hello.Flags != 0 || hello.Route != (subc.Route{}) {
		return "invalid_hello"
	}
	id, provides := r.Manifest.ModuleID, r.Manifest.Capabilities.Provides
	grammar := regexp.MustCompile(`^[a-z](-?[a-z0-9]){0,63}/v[1-9][0-9]*$`)
	m.d.mu.Lock()
	defer m.d.mu.Unlock()
	switch nonce, reserved := m.d.nonces[id]; {
	case id == "" || r.Protocol != r.Manifest.Protocol:
		return "invalid_manifest"
	case r.Protocol != subc.Version:
		return "version_unsupported"
	case slices.ContainsFunc(provides, func(name string) bool { return !grammar.MatchString(name) }),
		len(slices.Compact(slices.Sorted(slices.Values(provides)))) != len(provides):
		return "invalid_capability_grammar"
	case reserved && r.LaunchNonce != nonce:
		return "reserved_module"
	case m.d.modules[id] != nil:
		return "duplicate_module_id"
	}
	ack := subc.Acknowledgement{Version: subc.Version, Ops: []string{}, Capabilities: []string{}}
	if m.d.Storage != "" {
		ack.Storage = json.RawMessage(m.d.Storage)
	}
	// Under the lock, so that no bind can come before it.
	_ = m.conn.Write(hello.Reply(subc.HelloAck, subc.Encode(ack)))
	m.d.modules[id] = m
	return ""
}

func (m *Module) leave() {
	m.d.mu.Lock()
	delete(m.d.modules, m.Registration.Manifest.ModuleID)
	m.d.mu.Unlock()
	close(m.gone)
	m.CloseRoutes()
}

func (m *Module) violation(rule string, f subc.Frame) {
	m.d.t.Errorf("module %s broke the rule that %s: type %d, flags %#x, %+v, corr %d, %.200q",
		m.Registration.Manifest.ModuleID, rule, f.Type, f.Flags, f.Route, f.Corr, f.Body)
}

func (m *Module) onControl(f subc.Frame) {
	m.d.mu.Lock()
	waiter := m.awaited[f.Corr]
	delete(m.awaited, f.Corr)
	m.d.mu.Unlock()
	switch {
	case f.Type == subc.Push || f.Type == subc.Goodbye:
	case waiter == nil:
		m.violation("a control frame answers a request", f)
	case f.Type != subc.Pong && f.Flags != 0:
		m.violation("a control reply has no flags", f)
		fallthrough
	default:
		waiter <- f
	}
}

func (m *Module) onRoute(f subc.Frame) {
	m.d.mu.Lock()
	r := m.routes.find(f.Route)
	var open, cut bool
	if r != nil {
		cut, open = r.calls[f.Corr]
		oversize := subc.HeaderSize+len(f.Body) > subc.MaxReply
		switch {
		case open && f.Type.EndsCall():
			delete(r.calls, f.Corr)
			<-r.credits
		case open && oversize:
			r.calls[f.Corr] = true
		}
	}
	m.d.mu.Unlock()
	switch {
	case r == nil || f.Type == subc.Push || cut:
		return
	case !open:
		m.violation("a frame on a route belongs to an open call", f)
		return
	case f.Flags != subc.Interactive:
		m.violation("a reply is interactive", f)
	case f.Type == subc.StreamEnd && len(f.Body) > 0:
		m.violation("the end of a stream is empty", f)
	case f.Type == subc.Failure && subc.ErrorCode(f.Err()) == "":
		m.violation("an error has a code", f)
	}
	f.Route = r.atConsumer
	if subc.HeaderSize+len(f.Body) > subc.MaxReply {
		f = refusal(f, "frame_too_large", "the module's reply is over 4 MiB")
	}
	r.consumer.enqueue(f)
}

// Send writes any frame to the module.
func (m *Module) Send(f subc.Frame) { _ = m.conn.Write(f) }

// Exchange sends a frame on the control channel and returns the answer. It
// returns the zero frame if the module leaves or does not answer.
func (m *Module) Exchange(f subc.Frame) subc.Frame {
	answer := make(chan subc.Frame, 1)
	m.d.mu.Lock()
	m.lastCorr++
	f.Corr = m.lastCorr
	m.awaited[f.Corr] = answer
	m.d.mu.Unlock()
	m.Send(f)
	select {
	case reply := <-answer:
		return reply
	case <-m.gone:
	case <-time.After(testrig.Patience):
	}
	return subc.Frame{}
}

// Control makes a request on the control channel.
func (m *Module) Control(body []byte) subc.Frame {
	return m.Exchange(subc.Frame{Type: subc.Request, Body: body})
}

// Health probes the module.
func (m *Module) Health() subc.Health {
	m.d.t.Helper()
	var health subc.Health
	reply := m.Control(subc.Encode(subc.Control{Op: subc.OpHealthCheck}))
	if reply.Type != subc.Response || json.Unmarshal(reply.Body, &health) != nil || health.Op != subc.OpHealthCheck {
		m.d.t.Fatalf("bad answer to a health check: %+v", reply)
	}
	return health
}

// Drain gives the notice before a restart. New requests are refused from then on.
func (m *Module) Drain() {
	m.d.mu.Lock()
	m.draining = true
	m.d.mu.Unlock()
	deadline := uint64(time.Now().Add(30 * time.Second).UnixMilli())
	m.Send(subc.Frame{Type: subc.Push, Body: subc.Encode(subc.Draining{Op: subc.OpDraining, Reason: "restart", DeadlineMS: deadline})})
}

// CloseRoutes says goodbye at both ends of each of the module's routes.
func (m *Module) CloseRoutes() { m.d.closeRoutes(&m.routes) }

// Goodbye closes the module's routes and asks it to leave.
func (m *Module) Goodbye() {
	m.CloseRoutes()
	m.Send(subc.Frame{Type: subc.Goodbye})
}

// Disconnect closes the module's connection with no goodbye.
func (m *Module) Disconnect() { _ = m.conn.Close() }

// Gone is closed once the module is no longer registered.
func (m *Module) Gone() <-chan struct{} { return m.gone }

// OpenCalls counts the calls that the module has yet to end.
func (m *Module) OpenCalls() (n int) {
	m.d.mu.Lock()
	defer m.d.mu.Unlock()
	for _, r := range m.routes.open {
		n += len(r.calls)
	}
	return n
}
