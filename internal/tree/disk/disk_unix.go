//go:build unix

package disk

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// HasModes says whether files here have Unix permissions.
const HasModes = true

// Dir is an open directory. Its methods may be called concurrently, except List.
type Dir struct{ fd int }

// retry repeats a call that a signal interrupted, as happens on FUSE and SMB.
func retry(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func openAt(dir int, name string, flags int) (fd int, err error) {
	err = retry(func() error {
		fd, err = unix.Openat(dir, name, flags|unix.O_RDONLY|unix.O_CLOEXEC, 0)
		return err
	})
	return fd, err
}

// Open opens the directory at path, which may lead through links.
func Open(path string) (Dir, error) {
	fd, err := openAt(unix.AT_FDCWD, path, unix.O_DIRECTORY)
	return Dir{fd}, err
}

// StatPath describes what path leads to.
func StatPath(path string) (Stat, error) {
	var st unix.Stat_t
	err := retry(func() error { return unix.Stat(path, &st) })
	return convert(&st), err
}

// Sub opens a subdirectory.
func (d Dir) Sub(name string) (Dir, error) {
	fd, err := openAt(d.fd, name, unix.O_DIRECTORY|unix.O_NOFOLLOW)
	return Dir{fd}, err
}

// Close releases the directory.
func (d Dir) Close() { _ = unix.Close(d.fd) }

// Self describes the directory itself.
func (d Dir) Self() (Stat, error) { return statOpen(d.fd) }

func statOpen(fd int) (Stat, error) {
	var st unix.Stat_t
	err := retry(func() error { return unix.Fstat(fd, &st) })
	return convert(&st), err
}

// Stat describes an entry.
func (d Dir) Stat(name string) (Stat, error) {
	var st unix.Stat_t
	err := retry(func() error { return statAt(d.fd, name, &st) })
	return convert(&st), err
}

//nolint:unconvert // the fields' types differ between systems
func convert(st *unix.Stat_t) Stat {
	s := Stat{
		Stamp:       Stamp{Size: st.Size, Modified: st.Mtim.Nano(), Changed: st.Ctim.Nano(), Inode: st.Ino},
		Device:      uint64(st.Dev),
		Kind:        Special,
		Permissions: uint16(st.Mode & 0o7777),
	}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		s.Kind, s.Linked = Regular, st.Nlink > 1
	case unix.S_IFLNK:
		s.Kind = Symlink
	case unix.S_IFDIR:
		s.Kind = Directory
	}
	return s
}

// List gives the names in the directory, in no order. Call it once per Dir.
func (d Dir) List() ([]string, error) {
	fd, err := unix.FcntlInt(uintptr(d.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), ".")
	defer f.Close()
	return f.Readdirnames(-1)
}

// Readlink gives a link's target.
func (d Dir) Readlink(name string) ([]byte, error) {
	var buffer [unix.PathMax]byte
	var n int
	err := retry(func() (err error) {
		n, err = unix.Readlinkat(d.fd, name, buffer[:])
		return err
	})
	if errors.Is(err, unix.EINVAL) {
		err = errWrongKind
	}
	return append([]byte(nil), buffer[:max(n, 0)]...), err
}

// File is a regular file, open for reading.
type File struct{ fd int }

// File opens a regular file and describes what it opened.
func (d Dir) File(name string) (File, Stat, error) {
	// Without O_NONBLOCK, a pipe put in the file's place would block forever.
	fd, err := openAt(d.fd, name, unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		return File{}, Stat{}, err
	}
	st, err := statOpen(fd)
	if err == nil && st.Kind != Regular {
		err = errWrongKind
	}
	if err != nil {
		_ = unix.Close(fd)
	}
	return File{fd}, st, err
}

// ReadAt implements io.ReaderAt.
func (f File) ReadAt(p []byte, offset int64) (int, error) {
	done := 0
	for done < len(p) {
		switch n, err := unix.Pread(f.fd, p[done:], offset+int64(done)); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return done, err
		case n == 0:
			return done, io.EOF
		default:
			done += n
		}
	}
	return done, nil
}

// Close releases the file. Call it exactly once.
func (f File) Close() { _ = unix.Close(f.fd) }
