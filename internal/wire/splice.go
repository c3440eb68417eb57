package wire

import (
	"errors"
	"io"
	"sync"

	"golang.org/x/sync/errgroup"
)

// Duplex is a connection whose sending half can be closed alone, as TCP and Unix connections can.
type Duplex interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Join carries bytes both ways, passing on the end of each direction, until both have ended or one fails.
// It closes both connections.
func Join(a, b Duplex) error {
	closeBoth := func() { _, _ = a.Close(), b.Close() }
	defer closeBoth()
	var directions errgroup.Group
	for _, ends := range [][2]Duplex{{a, b}, {b, a}} {
		directions.Go(func() error {
			_, err := io.Copy(ends[0], ends[1])
			if err != nil {
				closeBoth()
			}
			// If the peer has gone, the other direction finds out once it has carried what that peer sent.
			_ = ends[0].CloseWrite()
			return err
		})
	}
	return directions.Wait()
}

// Splice is Join for a Conn that carries the bytes as frames of KindData.
func Splice(c *Conn, other Duplex) error {
	f := &framed{conn: c}
	defer f.watching.Wait()
	f.ended = func() { _ = other.Close() }
	return Join(f, other)
}

// framed is a Conn as a Duplex. An empty frame ends a direction.
type framed struct {
	conn   *Conn
	unread []byte
	// ended is called if conn ends after its last byte was read. The other direction may be silent for ever,
	// and would then never notice.
	ended    func()
	watching sync.WaitGroup
}

func (f *framed) Read(p []byte) (int, error) {
	if len(f.unread) == 0 {
		frame, err := f.conn.Read()
		switch {
		case errors.Is(err, io.EOF):
			return 0, io.ErrUnexpectedEOF
		case err != nil:
			return 0, err
		case frame.Kind != KindData:
			return 0, errors.New("the peer sent a message among forwarded bytes")
		case len(frame.Body) == 0:
			f.watching.Go(func() {
				_, _ = f.conn.Read()
				f.ended()
			})
			return 0, io.EOF
		}
		f.unread = frame.Body
	}
	n := copy(p, f.unread)
	f.unread = f.unread[n:]
	return n, nil
}

func (f *framed) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	return len(p), f.send(p)
}

func (f *framed) send(data []byte) error {
	return errors.Join(f.conn.WriteData(KindData, nil, data), f.conn.Flush())
}

func (f *framed) CloseWrite() error { return f.send(nil) }
func (f *framed) Close() error      { return f.conn.Close() }
