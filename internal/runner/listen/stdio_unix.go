//go:build unix

package listen

import (
	"bufio"
	"errors"
	"net"
	"os"
	"syscall"

	"github.com/cortexkit/ck-motor/internal/wire/mux"
)

var errNotSocket = errors.New("the runner's connection is not a Unix socket")

// sendStdio gives the resident process our stdin and stdout, so that no byte of the session passes through us.
func sendStdio(conn net.Conn) error {
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return errNotSocket
	}
	_, _, err := socket.WriteMsgUnix([]byte{'\n'}, syscall.UnixRights(syscall.Stdin, syscall.Stdout), nil)
	return err
}

// carry only waits: sshd ends a session when its command ends.
func carry(_ net.Conn, in *bufio.Reader) { awaitEnd(in) }

// receiveStdio is the other half of sendStdio. It returns the session's channel and a reader of conn. Closing the
// channel closes conn too.
func receiveStdio(conn net.Conn) (mux.Channel, *bufio.Reader, error) {
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return mux.Channel{}, nil, errNotSocket
	}
	const descriptorSize = 4
	control := make([]byte, syscall.CmsgSpace(2*descriptorSize))
	_, size, _, _, err := socket.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return mux.Channel{}, nil, err
	}
	messages, err := syscall.ParseSocketControlMessage(control[:size])
	if err != nil || len(messages) != 1 {
		return mux.Channel{}, nil, errors.Join(errors.New("the caller sent no descriptors"), err)
	}
	fds, err := syscall.ParseUnixRights(&messages[0])
	var files []*os.File
	for _, fd := range fds {
		// Only a non-blocking file can be closed under its reader.
		err = errors.Join(err, syscall.SetNonblock(fd, true))
		file := os.NewFile(uintptr(fd), "session")
		mux.Widen(file)
		files = append(files, file)
	}
	closeAll := func() {
		for _, file := range files {
			_ = file.Close()
		}
		_ = conn.Close()
	}
	if err != nil || len(files) != 2 {
		closeAll()
		return mux.Channel{}, nil, errors.Join(errors.New("the caller sent unusable descriptors"), err)
	}
	return mux.Channel{In: files[0], Out: files[1], Close: closeAll}, bufio.NewReader(conn), nil
}
