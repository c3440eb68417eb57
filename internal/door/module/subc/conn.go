package subc

import (
	"bufio"
	"net"
	"sync"
	"time"
)

// spareBuffers bounds the recycled bodies that a Conn keeps.
const spareBuffers = 16

// Conn is a connection between the daemon and a peer. One goroutine reads;
// any number may write.
type Conn struct {
	socket net.Conn
	reader *bufio.Reader
	spare  chan []byte

	// Stream data queues for bulk before it takes writing. Any other frame
	// therefore waits for one record at most, however many streams are busy.
	bulk    sync.Mutex
	writing sync.Mutex
	header  [HeaderSize]byte
}

// NewConn wraps a socket on which nothing has been exchanged yet.
func NewConn(socket net.Conn) *Conn {
	return &Conn{socket: socket, reader: bufio.NewReaderSize(socket, 16<<10), spare: make(chan []byte, spareBuffers)}
}

// Read returns the next frame, whose body is the caller's, or io.EOF between frames.
func (c *Conn) Read() (Frame, error) { return readFrame(c.reader, c.spare) }

// Recycle offers a body that nobody uses any more for a later frame of stream
// data, which spares a busy stream its garbage. Any goroutine may call it.
func (c *Conn) Recycle(body []byte) {
	select {
	case c.spare <- body:
	default:
	}
}

// Write sends f whole. It does not keep f.Body.
func (c *Conn) Write(f Frame) error {
	if f.Type == StreamData {
		c.bulk.Lock()
		defer c.bulk.Unlock()
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	parts := net.Buffers{f.AppendHeader(c.header[:0]), f.Body}
	_, err := parts.WriteTo(c.socket)
	return err
}

// SetDeadline bounds all reads and writes; the zero time lifts the bound.
func (c *Conn) SetDeadline(t time.Time) error { return c.socket.SetDeadline(t) }

// Close ends the connection and any read or write in progress.
func (c *Conn) Close() error { return c.socket.Close() }
