package resident

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// withShortAddress names the directory by a descriptor.
func (p Place) withShortAddress(use func(address string) error) error {
	dir, err := os.Open(p.Dir)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s.sock", dir.Fd(), p.Name))
}

func socketPeer(fd int) (peer, error) {
	credentials, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return peer{}, err
	}
	return peer{uid: int(credentials.Uid), pid: int(credentials.Pid)}, nil
}
