package testrig

import (
	"net"
	"path/filepath"
	"sync"
	"time"
)

// Direction is one way through a Link.
type Direction int

// The two directions.
const (
	Up   Direction = iota // from the client to the server
	Down                  // from the server to the client
)

// Fault is something that a Link does to a connection.
type Fault int

// The faults. None is undone for a connection that it has struck, except Stall.
const (
	Cut       Fault = iota + 1 // both ends see it close
	BlackHole                  // bytes vanish, and neither end hears of it, or of the other's close
	Stall                      // bytes wait, with none lost, until Heal
)

// LinkStats counts what a Link has delivered since it was made or reset.
type LinkStats struct {
	Up, Down    int64 // bytes
	Connections int
	// RoundTrips is the longest chain of flights up and down again, each sent after the one before it arrived.
	// It tells real round trips from chatter only when the delay is longer than the work at either end.
	RoundTrips int
}

// Link is a TCP proxy on loopback that adds delay and faults. It is safe for concurrent use.
type Link struct {
	Addr string // where clients connect

	target string

	mu       sync.Mutex
	healed   *sync.Cond
	oneWay   time.Duration
	outage   Fault // strikes new connections too; 0 is none
	trap     *trap
	open     map[*crossing]struct{}
	stats    LinkStats
	arrived  [2]int // by direction, the longest chain that has arrived
	baseline int    // the chain's length at the last reset
}

// trap is a fault that waits for a byte.
type trap struct {
	direction Direction
	left      int64
	fault     Fault
	sprung    chan struct{}
}

// crossing is one connection through the link.
type crossing struct {
	client, server socket
	fault          Fault // guarded by Link.mu
}

// socket is a TCP or Unix connection.
type socket interface {
	net.Conn
	CloseWrite() error
}

// flight is a piece of a stream on its way; one without data is the stream's end.
type flight struct {
	data  []byte
	due   time.Time
	chain int
}

// NewLink starts a link to target that adds roundTrip to every exchange, half in each direction.
// The target is a TCP address, or the absolute path of a Unix socket.
func NewLink(t T, target string, roundTrip time.Duration) *Link {
	t.Helper()
	l := &Link{target: target, oneWay: roundTrip / 2, open: map[*crossing]struct{}{}}
	l.healed = sync.NewCond(&l.mu)
	l.Addr = serve(t, l.carry, func() { l.Break(Cut) })
	return l
}

// SetRoundTrip changes the delay for bytes sent from now on.
func (l *Link) SetRoundTrip(roundTrip time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.oneWay = roundTrip / 2
}

// Cut closes the connections that are open now. New ones work.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for c := range l.open {
		l.strike(c, Cut)
	}
}

// Break strikes every connection, open or new, until Heal.
func (l *Link) Break(fault Fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outage = fault
	for c := range l.open {
		l.strike(c, fault)
	}
}

// BreakAfter lets n more bytes through in one direction, then strikes the connection that carries the next,
// and closes the returned channel. Other connections, and new ones, work. It replaces an earlier call.
func (l *Link) BreakAfter(direction Direction, n int64, fault Fault) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.trap = &trap{direction: direction, left: n, fault: fault, sprung: make(chan struct{})}
	return l.trap.sprung
}

// Heal ends a Break, withdraws a BreakAfter that has not struck, and lets stalled connections go on.
func (l *Link) Heal() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outage, l.trap = 0, nil
	for c := range l.open {
		if c.fault == Stall {
			c.fault = 0
		}
	}
	l.healed.Broadcast()
}

// Stats returns the counts so far.
func (l *Link) Stats() LinkStats {
	l.mu.Lock()
	defer l.mu.Unlock()
	stats := l.stats
	stats.RoundTrips = l.arrived[Down] - l.baseline
	return stats
}

// ResetStats sets the counts to zero.
func (l *Link) ResetStats() {
	l.mu.Lock()
	defer l.mu.Unlock()
	// Past every flight that is still under way, so that none of them counts.
	l.baseline = max(l.arrived[Up], l.arrived[Down]) + 1
	l.stats, l.arrived = LinkStats{}, [2]int{l.baseline, l.baseline}
}

// strike needs l.mu.
func (l *Link) strike(c *crossing, fault Fault) {
	if fault == Cut {
		_ = c.client.Close()
		_ = c.server.Close()
	}
	if c.fault == 0 || c.fault == Stall || fault == Cut {
		c.fault = fault
	}
	l.healed.Broadcast()
}

func (l *Link) carry(client *net.TCPConn) {
	defer client.Close()
	network := "tcp"
	if filepath.IsAbs(l.target) {
		network = "unix"
	}
	server, err := net.Dial(network, l.target)
	if err != nil {
		return
	}
	defer server.Close()
	c := &crossing{client: client, server: server.(socket)}
	l.mu.Lock()
	l.open[c] = struct{}{}
	l.stats.Connections++
	l.strike(c, l.outage)
	l.mu.Unlock()

	var pumps sync.WaitGroup
	for direction, ends := range [2][2]socket{Up: {c.client, c.server}, Down: {c.server, c.client}} {
		flights := make(chan flight, 1024) // more than ssh's window, so that the link is never the limit
		pumps.Go(func() { l.collect(Direction(direction), ends[0], flights) })
		pumps.Go(func() { l.deliver(c, Direction(direction), flights, ends[1]) })
	}
	pumps.Wait()
	l.mu.Lock()
	delete(l.open, c)
	l.mu.Unlock()
}

func (l *Link) collect(direction Direction, from socket, flights chan<- flight) {
	defer close(flights)
	buffer := make([]byte, 256<<10)
	for {
		n, _ := from.Read(buffer)
		l.mu.Lock()
		f := flight{due: time.Now().Add(l.oneWay), chain: l.arrived[Up]}
		if direction == Up {
			f.chain = l.arrived[Down] + 1
		}
		l.mu.Unlock()
		f.data = append(f.data, buffer[:n]...)
		flights <- f
		if n == 0 {
			return
		}
	}
}

func (l *Link) deliver(c *crossing, direction Direction, flights <-chan flight, to socket) {
	for f := range flights {
		sleepUntil(f.due)
		if len(f.data) == 0 {
			if _, _, passes := l.admit(c, direction, f); passes {
				_ = to.CloseWrite()
			}
		}
		for len(f.data) > 0 {
			n, sprung, passes := l.admit(c, direction, f)
			if !passes {
				break
			}
			_, err := to.Write(f.data[:n])
			f.data = f.data[n:]
			l.mu.Lock()
			if sprung != nil {
				l.strike(c, sprung.fault)
				close(sprung.sprung)
			}
			if err != nil && c.fault != BlackHole {
				l.strike(c, Cut)
			}
			l.mu.Unlock()
		}
	}
}

// admit waits out a stall, then counts and returns how much of f passes now, and the trap that springs after it.
func (l *Link) admit(c *crossing, direction Direction, f flight) (n int64, sprung *trap, passes bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for c.fault == Stall {
		l.healed.Wait()
	}
	if c.fault != 0 {
		return 0, nil, false
	}
	n = int64(len(f.data))
	if t := l.trap; t != nil && t.direction == direction {
		if n > t.left {
			n, sprung, l.trap = t.left, t, nil
		}
		t.left -= n
	}
	if direction == Up {
		l.stats.Up += n
	} else {
		l.stats.Down += n
	}
	if n > 0 {
		l.arrived[direction] = max(l.arrived[direction], f.chain)
	}
	return n, sprung, true
}
