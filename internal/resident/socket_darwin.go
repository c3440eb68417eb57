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

func peerUID(fd int) (uint32, error) {
	peer, err := unix.GetsockoptXucred(fd, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return 0, err
	}
	return peer.Uid, nil
}
