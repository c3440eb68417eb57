package resident

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// withShortAddress names the directory by a temporary link. That goes in /tmp
// because $TMPDIR is itself long here.
func (p Place) withShortAddress(use func(address string) error) error {
	dir, err := os.MkdirTemp("/tmp", "ck-motor-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	link := filepath.Join(dir, "d")
	if err := os.Symlink(p.Dir, link); err != nil {
		return err
	}
	return use(filepath.Join(link, p.Name+".sock"))
}

func socketPeer(fd int) (peer, error) {
	credentials, err := unix.GetsockoptXucred(fd, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return peer{}, err
	}
	pid, _ := unix.GetsockoptInt(fd, unix.SOL_LOCAL, unix.LOCAL_PEERPID) // A peer that has closed has none.
	return peer{uid: int(credentials.Uid), pid: pid}, nil
}
