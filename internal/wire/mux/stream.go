package mux

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
)

// A stream's window is how much its writer may be ahead of its reader. It doubles while the window is what holds
// the stream back, and halves while the reader or the link does. So a slow reader holds little memory, and a busy
// stream puts only a few round trips' worth of bytes ahead of the others.
const (
	minWindow = 256 << 10
	// submitWindow is the first window toward the runner, so that a warm run's upload waits for nothing.
	submitWindow = 1 << 20
	maxWindow    = 4 << 20
	// windowBudget bounds what the streams of a session hold, in all, beyond their first windows.
	windowBudget = 8 << 20
	// maxChunk is the most that one stream sends before the others get a turn.
	maxChunk = 128 << 10
)

// stream is a yamux stream with our flow control. One goroutine at a time may read, and one may write.
type stream struct {
	session *Session
	raw     *yamux.Stream

	// credit is how much may still be written; granted wakes a writer that has none.
	credit  atomic.Int64
	granted chan struct{}
	// writable ends when either end closes the stream or the session ends.
	writable context.Context
	stop     context.CancelCauseFunc

	mu     sync.Mutex
	closed bool
	// first is the window that the budget does not pay for, and expected what the peer has leave to send.
	first, window, expected int64
	// lapBytes were read since lapStart. A lap is one window.
	lapBytes int64
	lapStart time.Time
}

func newStream(session *Session) *stream {
	in, out := int64(submitWindow), int64(minWindow)
	if session.client {
		in, out = out, in
	}
	s := &stream{session: session, granted: make(chan struct{}, 1), first: in, window: in, expected: in}
	s.writable, s.stop = context.WithCancelCause(session.ctx)
	s.credit.Store(out)
	return s
}

func (s *stream) Write(b []byte) (int, error) {
	for written := 0; written < len(b); {
		if err := context.Cause(s.writable); err != nil {
			return written, err
		}
		size := min(len(b)-written, int(s.credit.Load()), maxChunk)
		if size == 0 {
			select {
			case <-s.granted:
			case <-s.writable.Done():
			}
			continue
		}
		s.credit.Add(-int64(size))
		n, err := s.raw.Write(b[written : written+size])
		written += n
		if err != nil {
			return written, s.explain(err)
		}
	}
	return len(b), nil
}

// RoundTrip is the shortest that the link has shown, or very long before the first is known.
func (s *stream) RoundTrip() time.Duration {
	return time.Duration(cmp.Or(s.session.roundTrip.Load(), math.MaxInt64))
}

func (s *stream) grant(count int64) {
	s.credit.Add(count)
	select {
	case s.granted <- struct{}{}:
	default:
	}
}

func (s *stream) Read(b []byte) (int, error) {
	n, err := s.raw.Read(b)
	if err != nil {
		return n, s.explain(err)
	}
	more, open := s.consume(int64(n))
	if !open {
		return 0, net.ErrClosed
	}
	if more > 0 {
		s.session.tell(controlGrant, s.raw.StreamID(), uint32(more)) // At most maxWindow.
	}
	return n, nil
}

// explain gives the true cause of a yamux error. yamux reports a lost session to readers as a clean end.
func (s *stream) explain(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return net.ErrClosed
	case s.session.mux.IsClosed() || !errors.Is(err, io.EOF):
		s.session.fail(err)
		return s.session.Err()
	}
	return io.EOF
}

// consume accounts for n bytes read, and returns how many more the peer should be told to send.
func (s *stream) consume(n int64) (more int64, open bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return 0, false
	}
	if s.lapBytes == 0 {
		s.lapStart = time.Now()
	}
	s.expected -= n
	if s.lapBytes += n; s.lapBytes >= s.window {
		s.lapBytes = 0
		// The constants allow for scheduling delays, which on a local link outweigh the round trip.
		switch lap, trip := time.Since(s.lapStart), time.Duration(s.session.roundTrip.Load()); {
		case lap < 2*trip+10*time.Millisecond:
			s.resize(min(2*s.window, maxWindow))
		case lap > 5*trip+50*time.Millisecond:
			s.resize(max(s.window/2, minWindow))
			s.raw.Shrink()
		}
	}
	if more = s.window - s.expected; more < s.window/4 {
		return 0, true
	}
	s.expected += more
	return more, true
}

// resize sets the window, unless the budget cannot pay for that. The caller holds mu.
func (s *stream) resize(window int64) {
	cost := max(window, s.first) - max(s.window, s.first)
	if s.session.lent.Add(cost) > windowBudget && cost > 0 {
		s.session.lent.Add(-cost)
		return
	}
	s.window = window
}

// Close does not wait for the channel.
func (s *stream) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	s.resize(0)
	peerWrites := s.writable.Err() == nil
	s.stop(net.ErrClosed)
	err := s.raw.SetDeadline(time.Unix(1, 0))

	session, id := s.session, s.raw.StreamID()
	session.mu.Lock()
	delete(session.streams, id)
	session.mu.Unlock()
	session.spawn(func() {
		if peerWrites {
			session.tell(controlStop, id, 0)
		}
		_ = s.raw.Close()
		session.openSpare()
	})
	return err
}
