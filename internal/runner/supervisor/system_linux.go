package supervisor

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
	"golang.org/x/sys/unix"
)

const socketName = "supervisor"

func socketPair() (a, b *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	return os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket"), nil
}

// unixConn takes over f.
func unixConn(f *os.File) (*net.UnixConn, error) {
	defer f.Close()
	conn, err := net.FileConn(f)
	if err != nil {
		return nil, err
	}
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, errors.Join(errors.New("not a Unix socket"), conn.Close())
	}
	return socket, nil
}

func sendDescriptors(socket *net.UnixConn, fds ...int) error {
	_, _, err := socket.WriteMsgUnix([]byte{0}, unix.UnixRights(fds...), nil)
	return err
}

// receiveDescriptors returns from one to four, closed on exec.
func receiveDescriptors(socket *net.UnixConn) ([]int, error) {
	control := make([]byte, unix.CmsgSpace(4*4))
	n, size, _, _, err := socket.ReadMsgUnix(make([]byte, 1), control)
	if n <= 0 {
		return nil, errors.Join(io.EOF, err)
	}
	messages, err := unix.ParseSocketControlMessage(control[:size])
	if err != nil || len(messages) != 1 {
		return nil, errors.Join(errors.New("no descriptor arrived"), err)
	}
	return unix.ParseUnixRights(&messages[0])
}

func openDir(path string) (int, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return fd, nil
}

// lockDir does not wait. The lock goes with the descriptor, also while that is on its way through a socket.
func lockDir(path string, how int) (int, error) {
	fd, err := openDir(path)
	if err != nil {
		return -1, err
	}
	if err := unix.Flock(fd, how|unix.LOCK_NB); err != nil {
		return -1, errors.Join(&os.PathError{Op: "lock", Path: path, Err: err}, unix.Close(fd))
	}
	return fd, nil
}

// supervised reports whether a supervisor has, or may yet get, the job in dir.
func supervised(dir string) bool {
	fd, err := lockDir(dir, unix.LOCK_SH)
	if err != nil {
		return !errors.Is(err, unix.ENOENT)
	}
	_ = unix.Close(fd)
	return false
}

func listenForRunner(dir string) (net.Listener, error) {
	return net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(dir, socketName)})
}

// dialSupervisor goes through a descriptor, since a socket's path is limited to 107 bytes.
func dialSupervisor(dir string) (net.Conn, error) {
	fd, err := openDir(dir)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	return net.Dial("unix", filepath.Join(sandbox.DescriptorPath(fd), socketName))
}

// peer is a handle on a process, which no other can take over.
type peer struct{ pidfd *os.File }

func newPeer(pidfd int) peer {
	_ = unix.SetNonblock(pidfd, true) // so that waiting takes no thread
	return peer{os.NewFile(uintptr(pidfd), "pidfd")}
}

// peerOf returns the process that listens at the other end of a connection.
func peerOf(stream net.Conn) (peer, error) {
	var credentials *unix.Ucred
	err := net.ErrClosed
	withDescriptor(stream.(*net.UnixConn), func(fd uintptr) { credentials, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err != nil {
		return peer{}, err
	}
	pidfd, err := unix.PidfdOpen(int(credentials.Pid), 0)
	if err != nil {
		return peer{}, err
	}
	return newPeer(pidfd), nil
}

// withDescriptor calls use unless f is closed.
func withDescriptor(f syscall.Conn, use func(fd uintptr)) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(use)
	}
}

func hasExited(pidfd uintptr) bool {
	for {
		if n, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0); !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

func (p peer) exited() bool {
	exited := true
	withDescriptor(p.pidfd, func(pidfd uintptr) { exited = hasExited(pidfd) })
	return exited
}

// await returns true when the process has exited, which the first of a PID namespace does last; or false when the
// handle is closed.
func (p peer) await() bool {
	raw, err := p.pidfd.SyscallConn()
	return err == nil && raw.Read(hasExited) == nil
}

func (p peer) kill() {
	withDescriptor(p.pidfd, func(pidfd uintptr) { _ = unix.PidfdSendSignal(int(pidfd), unix.SIGKILL, nil, 0) })
}

func (p peer) close() { _ = p.pidfd.Close() }
