package disk

import (
	"os"
	"path/filepath"
	"strings"
	"unsafe"

	"golang.org/x/sys/windows"
)

// HasModes says whether files here have Unix permissions. Here every entry
// shows the usual ones: 644 for a file and 755 for a directory.
const HasModes = false

// Dir is a directory, held by its path in the form that has no length limit.
type Dir struct{ path string }

// Open opens the directory at path, which may lead through links.
func Open(path string) (Dir, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return Dir{}, err
	}
	if !strings.HasPrefix(path, `\\`) {
		path = `\\?\` + path
	}
	d := Dir{path}
	_, err = d.Self()
	return d, err
}

// StatPath describes what path leads to.
func StatPath(path string) (Stat, error) { return stat(path, 0) }

func (d Dir) join(name string) string { return d.path + `\` + name }

// Sub opens a subdirectory.
func (d Dir) Sub(name string) (Dir, error) {
	st, err := d.Stat(name)
	if err == nil && st.Kind != Directory {
		err = errWrongKind
	}
	return Dir{d.join(name)}, err
}

// Close releases the directory.
func (Dir) Close() {}

// Local is false: Windows may update a directory's times late.
func (Dir) Local() bool { return false }

// Self describes the directory itself.
func (d Dir) Self() (Stat, error) { return StatPath(d.path) }

// Stat describes an entry.
func (d Dir) Stat(name string) (Stat, error) {
	return stat(d.join(name), windows.FILE_FLAG_OPEN_REPARSE_POINT)
}

func open(path string, access, flags uint32) (windows.Handle, Stat, error) {
	wide, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return 0, Stat{}, err
	}
	const share = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	h, err := windows.CreateFile(wide, access, share, nil, windows.OPEN_EXISTING, flags|windows.FILE_FLAG_BACKUP_SEMANTICS, 0)
	if err != nil {
		return 0, Stat{}, err
	}
	st, err := statOpen(h)
	if err != nil {
		_ = windows.CloseHandle(h)
	}
	return h, st, err
}

func stat(path string, flags uint32) (Stat, error) {
	h, st, err := open(path, windows.FILE_READ_ATTRIBUTES, flags)
	if err != nil {
		return Stat{}, err
	}
	return st, windows.CloseHandle(h)
}

// statOpen asks the system itself because os.Stat leaves out the change time,
// the only one that a program cannot put back by accident.
func statOpen(h windows.Handle) (Stat, error) {
	var info windows.ByHandleFileInformation
	if err := windows.GetFileInformationByHandle(h, &info); err != nil {
		return Stat{}, err
	}
	var basic struct {
		_                [2]int64
		written, changed windows.Filetime
		_                int64
	}
	if err := windows.GetFileInformationByHandleEx(h, windows.FileBasicInfo, (*byte)(unsafe.Pointer(&basic)), uint32(unsafe.Sizeof(basic))); err != nil {
		return Stat{}, err
	}
	st := Stat{
		Stamp: Stamp{
			Size:     int64(info.FileSizeHigh)<<32 | int64(info.FileSizeLow),
			Modified: basic.written.Nanoseconds(),
			Changed:  basic.changed.Nanoseconds(),
			Inode:    uint64(info.FileIndexHigh)<<32 | uint64(info.FileIndexLow),
		},
		Device: uint64(info.VolumeSerialNumber), Kind: Regular, Permissions: 0o644,
	}
	switch {
	case info.FileAttributes&windows.FILE_ATTRIBUTE_REPARSE_POINT != 0:
		st.Kind = Symlink
	case info.FileAttributes&windows.FILE_ATTRIBUTE_DIRECTORY != 0:
		st.Kind, st.Permissions = Directory, 0o755
	}
	return st, nil
}

// List gives the names in the directory, in no order.
func (d Dir) List() ([]string, error) {
	f, err := os.Open(d.path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(-1)
}

// Readlink gives a link's target, with slashes.
func (d Dir) Readlink(name string) ([]byte, error) {
	target, err := os.Readlink(d.join(name))
	return []byte(filepath.ToSlash(target)), err
}

// File is a regular file, open for reading.
type File struct{ file *os.File }

// File opens a regular file and describes what it opened.
func (d Dir) File(name string) (File, Stat, error) {
	h, st, err := open(d.join(name), windows.GENERIC_READ, windows.FILE_FLAG_OPEN_REPARSE_POINT)
	if err != nil {
		return File{}, Stat{}, err
	}
	if st.Kind != Regular {
		_ = windows.CloseHandle(h)
		return File{}, Stat{}, errWrongKind
	}
	return File{os.NewFile(uintptr(h), name)}, st, nil
}

// ReadAt implements io.ReaderAt.
func (f File) ReadAt(p []byte, offset int64) (int, error) { return f.file.ReadAt(p, offset) }

// Close releases the file. Call it exactly once.
func (f File) Close() { _ = f.file.Close() }
