// Package wire holds the messages between motor's own processes, and the frames that carry them.
package wire

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
)

// Kind says which message a frame holds.
type Kind uint8

// Message is a value that travels as one frame of CBOR. Its strings may hold any bytes.
type Message interface{ Kind() Kind }

// MaxFrame bounds a frame's body, before and after compression.
const MaxFrame = 64 << 20

const (
	headerSize = 6 // kind, flags, big-endian length
	flagPacked = 1
	// directSize is the size from which a body is not copied into the write buffer.
	directSize = 64 << 10
	// keptBuffer is the largest buffer that a Conn keeps between frames.
	keptBuffer = 2 << 20
)

// Conn carries frames over a stream. Any goroutine may write, and frames never interleave; one at a time may read.
type Conn struct {
	stream io.ReadWriteCloser

	in          *bufio.Reader
	body, plain []byte

	mu      sync.Mutex
	pending []byte
	written int64
	packer  *packer // nil: never compress
}

// NewConn frames a stream. With compress, frames are compressed where that pays. Either end reads both forms.
func NewConn(stream io.ReadWriteCloser, compress bool) *Conn {
	c := &Conn{stream: stream, in: bufio.NewReaderSize(stream, 16<<10)}
	if compress {
		c.packer = &packer{}
	}
	return c
}

// Close closes the stream without flushing. It may be called while others read or write.
func (c *Conn) Close() error { return c.stream.Close() }

// Send writes a message and flushes.
func (c *Conn) Send(m Message) error {
	if err := c.Write(m); err != nil {
		return err
	}
	return c.Flush()
}

// Write queues a message. It may stay in the buffer until Flush.
func (c *Conn) Write(m Message) error {
	body, err := Marshal(m)
	if err != nil {
		return err
	}
	return c.WriteData(m.Kind(), nil, body)
}

// WriteData queues a frame whose body is head followed by data. It keeps neither slice.
func (c *Conn) WriteData(kind Kind, head, data []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.packer != nil && len(head)+len(data) <= MaxFrame {
		if packed, ok := c.packer.pack(c.Codec(len(data)), head, data); ok {
			return c.frame(kind, flagPacked, nil, packed)
		}
	}
	return c.frame(kind, 0, head, data)
}

// WriteRaw is WriteData for bytes that are compressed already.
func (c *Conn) WriteRaw(kind Kind, head, data []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.frame(kind, 0, head, data)
}

func (c *Conn) frame(kind Kind, flags byte, head, data []byte) error {
	size := len(head) + len(data)
	if size > MaxFrame {
		return fmt.Errorf("a message of %d bytes is past the limit of %d", size, MaxFrame)
	}
	c.written += int64(headerSize + size)
	c.pending = append(c.pending, byte(kind), flags)
	c.pending = binary.BigEndian.AppendUint32(c.pending, uint32(size))
	c.pending = append(c.pending, head...)
	if len(data) >= directSize {
		parts := net.Buffers{c.pending, data}
		c.pending = c.pending[:0]
		_, err := parts.WriteTo(c.stream)
		return err
	}
	c.pending = append(c.pending, data...)
	if len(c.pending) >= directSize {
		return c.flush()
	}
	return nil
}

// Flush sends what is queued, in one write.
func (c *Conn) Flush() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.flush()
}

func (c *Conn) flush() error {
	if len(c.pending) == 0 {
		return nil
	}
	_, err := c.stream.Write(c.pending)
	c.pending = c.pending[:0]
	return err
}

// Written counts the bytes of all frames so far, after compression.
func (c *Conn) Written() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.written
}

// Read returns the next frame, or io.EOF if the stream ended between two frames.
func (c *Conn) Read() (Frame, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(c.in, header[:]); err != nil {
		return Frame{}, err
	}
	kind, flags, size := Kind(header[0]), header[1], binary.BigEndian.Uint32(header[2:])
	if size > MaxFrame || flags&^flagPacked != 0 {
		return Frame{}, fmt.Errorf("the peer sent a bad frame header % x", header)
	}
	c.body = slices.Grow(reuse(c.body), int(size))[:size]
	if _, err := io.ReadFull(c.in, c.body); err != nil {
		if err == io.EOF {
			err = io.ErrUnexpectedEOF
		}
		return Frame{}, err
	}
	if flags == 0 {
		return Frame{kind, c.body}, nil
	}
	var err error
	if c.plain, err = Decompress(reuse(c.plain), c.body); err != nil {
		return Frame{}, fmt.Errorf("the peer sent a bad frame: %w", err)
	}
	return Frame{kind, c.plain}, nil
}

func reuse(b []byte) []byte {
	if cap(b) > keptBuffer {
		return nil
	}
	return b[:0]
}
