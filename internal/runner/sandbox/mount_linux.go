package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	noDevices = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV

	// parts holds, in the new root, the files that are mounted over others.
	parts    = "run/motor/parts"
	emptyDir = parts + "/empty"
)

// builder fills the new root. It names everything by descriptor, so no link leads it out of that root or a source.
type builder struct {
	Built
	root int
	// freezeLast are the file systems that hold only mount points, and become read-only when all are made.
	freezeLast []int
	// taken are the steps so far that show a directory of the host.
	taken []step
	files int
	spare bool
}

func (b *builder) take(s step) error {
	switch s.Kind {
	case link:
		dir, err := b.point(filepath.Dir(s.Target), true)
		if err != nil {
			return err
		}
		defer unix.Close(dir)
		return unix.Symlinkat(s.Source, dir, filepath.Base(s.Target))
	case file:
		return b.addFile(s.Target, s.Data)
	case hidden, frozen:
		return b.cover(s)
	case overlay:
		err := b.addOverlay(s)
		if err == nil || !s.Optional {
			return err
		}
		s.Kind, s.Source = readOnly, s.Lower[0]
	case readOnly, writable:
	}
	source, err := b.openSource(s.Source)
	if err != nil {
		return err
	}
	defer unix.Close(source)
	attributes := uint64(noDevices)
	if s.Kind == readOnly {
		attributes |= unix.MOUNT_ATTR_RDONLY
	}
	if s.Target == HomePath {
		// An earlier job may have locked itself out.
		_ = unix.Chmod(DescriptorPath(source), 0o700)
	}
	err = b.bind(source, "", s.Target, attributes)
	b.taken = append(b.taken, s)
	return err
}

// openSource opens a real path of the host, and notes which file that is.
func (b *builder) openSource(path string) (int, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return -1, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return fd, b.witness(fd, path, identityOf)
}

func (b *builder) witness(fd int, path string, describe func(string, *unix.Stat_t) Witness) error {
	var st unix.Stat_t
	err := unix.Fstat(fd, &st)
	b.Seen = append(b.Seen, describe(path, &st))
	return err
}

// open finds a path as the job would.
func (b *builder) open(target string) (int, error) {
	for {
		fd, err := unix.Openat2(b.root, target, &unix.OpenHow{
			Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS,
		})
		// A rename anywhere on the machine makes the kernel unsure of a "..".
		if !errors.Is(err, unix.EAGAIN) {
			return fd, err
		}
	}
}

func (b *builder) addFile(target, data string) error {
	b.files++
	name := parts + "/" + strconv.Itoa(b.files)
	fd, err := unix.Openat(b.root, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), name)
	_, err = f.WriteString(data)
	return errors.Join(err, f.Close(), b.bind(b.root, name, target, unix.MOUNT_ATTR_RDONLY))
}

func (b *builder) cover(s step) error {
	fd, err := b.open(s.Target)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EACCES) {
		return nil // out of the job's reach already
	} else if err != nil {
		return err
	}
	defer unix.Close(fd)
	switch {
	case s.Kind == frozen:
		return b.bindOn(fd, "", fd, unix.MOUNT_ATTR_RDONLY)
	case fileType(fd) == unix.S_IFDIR:
		return b.bindOn(b.root, emptyDir, fd, unix.MOUNT_ATTR_RDONLY)
	}
	return b.addFile(s.Target, "")
}

func (b *builder) addOverlay(s step) error {
	var layers []string
	for _, path := range slices.Concat([]string{s.Source + "/upper", s.Source + "/work"}, s.Lower) {
		fd, err := b.openSource(path)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		layers = append(layers, DescriptorPath(fd))
	}
	// Without "volatile", every unmount would flush the whole disk. It leaves a mark that forbids the next mount.
	if err := os.RemoveAll(layers[1] + "/work/incompat"); err != nil {
		return err
	}
	mount, err := newFileSystem("overlay", noDevices,
		"upperdir="+layers[0], "workdir="+layers[1], "lowerdir="+strings.Join(layers[2:], ":"), "userxattr", "volatile")
	if err != nil {
		return err
	}
	b.overlays = append(b.overlays, mount)
	err = b.attach(mount, s.Target)
	b.taken = append(b.taken, s)
	return err
}

// newFileSystem returns a mount that is attached nowhere yet.
func newFileSystem(kind string, attributes int, options ...string) (int, error) {
	fs, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, fmt.Errorf("%s: %w", kind, err)
	}
	defer unix.Close(fs)
	for _, option := range append(options, "source="+kind) {
		if key, value, ok := strings.Cut(option, "="); ok {
			err = unix.FsconfigSetString(fs, key, value)
		} else {
			err = unix.FsconfigSetFlag(fs, key)
		}
		if err != nil {
			return -1, fmt.Errorf("%s with %s: %w", kind, option, err)
		}
	}
	if err := unix.FsconfigCreate(fs); err != nil {
		return -1, fmt.Errorf("%s: %w", kind, err)
	}
	return unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, attributes)
}

func restrict(mount int, attributes uint64, flags uint) error {
	return unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH|flags, &unix.MountAttr{Attr_set: attributes})
}

// cloneTree copies the mounts at and below name in dir, or dir itself, and restricts them all.
func cloneTree(dir int, name string, attributes uint64) (int, error) {
	tree, err := unix.OpenTree(dir, name, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_EMPTY_PATH)
	if err != nil || attributes == 0 {
		return tree, err
	}
	return tree, restrict(tree, attributes, unix.AT_RECURSIVE)
}

func (b *builder) bind(dir int, name, target string, attributes uint64) error {
	tree, err := cloneTree(dir, name, attributes)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	return b.attach(tree, target)
}

func (b *builder) bindOn(dir int, name string, point int, attributes uint64) error {
	tree, err := cloneTree(dir, name, attributes)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	return attachOn(tree, point)
}

func (b *builder) attach(mount int, target string) error {
	point, err := b.point(target, fileType(mount) == unix.S_IFDIR)
	if err != nil {
		return err
	}
	err = attachOn(mount, point)
	if outer, hostPath := b.holder(filepath.Dir(target)); outer.Kind == writable {
		// Removing the host's directory would undo the mount. The descriptor stays open, so that no other gets its number.
		hostPath = filepath.Join(hostPath, filepath.Base(target))
		return errors.Join(err, b.witness(point, hostPath, identityOf))
	}
	return errors.Join(err, unix.Close(point))
}

func attachOn(mount, point int) error {
	return unix.MoveMount(mount, "", point, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

func fileType(fd int) uint32 {
	var st unix.Stat_t
	_ = unix.Fstat(fd, &st) // on failure the type is none
	return st.Mode & unix.S_IFMT
}

// holder returns the innermost step that shows target, and where that is on the host; or a read-only step of nothing.
func (b *builder) holder(target string) (step, string) {
	for _, s := range slices.Backward(b.taken) {
		if within(target, s.Target) {
			return s, filepath.Join(s.Source, target[len(s.Target):])
		}
	}
	return step{}, ""
}

// point opens the directory or file at target for something to be mounted on, and makes it if need be.
func (b *builder) point(target string, dir bool) (int, error) {
	suits := func(fd int) bool {
		kind := fileType(fd)
		return kind != unix.S_IFLNK && (kind == unix.S_IFDIR) == dir
	}
	outer, _ := b.holder(filepath.Dir(target))
	// Only links that no job can have made are followed.
	if outer.Kind == readOnly {
		if fd, err := b.open(target); err == nil && suits(fd) {
			return fd, nil
		} else if err == nil {
			_ = unix.Close(fd)
		}
	}
	parent, err := b.point(filepath.Dir(target), true)
	if err != nil {
		return -1, err
	}
	defer unix.Close(parent)
	name := filepath.Base(target)
	const flags = unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC
	fd, err := unix.Openat(parent, name, flags, 0)
	obstructed := err == nil
	if obstructed && suits(fd) {
		return fd, nil
	} else if obstructed {
		_ = unix.Close(fd)
	}

	var fs unix.Statfs_t
	switch {
	case unix.Fstatfs(parent, &fs) == nil && fs.Flags&unix.ST_RDONLY != 0:
		if parent, err = b.unfold(parent, filepath.Dir(target), name); err != nil {
			return -1, err
		}
	case b.spare && outer.Kind == writable && outer.Target != HomePath:
		return -1, fmt.Errorf("%s is not there yet", target)
	case obstructed && !within(outer.Target, HomePath):
		return -1, fmt.Errorf("something else is at %s", target)
	case obstructed:
		if err := os.RemoveAll(DescriptorPath(parent) + "/" + name); err != nil {
			return -1, err
		}
	}
	if err := makePoint(parent, name, dir); err != nil && !errors.Is(err, unix.EEXIST) {
		return -1, &os.PathError{Op: "make", Path: target, Err: err}
	}
	return unix.Openat(parent, name, flags, 0)
}

func makePoint(parent int, name string, dir bool) error {
	if dir {
		return unix.Mkdirat(parent, name, 0o755)
	}
	return unix.Mknodat(parent, name, unix.S_IFREG|0o644, 0)
}

// unfold makes room in a read-only directory, as for a caller's checkout under /usr. It covers the directory with
// one of its own, which it returns, and mounts there each entry but the one to omit.
func (b *builder) unfold(dir int, target, omit string) (int, error) {
	entries, err := os.ReadDir(DescriptorPath(dir))
	if err != nil && !errors.Is(err, unix.EACCES) {
		return -1, err
	}
	if _, hostPath := b.holder(target); len(entries) > 0 {
		if err := b.witness(dir, hostPath, contentOf); err != nil {
			return -1, err
		}
	}
	cover, err := newFileSystem("tmpfs", noDevices, "mode=755")
	if err != nil {
		return -1, err
	}
	b.freezeLast = append(b.freezeLast, cover)
	if err := attachOn(cover, dir); err != nil {
		return -1, err
	}
	for _, entry := range entries {
		if entry.Name() != omit {
			if err := b.copyEntry(dir, cover, entry); err != nil {
				return -1, &os.PathError{Op: "mount", Path: filepath.Join(target, entry.Name()), Err: err}
			}
		}
	}
	return cover, nil
}

func (b *builder) copyEntry(from, to int, entry os.DirEntry) error {
	name := entry.Name()
	if entry.Type() == os.ModeSymlink {
		text, err := os.Readlink(DescriptorPath(from) + "/" + name)
		if err != nil {
			return err
		}
		return unix.Symlinkat(text, to, name)
	}
	if err := makePoint(to, name, entry.IsDir()); err != nil {
		return err
	}
	point, err := unix.Openat(to, name, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(point)
	return b.bindOn(from, name, point, 0)
}
