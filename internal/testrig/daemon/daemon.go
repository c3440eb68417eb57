// Package daemon stands in for the CortexKit daemon, which cannot be had for
// tests. It is written from the protocol's description. It enforces the
// daemon's limits (credits, frame size, slow consumers), and fails the test
// when a module breaks a rule of the protocol.
package daemon

import (
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/door/module/subc"
	"github.com/cortexkit/ck-motor/internal/testrig"
)

// Options say how a daemon differs from a plain one.
type Options struct {
	// File is where to write the connection file; empty is a temporary directory.
	File string
	// Storage is the JSON of the descriptor that modules get; empty is none.
	Storage string
	// SlowConsumer is how long a consumer's queue may stay full before it is
	// dropped. Zero is 10 s, since a busy test machine can hold any process up
	// for the real daemon's RealSlowConsumer.
	SlowConsumer time.Duration
	// NoFlowGate routes flows to any module, as older daemons do.
	NoFlowGate bool
	// NoProbe refuses a consumer's health probe, as a daemon without one does.
	NoProbe bool
}

// RealSlowConsumer is the real daemon's patience with a full queue.
const RealSlowConsumer = 250 * time.Millisecond

// SQLite returns the storage descriptor for a database at path.
func SQLite(path string) string {
	var descriptor subc.StorageDescriptor
	descriptor.Backend.Kind, descriptor.Backend.Path = "sqlite", path
	return string(subc.Encode(descriptor))
}

// Daemon listens on loopback until the test ends.
type Daemon struct {
	Options
	t        testrig.T
	file     subc.ConnectionFile
	listener net.Listener
	owned    sync.WaitGroup

	mu      sync.Mutex
	closed  bool
	conns   map[*subc.Conn]bool
	nonces  map[string]string // of reserved modules, by ID
	modules map[string]*Module
	stamps  map[string]Stamp // by the session that a Caller names
	dropped int
}

// New starts a daemon and writes its connection file.
func New(t testrig.T, options Options) *Daemon {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	testrig.Check(t, err)
	if options.File == "" {
		options.File = filepath.Join(testrig.TempDir(t), "subc-connection.json")
	}
	options.SlowConsumer = cmp.Or(options.SlowConsumer, 10*time.Second)
	d := &Daemon{
		Options: options, t: t, listener: listener,
		conns: map[*subc.Conn]bool{}, nonces: map[string]string{}, modules: map[string]*Module{}, stamps: map[string]Stamp{},
		file: subc.ConnectionFile{
			Schema: 1, WireVersion: new(subc.Version), Key: random(32), DaemonID: random(subc.DaemonIDSize),
			Endpoints: []subc.Endpoint{{Host: "127.0.0.1", Port: listener.Addr().(*net.TCPAddr).AddrPort().Port()}},
			PID:       uint32(os.Getpid()), DaemonVersion: "0.0.0-stand-in",
		},
	}
	testrig.Check(t, os.WriteFile(d.File, subc.Encode(d.file), 0o600))
	d.owned.Go(d.accept)
	t.Cleanup(d.Close)
	return d
}

func random(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}

// Close drops every connection with no goodbye, as a crash would.
func (d *Daemon) Close() {
	_ = d.listener.Close()
	d.mu.Lock()
	d.closed = true
	for conn := range d.conns {
		_ = conn.Close()
	}
	d.mu.Unlock()
	d.owned.Wait()
}

// Reserve makes id a reserved module, and returns a new launch nonce for it.
func (d *Daemon) Reserve(id string) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.nonces[id] = hex.EncodeToString(random(32))
	return d.nonces[id]
}

// Dropped counts the consumers that were closed for being slow.
func (d *Daemon) Dropped() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.dropped
}

func (d *Daemon) accept() {
	for {
		socket, err := d.listener.Accept()
		if err != nil {
			return
		}
		conn := subc.NewConn(socket)
		d.mu.Lock()
		d.conns[conn] = true
		if d.closed {
			_ = conn.Close()
		}
		d.mu.Unlock()
		d.owned.Go(func() {
			d.serve(conn)
			_ = conn.Close()
			d.mu.Lock()
			defer d.mu.Unlock()
			delete(d.conns, conn)
		})
	}
}

func (d *Daemon) serve(conn *subc.Conn) {
	if d.handshake(conn) != nil {
		return
	}
	first, err := d.read(conn)
	switch {
	case err != nil:
	case first.Type == subc.Hello:
		d.serveModule(conn, first)
	default:
		d.serveConsumer(conn, first)
	}
}

func (d *Daemon) read(conn *subc.Conn) (subc.Frame, error) {
	f, err := conn.Read()
	if errors.Is(err, subc.ErrInvalidFrame) {
		d.t.Errorf("the daemon was sent an %v", err)
	}
	return f, err
}

func (d *Daemon) handshake(conn *subc.Conn) error {
	greeting, err := subc.ReadHandshake[subc.Greeting](conn)
	if err != nil {
		return err
	}
	if len(greeting.ClientNonce) != subc.NonceSize || greeting.Role != "client" {
		d.t.Errorf("the daemon was sent a bad greeting: %+v", greeting)
	}
	nonce := random(subc.NonceSize)
	proof := func(domain string) []byte {
		return subc.Proof(d.file.Key, domain, greeting.ClientNonce, nonce, d.file.DaemonID)
	}
	if err := subc.WriteHandshake(conn, subc.Challenge{
		DaemonID: d.file.DaemonID, ServerNonce: nonce, DaemonVersion: d.file.DaemonVersion, ServerProof: proof(subc.ServerDomain),
	}); err != nil {
		return err
	}
	answer, err := subc.ReadHandshake[subc.Answer](conn)
	if err == nil && !hmac.Equal(answer.ClientAuth, proof(subc.ClientDomain)) {
		err = errors.New("wrong key")
	}
	return err
}

// refusal is an error that the daemon writes itself.
func refusal(to subc.Frame, code, message string) subc.Frame {
	f := to.Reply(subc.Failure, subc.Encode(subc.Error{Code: code, Message: message}))
	f.Flags |= subc.DaemonOrigin
	return f
}
