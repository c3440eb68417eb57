// Package disk reads directories without following symbolic links, at the
// least cost that each system allows. A name is one entry of an open directory.
// Only Stat also takes a relative path, on the way along which it does follow links.
package disk

import (
	"errors"
	"io/fs"
	"syscall"
	"time"
)

// Kind is the type of a directory entry. Zero means absent.
type Kind uint8

// The kinds. Special is a socket, pipe or device.
const (
	Regular Kind = iota + 1
	Symlink
	Directory
	Special
)

// Stamp is what changes when a file's content does. Times are nanoseconds
// since 1970.
type Stamp struct {
	Size, Modified, Changed int64
	Inode                   uint64
}

// Stat describes a directory entry.
type Stat struct {
	Stamp
	Device uint64
	Kind   Kind
	// Linked is true if the file has other hard links.
	Linked bool
	// Permissions is the low twelve bits of the mode; see HasModes.
	Permissions uint16
}

// Settled reports whether any write after now is sure to change the stamp. It
// is not while the file system's clock may still show the time of the last
// write. local says that this machine's clock is the one that stamps files.
func (s Stamp) Settled(now time.Time, local bool) bool {
	grain := 25 * time.Millisecond // above a kernel tick, on Windows too
	if !local || s.Changed%int64(time.Second) == 0 {
		grain = 3 * time.Second // FAT counts in steps of two seconds
	}
	return s.Changed < now.Add(-grain).UnixNano()
}

// Vanished reports whether err means that an entry is gone, or is no longer of
// the kind that the call was for.
func Vanished(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) ||
		errors.Is(err, syscall.ELOOP) || errors.Is(err, errWrongKind)
}

var errWrongKind = errors.New("it was replaced by another kind of file")
