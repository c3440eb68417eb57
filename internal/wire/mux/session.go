// Package mux carries many streams over one channel between a client and a runner.
//
// yamux does the multiplexing. This package adds what it lacks: heartbeats that a busy channel cannot starve, a Close
// that stops both directions, windows that follow each reader's pace within one budget, and a checksum.
package mux

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/cortexkit/ck-motor/internal/wire"
)

var (
	// ErrLost is in the chain of every error that the end of a session causes.
	ErrLost = errors.New("the link was lost")
	// ErrStopped is the error of a write to a stream that the peer has closed.
	ErrStopped = errors.New("the peer closed the stream")
)

// Channel is what a session runs over.
type Channel struct {
	In  io.Reader
	Out io.Writer
	// Close is called once. It must make reads of In and writes to Out return.
	Close func()
}

// Session is one end of a channel. It is safe for concurrent use.
type Session struct {
	mux     *yamux.Session
	pulse   *pulse
	control *yamux.Stream
	client  bool
	// roundTrip is the shortest seen, in nanoseconds.
	roundTrip atomic.Int64
	// lent is how much of windowBudget the streams hold.
	lent atomic.Int64

	ctx   context.Context
	end   context.CancelCauseFunc
	tasks sync.WaitGroup

	// opening makes streams reach the peer in the order of their IDs.
	opening sync.Mutex

	mu      sync.Mutex
	streams map[uint32]*stream
	newest  uint32  // the highest ID opened or accepted
	spare   *stream // opened ahead, so that its window is wide by the time it is wanted
	closing bool
}

// The messages of the control stream: one of these bytes, a stream's ID and a count.
const (
	controlBeat  = iota
	controlGrant // the stream may send count more bytes
	controlStop  // nobody reads the stream any more
	controlSize  = 9
)

// Client starts the end of a session that opens streams. It waits for no answer.
func Client(channel Channel) (*Session, error) { return start(channel, true, realClock()) }

// Server starts the end of a session that accepts streams.
func Server(channel Channel) (*Session, error) { return start(channel, false, realClock()) }

func start(channel Channel, client bool, clock clock) (*Session, error) {
	s := &Session{client: client, pulse: newPulse(channel.In, clock), streams: map[uint32]*stream{}}
	s.ctx, s.end = context.WithCancelCause(context.Background())

	// Our heartbeats decide when a session is dead, and our windows when a stream waits, so yamux's own are set
	// out of the way.
	config := yamux.DefaultConfig()
	config.EnableKeepAlive = false
	config.ConnectionWriteTimeout = 24 * time.Hour
	config.StreamOpenTimeout, config.StreamCloseTimeout = 0, 0
	config.MaxStreamWindowSize = 4 * maxWindow
	config.LogOutput = io.Discard
	newMux, first := yamux.Server, (*yamux.Session).AcceptStream
	if client {
		newMux, first = yamux.Client, (*yamux.Session).OpenStream
	}
	var err error
	if s.mux, err = newMux(newRecords(s.pulse, channel, s.fail), config); err != nil {
		channel.Close()
		return nil, err
	}
	s.spawn(s.watch)
	if s.control, err = first(s.mux); err != nil {
		s.Close()
		return nil, s.Err()
	}
	s.spawn(s.obey)
	s.spawn(s.beat)
	s.spawn(s.measure)
	s.spawn(s.openSpare)
	return s, nil
}

// Done is closed when the session has ended.
func (s *Session) Done() <-chan struct{} { return s.ctx.Done() }

// Err is nil until the session ends, and then says why it did.
func (s *Session) Err() error { return context.Cause(s.ctx) }

// Close ends the session, closes its channel and waits for its goroutines.
func (s *Session) Close() {
	s.fail(errors.New("this end closed it"))
	s.mu.Lock()
	s.closing = true
	s.mu.Unlock()
	s.tasks.Wait()
}

// fail ends the session; watch then closes the channel. The first cause is kept.
func (s *Session) fail(cause error) { s.end(fmt.Errorf("%w: %s", ErrLost, cause.Error())) }

// spawn runs a task that Close waits for.
func (s *Session) spawn(task func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closing {
		s.tasks.Go(task)
	}
}

// Open returns a new stream. That takes no round trip unless heartbeats were missed: then the peer must answer first.
//
// Closing a stream ends both directions. The peer reads what was written and then io.EOF, and its writes fail.
func (s *Session) Open(ctx context.Context) (wire.Link, error) {
	if err := s.prove(ctx); err != nil {
		return nil, err
	}
	s.mu.Lock()
	spare := s.spare
	s.spare = nil
	s.mu.Unlock()
	if spare != nil {
		return spare, nil
	}
	s.opening.Lock()
	defer s.opening.Unlock()
	return s.open()
}

// Streams counts the streams in use.
func (s *Session) Streams() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.spare != nil {
		return len(s.streams) - 1
	}
	return len(s.streams)
}

func (s *Session) open() (*stream, error) {
	raw, err := s.mux.OpenStream()
	if err != nil {
		s.fail(err)
		return nil, s.Err()
	}
	return s.adopt(raw), nil
}

// openSpare is called off the path of a run: at the start, after a stream closes, and with each heartbeat.
func (s *Session) openSpare() {
	s.opening.Lock()
	defer s.opening.Unlock()
	s.mu.Lock()
	wanted := s.client && s.spare == nil
	s.mu.Unlock()
	if !wanted {
		return
	}
	if spare, err := s.open(); err == nil {
		s.mu.Lock()
		s.spare = spare
		s.mu.Unlock()
	}
}

// Serve calls handle, on a goroutine of its own, for each stream on which the client sends something, and closes
// the stream after it. It returns when the session has ended and every call has returned.
func (s *Session) Serve(handle func(wire.Link)) {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	for {
		raw, err := s.mux.AcceptStream()
		if err != nil {
			s.fail(err)
			return
		}
		stream := s.adopt(raw)
		handlers.Go(func() {
			defer func() { _ = stream.Close() }()
			// An empty read waits for the first byte.
			if _, err := raw.Read(nil); err == nil {
				handle(stream)
			}
		})
	}
}

func (s *Session) adopt(raw *yamux.Stream) *stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	stream := s.find(raw.StreamID())
	stream.raw, s.newest = raw, raw.StreamID()
	return stream
}

// find returns nil for a stream that is over. It makes one that is yet to be adopted, since a control message can
// overtake that. The caller holds mu.
func (s *Session) find(id uint32) *stream {
	if s.streams[id] == nil && id > s.newest {
		s.streams[id] = newStream(s)
	}
	return s.streams[id]
}

// tell sends a control message. A failure shows as the end of the session.
func (s *Session) tell(kind byte, id, count uint32) {
	message := [controlSize]byte{kind}
	binary.BigEndian.PutUint32(message[1:], id)
	binary.BigEndian.PutUint32(message[5:], count)
	if _, err := s.control.Write(message[:]); err != nil {
		s.fail(err)
	}
}

// obey acts on the peer's control messages.
func (s *Session) obey() {
	var message [controlSize]byte
	for {
		if _, err := io.ReadFull(s.control, message[:]); err != nil {
			s.fail(err)
			return
		}
		if message[0] == controlBeat {
			continue
		}
		s.mu.Lock()
		stream := s.find(binary.BigEndian.Uint32(message[1:]))
		s.mu.Unlock()
		switch {
		case stream == nil:
		case message[0] == controlGrant:
			stream.grant(int64(binary.BigEndian.Uint32(message[5:])))
		case message[0] == controlStop:
			stream.stop(ErrStopped)
		}
	}
}
