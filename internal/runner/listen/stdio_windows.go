package listen

import (
	"bufio"
	"io"
	"net"
	"os"

	"github.com/cortexkit/ck-motor/internal/wire/mux"
)

// sendStdio sends nothing: the session is copied through the pipe.
func sendStdio(net.Conn) error { return nil }

// carry copies the session both ways until either ends. The process then exits, which ends the other copy.
func carry(conn net.Conn, in *bufio.Reader) {
	const bufferSize = 256 << 10
	ended := make(chan struct{}, 2)
	pump := func(to io.Writer, from io.Reader) {
		// The wrappers hide ReadFrom and WriteTo, which would copy through small buffers of their own.
		_, _ = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, bufferSize))
		ended <- struct{}{}
	}
	go pump(conn, os.Stdin)
	go pump(os.Stdout, in)
	<-ended
}

// receiveStdio returns the session's channel, which is conn itself, and the reader of conn that it uses.
func receiveStdio(conn net.Conn) (mux.Channel, *bufio.Reader, error) {
	in := bufio.NewReader(conn)
	return mux.Channel{In: in, Out: conn, Close: func() { _ = conn.Close() }}, in, nil
}
