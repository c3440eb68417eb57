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

// Splice carries bytes between c, as frames of KindData, and a connection until both directions have ended
// or one fails. It closes both.
func Splice(c *Conn, other Duplex) error {
	closeBoth := func() { _, _ = c.Close(), other.Close() }
	var watching sync.WaitGroup
	defer watching.Wait()
	defer closeBoth()
	orClose := func(err error) error {
		if err != nil {
			closeBoth()
		}
		return err
	}
	var directions errgroup.Group
	directions.Go(func() error { return orClose(spliceOut(c, other)) })
	directions.Go(func() error {
		err := orClose(spliceIn(c, other))
		// The other direction may be silent for ever, and would then never notice that c has ended.
		watching.Go(func() {
			_, _ = c.Read()
			closeBoth()
		})
		return err
	})
	return directions.Wait()
}

func spliceIn(c *Conn, to Duplex) error {
	for {
		frame, err := c.Read()
		switch {
		case err != nil:
			return err
		case frame.Kind != KindData:
			return errors.New("the peer sent a message among forwarded bytes")
		case len(frame.Body) == 0:
			return to.CloseWrite()
		}
		if _, err := to.Write(frame.Body); err != nil {
			return err
		}
	}
}

func spliceOut(c *Conn, from Duplex) error {
	send := func(data []byte) error { return errors.Join(c.WriteData(KindData, nil, data), c.Flush()) }
	buffer := make([]byte, directSize)
	for {
		n, err := from.Read(buffer)
		if n > 0 {
			if err := send(buffer[:n]); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return send(nil)
		} else if err != nil {
			return err
		}
	}
}
