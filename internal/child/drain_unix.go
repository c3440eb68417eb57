//go:build unix

package child

import (
	"errors"
	"io"
	"os"
	"syscall"
)

// drain copies what a non-blocking pipe holds, without waiting for more.
func drain(to io.Writer, pipe *os.File) error {
	// No pipe holds more, and a process left behind might write without end.
	const capacity = 1 << 20
	raw, err := pipe.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	err = raw.Control(func(fd uintptr) {
		buf := make([]byte, 8<<10)
		for total := 0; total < capacity && failure == nil; {
			n, _ := syscall.Read(int(fd), buf)
			if n <= 0 {
				return
			}
			total += n
			_, failure = to.Write(buf[:n])
		}
	})
	return errors.Join(err, failure)
}
