// Package subc speaks version 2 of the CortexKit daemon's wire protocol: the
// connection file, the handshake, frames and control messages, for a module
// and for a consumer of modules.
package subc

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

const (
	// Version is the envelope version in every frame header.
	Version = 2
	// HeaderSize is the length of a frame header in bytes.
	HeaderSize = 21
	// MaxBody is the longest body of any frame.
	MaxBody = 64 << 20
	// MaxReply is the longest frame, header included, that the daemon passes
	// from a module to a consumer.
	MaxReply = 4 << 20
)

// Type says what a frame is for.
type Type uint8

// The frame types.
const (
	Request Type = iota
	Response
	Push
	StreamData
	StreamEnd
	Failure
	Cancel
	Ping
	Pong
	Hello
	HelloAck
	Goodbye
)

// EndsCall reports whether a frame of this type is the last of its call.
func (t Type) EndsCall() bool { return t == Response || t == StreamEnd || t == Failure }

// Flags holds a frame's priority, admission class and markers.
type Flags uint8

const (
	// Interactive is the priority of calls and of their replies.
	Interactive Flags = 0x02
	// DaemonOrigin marks an error that the daemon wrote itself.
	DaemonOrigin Flags = 0x40

	priorityMask  Flags = 0x06
	admissionMask Flags = 0x30
	sheddable     Flags = 0x20
)

// Route names one route on one connection. The zero value is the control
// channel. A reused channel has a higher epoch.
type Route struct {
	Channel uint16
	Epoch   uint32
}

// IsControl reports whether r is the control channel.
func (r Route) IsControl() bool { return r.Channel == 0 }

// Frame is one message.
type Frame struct {
	Type  Type
	Flags Flags
	Route Route
	Corr  uint64
	Body  []byte
}

// Reply returns a frame that answers f, with the flags that a module uses on
// f's channel.
func (f Frame) Reply(t Type, body []byte) Frame {
	reply := Frame{Type: t, Route: f.Route, Corr: f.Corr, Body: body}
	if !f.Route.IsControl() {
		reply.Flags = Interactive
	}
	return reply
}

// AppendHeader appends f's header to b.
func (f Frame) AppendHeader(b []byte) []byte {
	b = binary.LittleEndian.AppendUint32(b, uint32(len(f.Body)))
	b = append(b, Version, byte(f.Type), byte(f.Flags))
	b = binary.LittleEndian.AppendUint16(b, f.Route.Channel)
	b = binary.LittleEndian.AppendUint32(b, f.Route.Epoch)
	return binary.LittleEndian.AppendUint64(b, f.Corr)
}

// ErrInvalidFrame means that the peer broke the framing rules. The connection
// cannot be used again.
var ErrInvalidFrame = errors.New("invalid frame")

// readFrame reads one frame, and stream data into a buffer from spare if one
// waits there. It returns io.EOF only between frames.
func readFrame(r io.Reader, spare <-chan []byte) (Frame, error) {
	// Another version's header may be shorter than ours, so the version is
	// checked before waiting for the rest.
	const versionEnd = 5
	var header [HeaderSize]byte
	if _, err := io.ReadFull(r, header[:versionEnd]); err != nil {
		return Frame{}, err
	}
	if version := header[4]; version != Version {
		return Frame{}, fmt.Errorf("%w: envelope version %d, but this build speaks %d", ErrInvalidFrame, version, Version)
	}
	if err := readRest(r, header[versionEnd:]); err != nil {
		return Frame{}, err
	}
	length := binary.LittleEndian.Uint32(header[:])
	f := Frame{
		Type:  Type(header[5]),
		Flags: Flags(header[6]),
		Route: Route{binary.LittleEndian.Uint16(header[7:]), binary.LittleEndian.Uint32(header[9:])},
		Corr:  binary.LittleEndian.Uint64(header[13:]),
	}
	if fault := f.headerFault(length); fault != "" {
		return Frame{}, fmt.Errorf("%w: %s", ErrInvalidFrame, fault)
	}
	f.Body = []byte{}
	if f.Type == StreamData {
		select {
		case f.Body = <-spare:
		default:
		}
	}
	f.Body = slices.Grow(f.Body[:0], int(length))[:length]
	if err := readRest(r, f.Body); err != nil {
		return Frame{}, err
	}
	return f, nil
}

func (f Frame) headerFault(length uint32) string {
	switch {
	case f.Type > Goodbye:
		return fmt.Sprintf("unknown type %d", f.Type)
	case f.Flags&priorityMask == priorityMask:
		return "illegal priority"
	case f.Flags&admissionMask == admissionMask:
		return "illegal admission class"
	case f.Flags&admissionMask == sheddable && f.Type != Push && f.Type != StreamData:
		return fmt.Sprintf("type %d cannot be sheddable", f.Type)
	case length > 0 && (f.Type == Cancel || f.Type == Ping || f.Type == Pong || f.Type == Goodbye):
		return fmt.Sprintf("type %d cannot have a body", f.Type)
	case f.Route.IsControl() && f.Route.Epoch != 0:
		return "the control channel has an epoch"
	case length > MaxBody:
		return fmt.Sprintf("a body of %d bytes is over the limit of %d", length, MaxBody)
	}
	return ""
}

// readRest fills b in the middle of a message, where no end of file is clean.
func readRest(r io.Reader, b []byte) error {
	_, err := io.ReadFull(r, b)
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
