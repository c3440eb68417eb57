package daemon

import (
	"encoding/json"

	"github.com/cortexkit/ck-motor/internal/door/module/subc"
	"github.com/cortexkit/ck-motor/internal/testrig"
)

// Handler answers one request to a module that a test plays.
type Handler func(caller subc.Principal, request subc.Frame, send func(subc.Frame))

// Serve registers a module that admits every caller and gives each request to
// handle, one at a time, until it is disconnected.
func (d *Daemon) Serve(id string, capabilities []string, handle Handler) *Module {
	d.t.Helper()
	conn := d.Dial()
	send := func(f subc.Frame) { _ = conn.Write(f) }
	send(subc.Frame{Type: subc.Hello, Corr: 1, Body: subc.Encode(subc.Registration{
		Manifest: subc.Manifest{ModuleID: id, Protocol: subc.Version, Capabilities: subc.Capabilities{Provides: capabilities}},
		Protocol: subc.Version, LaunchNonce: d.Reserve(id),
	})})
	ack, err := conn.Read()
	testrig.Check(d.t, err)
	testrig.Check(d.t, ack.Err())
	d.owned.Go(func() {
		defer conn.Close()
		callers := map[subc.Route]subc.Principal{}
		for {
			f, err := conn.Read()
			var bind subc.Bind
			switch {
			case err != nil, f.Type == subc.Goodbye && f.Route.IsControl():
				return
			case f.Type != subc.Request:
			case !f.Route.IsControl():
				handle(callers[f.Route], f, send)
			case json.Unmarshal(f.Body, &bind) == nil:
				callers[subc.Route{Channel: bind.Channel, Epoch: bind.Epoch}] = bind.Principal
				send(f.Reply(subc.Response, subc.Encode(subc.Control{Op: bind.Op})))
			}
		}
	})
	return d.Module(id)
}
