package disk

import (
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// statAt is unix.Fstatat without its copy of the name on the heap: a scan calls
// it once per file.
func statAt(dir int, name string, st *unix.Stat_t) error {
	var terminated [unix.NAME_MAX + 1]byte
	if copy(terminated[:], name) == len(terminated) {
		return unix.Fstatat(dir, name, st, unix.AT_SYMLINK_NOFOLLOW)
	}
	//nolint:gosec // pointers converted in the call itself, as package unsafe allows
	_, _, errno := unix.Syscall6(unix.SYS_NEWFSTATAT, uintptr(dir), uintptr(unsafe.Pointer(&terminated)),
		uintptr(unsafe.Pointer(st)), unix.AT_SYMLINK_NOFOLLOW, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

// Local reports whether the directory is on a file system known to be written
// by this kernel alone and to keep Unix times. Only there do watches, and a
// directory's own stamp, tell of every change.
func (d Dir) Local() bool {
	const zfsMagic = 0x2fc12fc1
	var st unix.Statfs_t
	if unix.Fstatfs(d.fd, &st) != nil {
		return false
	}
	switch st.Type {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC,
		unix.BCACHEFS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, zfsMagic:
		return true
	}
	return false
}

// Alias is a path that leads to this very directory while it is open.
func (d Dir) Alias() string { return "/proc/self/fd/" + strconv.Itoa(d.fd) }
