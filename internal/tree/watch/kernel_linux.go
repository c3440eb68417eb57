package watch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/cortexkit/ck-motor/internal/tree/disk"
)

// The events that make up each Op. A write through a memory map shows only as
// the closing of the file.
const (
	writeEvents  = unix.IN_MODIFY | unix.IN_CLOSE_WRITE
	createEvents = unix.IN_CREATE | unix.IN_MOVED_TO
	removeEvents = unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_DELETE_SELF | unix.IN_MOVE_SELF
)

// kernel is an inotify instance.
type kernel struct {
	fd, stop int
	buffer   []byte
}

func openKernel() (*kernel, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("start inotify (see fs.inotify.max_user_instances): %w", err)
	}
	stop, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("start inotify: %w", err)
	}
	return &kernel{fd: fd, stop: stop, buffer: make([]byte, 64<<10)}, nil
}

// allowance is the number of watches that the user may hold.
func (*kernel) allowance() int {
	text, _ := os.ReadFile("/proc/sys/fs/inotify/max_user_watches")
	if n, err := strconv.Atoi(string(bytes.TrimSpace(text))); err == nil {
		return n
	}
	return math.MaxInt32
}

func (k *kernel) add(dir disk.Dir) (int32, error) {
	const mask = writeEvents | createEvents | removeEvents | unix.IN_ATTRIB | unix.IN_EXCL_UNLINK | unix.IN_ONLYDIR
	id, err := unix.InotifyAddWatch(k.fd, dir.Alias(), mask)
	if errors.Is(err, unix.ENOSPC) {
		err = errNoRoom
	}
	return int32(id), err
}

// remove fails only for a watch that the kernel has already ended.
func (k *kernel) remove(id int32) { _, _ = unix.InotifyRmWatch(k.fd, uint32(id)) }

// read passes on the events queued when it was called, and reports whether
// those were all that happened. Stopping there keeps a busy writer from
// holding up the caller.
func (k *kernel) read(event func(id int32, name []byte, op Op)) bool {
	queued, err := unix.IoctlGetInt(k.fd, unix.TIOCINQ) // FIONREAD
	complete := err == nil
	for queued > 0 {
		n, err := unix.Read(k.fd, k.buffer)
		if err != nil {
			return false
		}
		queued -= n
		for rest := k.buffer[:n]; len(rest) > 0; {
			id, mask := binary.NativeEndian.Uint32(rest), binary.NativeEndian.Uint32(rest[4:])
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(rest[12:])
			name := bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00")
			rest = rest[end:]
			complete = complete && mask&unix.IN_Q_OVERFLOW == 0
			event(int32(id), name, opOf(mask))
		}
	}
	return complete
}

func opOf(mask uint32) Op {
	switch {
	case mask&writeEvents != 0:
		return Written
	case mask&createEvents != 0:
		return Created
	case mask&(removeEvents|unix.IN_IGNORED|unix.IN_UNMOUNT) != 0:
		return Removed
	}
	return 0
}

// wait blocks until there are events, and returns false once interrupted. It
// lets events gather for a moment, so that a build does not wake it for each
// write; Drain never waits for it.
func (k *kernel) wait() bool {
	const gatherMillis = 10
	fds := []unix.PollFd{{Fd: int32(k.stop), Events: unix.POLLIN}, {Fd: int32(k.fd), Events: unix.POLLIN}}
	_, _ = unix.Poll(fds, -1) // an early return costs one empty read
	_, _ = unix.Poll(fds[:1], gatherMillis)
	return fds[0].Revents == 0
}

func (k *kernel) interrupt() { _, _ = unix.Write(k.stop, binary.NativeEndian.AppendUint64(nil, 1)) }

func (k *kernel) close() {
	_ = unix.Close(k.fd)
	_ = unix.Close(k.stop)
}
