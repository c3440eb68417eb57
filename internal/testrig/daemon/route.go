package daemon

import (
	"maps"
	"slices"

	"github.com/cortexkit/ck-motor/internal/door/module/subc"
)

// credits is how many calls may be open on one route.
const credits = 32

// route joins a consumer to a module. Its two ends have different numbers.
type route struct {
	module               *Module
	consumer             *consumer
	atModule, atConsumer subc.Route
	credits              chan struct{}
	closed               chan struct{}
	// calls holds the open calls, true for one that the daemon has already
	// ended for the consumer. It is guarded by Daemon.mu.
	calls map[uint64]bool
}

// channels numbers the routes of one connection. Like the real daemon it
// reuses a free channel at a higher epoch. It is guarded by Daemon.mu.
type channels struct {
	first  uint16
	open   map[uint16]*route
	epochs map[uint16]uint32
}

func newChannels(first uint16) channels {
	return channels{first, map[uint16]*route{}, map[uint16]uint32{}}
}

func (c *channels) add(r *route) subc.Route {
	channel := c.first
	for c.open[channel] != nil {
		channel++
	}
	c.open[channel] = r
	c.epochs[channel]++
	return subc.Route{Channel: channel, Epoch: c.epochs[channel]}
}

func (c *channels) find(at subc.Route) *route {
	if c.epochs[at.Channel] != at.Epoch {
		return nil
	}
	return c.open[at.Channel]
}

// unlink removes r from both ends and reports whether it was still there.
func (d *Daemon) unlink(r *route) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r.module.routes.find(r.atModule) != r {
		return false
	}
	delete(r.module.routes.open, r.atModule.Channel)
	delete(r.consumer.routes.open, r.atConsumer.Channel)
	close(r.closed)
	return true
}

func (d *Daemon) closeRoute(r *route) {
	if d.unlink(r) {
		r.module.Send(subc.Frame{Type: subc.Goodbye, Route: r.atModule})
		r.consumer.enqueue(subc.Frame{Type: subc.Goodbye, Route: r.atConsumer})
	}
}

func (d *Daemon) closeRoutes(of *channels) {
	d.mu.Lock()
	routes := slices.Collect(maps.Values(of.open))
	d.mu.Unlock()
	for _, r := range routes {
		d.closeRoute(r)
	}
}
