package daemon

import (
	"context"
	"crypto/rand"
	"encoding/json"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
	"github.com/cortexkit/ck-motor/internal/testrig"
)

// MotorID is the ID under which callers find the module.
const MotorID = "ck-motor"

// Stamp is what the daemon vouches for about a caller.
type Stamp struct {
	Principal subc.Principal
	Scope     *subc.Scope
}

// Reserved is the stamp of a module that the daemon started.
func Reserved(id string) Stamp {
	return Stamp{Principal: subc.Principal{Kind: subc.Reserved, ModuleID: id}}
}

// AFT is the stamp of the agent tool.
func AFT() Stamp { return Reserved("aft") }

// Core is the stamp of the CortexKit core.
func Core() Stamp { return Reserved("prefrontal-core") }

// Direct is the stamp of a local program.
func Direct() Stamp { return Stamp{Principal: subc.Principal{Kind: subc.Direct}} }

// HealthFlow is the stamp of Basal's health flow.
func HealthFlow() Stamp {
	stamp := Reserved("basal")
	stamp.Scope = &subc.Scope{
		Owner: Core().Principal, Ref: "flow-1", Epoch: 1, Kind: "ephemeral", OwnerAuthorized: true,
		Attributes: subc.ScopeAttributes{FlowID: "motor-build-server-health"},
	}
	return stamp
}

// Caller is a consumer with a connection of its own and one route to motor.
type Caller struct {
	*subc.Consumer
	Route   subc.Route
	Session string

	t testrig.T
}

// Dial returns a connection that has done the handshake and nothing more.
func (d *Daemon) Dial() *subc.Conn {
	d.t.Helper()
	conn, err := subc.Dial(context.Background(), &d.file)
	testrig.Check(d.t, err)
	d.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Identity returns a bind identity that claims to be harness, and on whose
// routes the daemon puts stamp.
func (d *Daemon) Identity(stamp Stamp, harness string) subc.Identity {
	d.mu.Lock()
	defer d.mu.Unlock()
	session := "session-" + rand.Text()
	d.stamps[session] = stamp
	return subc.Identity{Harness: harness, Session: session}
}

// TryBind opens a route to motor with this stamp. Every caller claims to be AFT.
func (d *Daemon) TryBind(stamp Stamp) (*Caller, error) {
	d.t.Helper()
	identity := d.Identity(stamp, "aft")
	c := &Caller{Consumer: subc.NewConsumer(d.Dial()), Session: identity.Session, t: d.t}
	d.t.Cleanup(func() { _ = c.Close() })
	var err error
	c.Route, err = c.Open(context.Background(), MotorID, identity, nil)
	return c, err
}

// Bind is TryBind for a caller that must be admitted.
func (d *Daemon) Bind(stamp Stamp) *Caller {
	d.t.Helper()
	c, err := d.TryBind(stamp)
	testrig.Check(d.t, err)
	return c
}

// Request returns the body of a call as AFT writes it, with "method" for "op".
// params is a value to encode, or a string of JSON. Each of more is a further
// member, such as `"preset":"p"`.
func Request[Params any](op contract.Op, params Params, more ...string) []byte {
	encoded := subc.Encode(params)
	if text, ok := any(params).(string); ok {
		encoded = json.RawMessage(text)
	}
	body := `{"method":` + string(subc.Encode(op)) + `,"params":` + string(encoded)
	for _, member := range more {
		body += "," + member
	}
	return []byte(body + "}")
}

// Ask makes a call and returns its last frame's body.
func (c *Caller) Ask(request []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), testrig.Patience)
	defer cancel()
	return c.Call(ctx, c.Route, request)
}

// Reply makes a call that must succeed, and decodes its reply strictly.
func Reply[T any](c *Caller, request []byte) T {
	c.t.Helper()
	body, err := c.Ask(request)
	testrig.Check(c.t, err)
	reply, err := contract.Decode[T](body)
	if err != nil {
		c.t.Fatalf("reply %s: %v", body, err)
	}
	return reply
}
