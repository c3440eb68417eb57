package mux

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/fault"
)

const (
	beatInterval = 3 * time.Second
	// deadBeats is how many beats may pass in silence before the session ends.
	deadBeats = 5
	// doubtBeats is how many may pass before the peer must answer a ping to be trusted with a new stream.
	doubtBeats = 2
	// The link is measured by a few pings in a row, and then by more a beat apart: either end may be busy at first.
	pingsInARow, pings = 3, 5
)

// clock is the session's time. Tests replace it.
type clock struct {
	beat time.Duration
	now  func() time.Time
}

func realClock() clock { return clock{beatInterval, fault.Now} }

// pulse reads the channel and notes when it last gave anything. Every byte is a sign of life, so heartbeats that
// wait behind a large transfer are not missed.
type pulse struct {
	clock
	in io.Reader

	mu    sync.Mutex
	reads uint64
	last  time.Time
	// gaps counts long silences that have ended, and proved how many of them came before an answered ping. What
	// ends a silence proves nothing by itself: it may have sat in a buffer while this machine slept.
	gaps, proved uint64
}

func newPulse(in io.Reader, clock clock) *pulse {
	return &pulse{clock: clock, in: in, last: clock.now()}
}

func (p *pulse) Read(b []byte) (int, error) {
	n, err := p.in.Read(b)
	if n > 0 {
		p.mu.Lock()
		p.last = p.checkGap()
		p.reads++
		p.mu.Unlock()
	}
	return n, err
}

// checkGap counts a long silence up to now, which it returns. It asks both clocks: the monotonic one stops while the
// machine sleeps, and the wall clock can be set back. The caller holds mu.
func (p *pulse) checkGap() time.Time {
	now := p.now()
	if max(now.Sub(p.last), now.Round(0).Sub(p.last.Round(0))) > doubtBeats*p.beat {
		p.gaps++
		p.last = now
	}
	return now
}

// doubt reports whether a silence has not been cleared by a ping, and the value with which to clear it.
func (p *pulse) doubt() (gaps uint64, doubted bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.checkGap()
	return p.gaps, p.gaps > p.proved
}

func (p *pulse) clear(gaps uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.proved = max(p.proved, gaps)
}

func (p *pulse) count() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.reads
}

// watch ends a silent session, and closes the channel of one that has ended. It counts its own ticks, not elapsed
// time, so that a pause of this process is not held against the peer.
func (s *Session) watch() {
	defer func() { _ = s.mux.Close() }()
	ticker := time.NewTicker(s.pulse.beat)
	defer ticker.Stop()
	var reads uint64
	for silent := 0; silent < deadBeats; silent++ {
		select {
		case <-ticker.C:
		case <-s.Done():
			return
		case <-s.mux.CloseChan():
			s.fail(errors.New("the peer broke the protocol"))
			return
		}
		if now := s.pulse.count(); now != reads {
			reads, silent = now, -1
		}
	}
	s.fail(fmt.Errorf("no heartbeat for %v", deadBeats*s.pulse.beat))
}

// beat sends heartbeats. They are not answered: each end sends its own.
func (s *Session) beat() {
	for s.sleep() {
		s.tell(controlBeat, 0, 0)
		s.openSpare()
	}
}

// sleep waits for one beat and reports whether the session still lives.
func (s *Session) sleep() bool {
	select {
	case <-time.After(s.pulse.beat):
		return true
	case <-s.Done():
		return false
	}
}

// measure finds the round trip by which windows are sized.
func (s *Session) measure() {
	for sent := 1; sent <= pings; sent++ {
		took, err := s.mux.Ping()
		if known := s.roundTrip.Load(); err == nil && (known == 0 || int64(took) < known) {
			s.roundTrip.Store(int64(took))
		}
		if sent >= pingsInARow && !s.sleep() {
			return
		}
	}
}

// prove returns nil if the session is known to be alive. If it is in doubt, and the peer then stays silent for a
// whole beat after a ping, the session ends.
func (s *Session) prove(ctx context.Context) error {
	gaps, doubted := s.pulse.doubt()
	if !doubted {
		return s.Err()
	}
	answered := make(chan struct{})
	s.spawn(func() {
		if _, err := s.mux.Ping(); err == nil {
			s.pulse.clear(gaps)
			close(answered)
		}
	})
	for {
		reads := s.pulse.count()
		select {
		case <-answered:
			return nil
		case <-s.Done():
			return s.Err()
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(s.pulse.beat):
			if s.pulse.count() == reads {
				s.fail(errors.New("no answer after missed heartbeats"))
			}
		}
	}
}
