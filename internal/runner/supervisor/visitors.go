package supervisor

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	// acceptRetry is the pause after a failure to accept, as for want of descriptors.
	acceptRetry = 100 * time.Millisecond
	// dialTimeout bounds the wait for a server in the job whose backlog is full.
	dialTimeout = 10 * time.Second
)

// accept serves the socket in the job's directory.
func (j *job) accept() {
	for {
		stream, err := j.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(acceptRetry)
			continue
		}
		go j.receive(stream)
	}
}

func (j *job) receive(stream net.Conn) {
	conn := wire.NewConn(stream, false)
	v, err := wire.Expect[visit](conn)
	switch {
	case err != nil:
	case v.Purpose == toControl:
		j.controls <- conn
		return
	case v.Purpose == toFeed:
		j.stdin.serve(conn)
	case v.Purpose == toDial:
		forward(stream.(wire.Duplex), v.Port)
	}
	_ = stream.Close()
}

// forward joins a stream to a port of the loopback, in whichever family the job listens.
func forward(stream wire.Duplex, port uint16) {
	for _, address := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
		if inside, err := net.DialTimeout("tcp", netip.AddrPortFrom(address, port).String(), dialTimeout); err == nil {
			_, _ = stream.Write([]byte{0})
			_ = wire.Join(stream, inside.(*net.TCPConn)) // Either end may reset its connection; the other sees it close.
			return
		}
	}
	_, _ = stream.Write([]byte{1})
}

// input is a job's stdin, and how much of it the job has had.
type input struct {
	mu     sync.Mutex
	to     io.WriteCloser
	taken  uint64
	closed bool
}

func (in *input) serve(conn *wire.Conn) {
	for {
		piece, err := wire.Expect[wire.Input](conn)
		if err != nil {
			return
		}
		taken, err := in.take(piece)
		var answer wire.Message = wire.Input{Offset: taken}
		if err != nil {
			answer = wire.Fail(err)
		}
		if conn.Send(answer) != nil {
			return
		}
	}
}

func (in *input) take(piece wire.Input) (uint64, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	end := piece.Offset + uint64(len(piece.Bytes))
	switch {
	case in.to == nil:
		return 0, errors.New("the job was started without input")
	case len(piece.Bytes) > 0 && piece.Offset > in.taken:
		return 0, fmt.Errorf("input at byte %d would leave a gap after byte %d", piece.Offset, in.taken)
	case len(piece.Bytes) > 0 && end > in.taken:
		if !in.closed {
			// What a job will not read is dropped, as at the end of a pipeline.
			_, _ = in.to.Write(piece.Bytes[in.taken-piece.Offset:])
		}
		in.taken = end
	}
	if piece.EOF && !in.closed {
		in.closed = true
		_ = in.to.Close()
	}
	return in.taken, nil
}
