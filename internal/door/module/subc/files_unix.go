//go:build unix

package subc

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"
)

const maxNonce = 4096

func checkPrivate(info fs.FileInfo) error {
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || int(stat.Uid) != os.Geteuid() {
		return errors.New("it belongs to another user")
	}
	if mode := info.Mode().Perm(); mode&0o077 != 0 {
		return fmt.Errorf("mode %04o opens the daemon's key to others; it must be 0600", mode)
	}
	return nil
}

// inherited resolves "<fd>:<inode>" to a descriptor of the given file type,
// and reports whether the inode matches. It makes no os.File, whose finalizer
// would close a descriptor that turns out to be someone else's.
func inherited(name string, fileType uint32) (fd int, sameInode bool, err error) {
	fdText, inodeText, _ := strings.Cut(name, ":")
	fd, fdErr := strconv.Atoi(fdText)
	inode, inodeErr := strconv.ParseUint(inodeText, 10, 64)
	if fdErr != nil || inodeErr != nil {
		return 0, false, errors.New("expected <descriptor>:<inode>")
	}
	var stat syscall.Stat_t
	if err := syscall.Fstat(fd, &stat); err != nil {
		return 0, false, err
	}
	if uint32(stat.Mode)&syscall.S_IFMT != fileType { //nolint:unconvert // Mode is narrower on macOS.
		return 0, false, errors.New("the descriptor is of the wrong kind")
	}
	return fd, stat.Ino == inode, nil
}

func readNonce(name string) (string, error) {
	fd, sameInode, err := inherited(name, syscall.S_IFIFO)
	if err != nil {
		return "", err
	}
	if !sameInode {
		return "", errors.New("the descriptor is another pipe")
	}
	pipe := os.NewFile(uintptr(fd), "launch nonce")
	defer pipe.Close()
	nonce, err := io.ReadAll(io.LimitReader(pipe, maxNonce))
	if err == nil && len(nonce) == 0 {
		err = errors.New("the pipe is empty")
	}
	return string(nonce), err
}

// withholdSocket keeps child processes from inheriting the named socket, if
// there is one. macOS may report its inode as 0, so that is not compared.
func withholdSocket(name string) {
	if fd, _, err := inherited(name, syscall.S_IFSOCK); err == nil {
		syscall.CloseOnExec(fd)
	}
}
