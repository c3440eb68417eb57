package service

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/cortexkit/ck-motor/internal/resident"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// A line that is silent for one beat has its service checked, and a service that does not answer within deadBeats more
// is hung. Beats are counted, not timed, so that a pause of the caller is not held against the service.
const (
	beat      = 5 * time.Second
	deadBeats = 2
)

// closeIsProof says that a socket whose reading half is closed still gives all that was written before, as on Linux.
// macOS discards it.
const closeIsProof = runtime.GOOS == "linux"

// A hungError says that the service is there but does not answer.
type hungError struct{ pid int }

func (e hungError) Error() string {
	return fmt.Sprintf("the service (process %d) does not answer; it may be suspended. End it with `ck-motor service stop` (jobs go on)", e.pid)
}

func isHung(err error) bool {
	_, hung := errors.AsType[hungError](err)
	return hung
}

// A watched socket waits for as long as its service lives, and fails with a hungError when that has hung.
type watched struct {
	net.Conn
	door *Door
	// open ends at Close.
	open  context.Context
	close context.CancelFunc
	// hung is set once the service has been found so, by the reader or the writer.
	hung atomic.Pointer[error]
}

func (d *Door) watched(socket net.Conn) *watched {
	w := &watched{Conn: socket, door: d}
	w.open, w.close = context.WithCancel(context.Background())
	return w
}

func (w *watched) Close() error {
	w.close()
	return w.Conn.Close()
}

func (w *watched) Read(p []byte) (int, error) {
	for {
		var deadline time.Time
		if w.hung.Load() == nil { // Otherwise nothing waits, and a pause of this process must not hide what is left.
			deadline = time.Now().Add(w.door.beat)
		}
		_ = w.SetReadDeadline(deadline) // A closed socket shows in the read.
		n, err := w.Conn.Read(p)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			_ = w.check() // The next read says so.
			continue
		}
		if hung := w.hung.Load(); err != nil && hung != nil {
			err = *hung
		}
		return n, err
	}
}

// check ends the line if its service has hung. From then on the service's writes fail, so what is left to read is all
// that it ever said.
func (w *watched) check() error {
	hung := w.door.pulse(w.open)
	if hung != nil {
		w.hung.Store(&hung)
		if socket, ok := w.Conn.(*net.UnixConn); !ok || socket.CloseRead() != nil {
			_ = w.Conn.Close()
		}
	}
	return hung
}

func (w *watched) Write(p []byte) (written int, err error) {
	for {
		_ = w.SetWriteDeadline(time.Now().Add(w.door.beat)) // A closed socket shows in the write.
		n, err := w.Conn.Write(p[written:])
		if written += n; !errors.Is(err, os.ErrDeadlineExceeded) {
			return written, err
		}
		if err := w.check(); err != nil {
			return written, err
		}
	}
}

// pulse returns a hungError if the service takes a connection and then ignores it. A live one hangs up on a caller
// that does not begin with a hello. One that takes none is leaving, and the lines to it will end.
func (d *Door) pulse(ctx context.Context) error {
	socket, err := d.place.Dial(ctx)
	if err != nil {
		return nil
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	_ = wire.NewConn(socket, false).Send(wire.Done{}) // A failure shows in the read.
	for range deadBeats {
		_ = socket.SetReadDeadline(time.Now().Add(d.beat))
		if _, err := socket.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			return nil
		}
	}
	return hungError{resident.PeerPID(socket)}
}
