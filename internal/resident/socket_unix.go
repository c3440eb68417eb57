//go:build unix

package resident

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"syscall"
)

// maxSocketPath is what fits in a socket address on macOS, the tighter system.
const maxSocketPath = 103

// makePrivate makes dir, or checks that it is ours and closes it to others.
func makePrivate(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	stat, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if owner, ok := stat.Sys().(*syscall.Stat_t); !ok || int(owner.Uid) != os.Geteuid() {
		return fmt.Errorf("%s belongs to another user; remove it or change its owner", dir)
	}
	if stat.Mode().Perm() != 0o700 {
		return os.Chmod(dir, 0o700) // A directory needs its search bit.
	}
	return nil
}

// withAddress calls use with a path of the socket that fits in an address.
func (p Place) withAddress(use func(address string) error) error {
	if path := p.file(".sock"); len(path) <= maxSocketPath {
		return use(path)
	}
	return p.withShortAddress(use)
}

func (p Place) reach(ctx context.Context) (net.Conn, error) {
	var conn net.Conn
	err := p.withAddress(func(address string) (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", address)
		return err
	})
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return nil, ErrAbsent
	}
	return conn, err
}

func (p Place) listen() (net.Listener, error) {
	if err := os.Remove(p.file(".sock")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var listener *net.UnixListener
	err := p.withAddress(func(address string) (err error) {
		listener, err = net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: address})
		return err
	})
	if err != nil {
		return nil, err
	}
	// By the time we close, the name may be a successor's: the directory can
	// have been deleted and made again. A dead socket left behind does no harm.
	listener.SetUnlinkOnClose(false)
	return ownListener{listener}, nil
}

// ownListener drops connections from other users.
type ownListener struct{ net.Listener }

func (l ownListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if checkPeer(conn) == nil {
			return conn, nil
		}
		_ = conn.Close()
	}
}

// peer is the process at the other end of a socket.
type peer struct{ uid, pid int }

func peerOf(conn net.Conn) (p peer, err error) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return p, errors.New("not a socket")
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return p, err
	}
	if err := raw.Control(func(fd uintptr) { p, err = socketPeer(int(fd)) }); err != nil {
		return p, err
	}
	return p, err
}

func checkPeer(conn net.Conn) error {
	p, err := peerOf(conn)
	if err == nil && p.uid != os.Geteuid() {
		return fmt.Errorf("the other end belongs to user %d, not to this one", p.uid)
	}
	return err
}

// PeerPID returns the ID of the process that a connection from Dial leads to, or 0 if that cannot be told.
func PeerPID(conn net.Conn) int {
	p, _ := peerOf(conn)
	return p.pid
}
