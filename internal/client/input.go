package client

import (
	"context"
	"slices"
	"sync"

	"github.com/cortexkit/ck-motor/internal/wire"
)

// feeder carries a caller's input to a job across any number of connections. It keeps each piece until the runner
// has acknowledged it, and sends the rest again on the next connection.
type feeder struct {
	from <-chan Input
	// acked signals that pending has shrunk.
	acked chan struct{}

	mu      sync.Mutex
	pending []wire.Input
	// offset is where the next piece goes.
	offset uint64

	// Only the one running pump touches these.
	rest   []byte
	eof    bool
	window *wire.Window
}

// newFeeder returns nil for a caller without input.
func newFeeder(to Listener) *feeder {
	if to.Input == nil {
		return nil
	}
	return &feeder{from: to.Input, acked: make(chan struct{}, 1), offset: to.InputOffset}
}

// acknowledge notes that the job has taken its input up to an offset.
func (f *feeder) acknowledge(taken uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pending = slices.DeleteFunc(f.pending, func(in wire.Input) bool {
		return !in.EOF && in.Offset+uint64(len(in.Bytes)) <= taken
	})
	select {
	case f.acked <- struct{}{}:
	default:
	}
}

// pump feeds one connection until it fails or ctx ends. The reader of that connection reports the failure.
func (f *feeder) pump(ctx context.Context, conn *wire.Conn) {
	f.mu.Lock()
	var out []wire.Message
	for _, in := range f.pending {
		out = append(out, in)
	}
	f.mu.Unlock()
	if f.window != nil {
		out = append(out, f.window)
	}
	for ctx.Err() == nil {
		for _, m := range out {
			if conn.Send(m) != nil {
				return
			}
		}
		out = f.next(ctx)
	}
}

// next waits for something to do, and returns what to send for it.
func (f *feeder) next(ctx context.Context) []wire.Message {
	if piece, ok := f.cut(); ok {
		return []wire.Message{piece}
	}
	from := f.from
	if len(f.rest) > 0 {
		from = nil
	}
	select {
	case <-ctx.Done():
	case <-f.acked:
	case in, open := <-from:
		if !open {
			f.from = nil
		}
		f.rest, f.eof = in.Bytes, f.eof || in.EOF
		if in.Window != nil {
			f.window = in.Window
			return []wire.Message{in.Window}
		}
	}
	return nil
}

// cut takes the next piece of input, if there is one and the runner has room for it.
func (f *feeder) cut() (wire.Input, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.pending) >= wire.InputWindow || len(f.rest) == 0 && !f.eof {
		return wire.Input{}, false
	}
	size := min(len(f.rest), wire.MaxInput)
	piece := wire.Input{Offset: f.offset, Bytes: f.rest[:size], EOF: size == 0}
	f.rest, f.eof = f.rest[size:], f.eof && size > 0
	f.offset += uint64(size)
	f.pending = append(f.pending, piece)
	return piece, true
}
