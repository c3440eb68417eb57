package wire

import (
	"context"
	"fmt"
	"math"
	"sync"

	"github.com/fxamacker/cbor/v2"
)

// Frame is one message as it arrived. Body is valid until the next Read.
type Frame struct {
	Kind Kind
	Body []byte
}

// Decode fills in m, a pointer to the message that the frame should hold. m does not alias Body.
// A Failure in its place is returned as the error.
func (f Frame) Decode(m Message) error {
	switch f.Kind {
	case m.Kind():
		return Unmarshal(f.Body, m)
	case KindFailure:
		var failure Failure
		if err := Unmarshal(f.Body, &failure); err != nil {
			return err
		}
		return failure.Err()
	}
	return fmt.Errorf("the peer sent message %d in place of %T", f.Kind, m)
}

// Pointer is a pointer to a message T, as Decode needs one.
type Pointer[T any] interface {
	*T
	Message
}

// Handle decodes the T that a frame should hold, and passes it to serve.
func Handle[T any, P Pointer[T]](ctx context.Context, frame Frame, serve func(context.Context, T) error) error {
	var m T
	if err := frame.Decode(P(&m)); err != nil {
		return err
	}
	return serve(ctx, m)
}

// Expect reads the next frame, which must hold a T.
func Expect[T any, P Pointer[T]](c *Conn) (T, error) {
	var m T
	frame, err := c.Read()
	if err == nil {
		err = frame.Decode(P(&m))
	}
	return m, err
}

// The options are constant and valid, so building the modes cannot fail.
var (
	encoding = sync.OnceValue(func() cbor.EncMode {
		mode, _ := cbor.EncOptions{String: cbor.StringToByteString, Time: cbor.TimeRFC3339Nano}.EncMode()
		return mode
	})
	decoding = sync.OnceValue(func() cbor.DecMode {
		mode, _ := cbor.DecOptions{
			ByteStringToString: cbor.ByteStringToStringAllowed,
			MaxArrayElements:   math.MaxInt32,
			MaxMapPairs:        math.MaxInt32,
		}.DecMode()
		return mode
	})
)

// Marshal encodes a value as frames do. motor's private files use it too.
func Marshal(v any) ([]byte, error) { return encoding().Marshal(v) }

// Unmarshal is the inverse of Marshal.
func Unmarshal(data []byte, v any) error { return decoding().Unmarshal(data, v) }
