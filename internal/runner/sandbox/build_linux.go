package sandbox

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// Attributes start the process that will Build the plan, as the first of its new namespaces.
func (p *Plan) Attributes() *syscall.SysProcAttr {
	// Go makes a full copy of the parent for a new user namespace, because it may have to write the child's ID maps
	// meanwhile. Build writes them itself, so the child can borrow the parent's memory as any other does.
	flags := unix.CLONE_VM | unix.CLONE_VFORK | unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC
	if !p.HostNetwork {
		flags |= unix.CLONE_NEWNET
	}
	return &syscall.SysProcAttr{
		Setsid:     true,
		Cloneflags: uintptr(flags),
		AmbientCaps: []uintptr{
			unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SETPCAP, unix.CAP_SYS_RESOURCE,
			// An overlay copies files up with these.
			unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER,
		},
	}
}

// Built is a sandbox that the calling process is inside.
type Built struct {
	// Seen tells the runner when a mount is no longer what its path names.
	Seen Witnesses

	overlays []int
}

// Build moves the calling process, which was started with the plan's Attributes, into the sandbox.
// After an error the process must exit.
func Build(p *Plan) (*Built, error) {
	if os.Getpid() != 1 {
		return nil, errors.New("a sandbox is built by the first process of its own namespaces")
	}
	unix.Umask(0o022)
	for _, setting := range [][2]string{
		{"setgroups", "deny"},
		{"uid_map", fmt.Sprint(jobID, p.UID, 1)},
		{"gid_map", fmt.Sprint(jobID, p.GID, 1)},
	} {
		if err := writeSetting(unix.AT_FDCWD, "/proc/self/"+setting[0], setting[1]); err != nil {
			return nil, err
		}
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return nil, fmt.Errorf("making the mounts private: %w", err)
	}
	b := &builder{spare: p.Spare}
	if err := b.addRoot(); err != nil {
		return nil, fmt.Errorf("mounting the root: %w", err)
	}
	for _, part := range []struct {
		name string
		add  func(*Plan) error
	}{{"/proc", b.addProc}, {"/sys", b.addSys}, {"/dev", b.addDevices}, {"/tmp", b.addScratch}, {"the loopback", raiseLoopback}} {
		if err := part.add(p); err != nil {
			return nil, fmt.Errorf("setting up %s: %w", part.name, err)
		}
	}
	for _, s := range p.Steps {
		if err := b.take(s); err != nil {
			return nil, fmt.Errorf("mounting %s: %w", s.Target, err)
		}
	}
	if err := b.enter(); err != nil {
		return nil, fmt.Errorf("entering the new root: %w", err)
	}
	return &b.Built, nil
}

// Release lets go of what another sandbox with the same Spec.Home needs for itself. The job must have ended, and the
// caller must not be the thread that was confined.
func (b *Built) Release() {
	for _, fd := range b.overlays {
		// If this fails, the mount goes with the process.
		_ = unix.Unmount(DescriptorPath(fd), unix.MNT_DETACH)
		_ = unix.Close(fd)
	}
	b.overlays = nil
}

// Scratch returns how much of /tmp, /var/tmp and /dev/shm is used, which is memory, and whether they are full.
func (b *Built) Scratch() (used uint64, full bool) {
	var st unix.Statfs_t
	if unix.Statfs("/dev/shm", &st) != nil {
		return 0, false
	}
	return (st.Blocks - st.Bfree) * uint64(st.Bsize), st.Bfree == 0 || st.Ffree == 0
}

// DescriptorPath names an open file of this process, wherever it is.
func DescriptorPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func writeSetting(dir int, name, value string) error {
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(value))
		_ = unix.Close(fd)
	}
	if err != nil {
		return &os.PathError{Op: "write", Path: name, Err: err}
	}
	return nil
}

// addRoot stacks an empty root on the host's. Absolute paths still start from the one beneath.
func (b *builder) addRoot() (err error) {
	if b.root, err = newFileSystem("tmpfs", noDevices, "mode=755"); err != nil {
		return err
	}
	b.freezeLast = append(b.freezeLast, b.root)
	if err := unix.MoveMount(b.root, "", unix.AT_FDCWD, "/", unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return err
	}
	return b.makeDirs("run", "run/motor", parts, emptyDir, "var", "dev", "dev/pts", "dev/shm")
}

func (b *builder) makeDirs(paths ...string) error {
	for _, path := range paths {
		if err := unix.Mkdirat(b.root, path, 0o755); err != nil {
			return err
		}
	}
	return nil
}

// addProc also makes the settings of the new namespaces, which /proc shows.
func (b *builder) addProc(p *Plan) error {
	proc, err := newFileSystem("proc", noDevices|unix.MOUNT_ATTR_NOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(proc)
	// When the machine runs out of memory a job should go before the runner. This fails if it is set higher already.
	_ = writeSetting(proc, "self/oom_score_adj", "500")
	if !p.HostNetwork {
		err = errors.Join(
			writeSetting(proc, "sys/net/ipv4/ip_unprivileged_port_start", "0"),
			writeSetting(proc, "sys/net/ipv4/ping_group_range", fmt.Sprint(jobID, jobID)))
	}
	if p.UID == 0 {
		// In a cgroup namespace the job could mount its cgroup, whose files root owns.
		err = errors.Join(err, writeSetting(proc, "sys/user/max_cgroup_namespaces", "0"))
		// RLIMIT_NPROC does not bind root. Before Linux 6.14 this setting was the whole machine's.
		if kernelAtLeast(6, 14) {
			const neverReused, highest = 300, 1 << 22
			err = errors.Join(err, writeSetting(proc, "sys/kernel/pid_max", fmt.Sprint(min(neverReused+p.MaxProcesses+1, highest))))
		}
	}
	return errors.Join(err, b.attach(proc, "/proc"))
}

func kernelAtLeast(major, minor int) bool {
	var name unix.Utsname
	var have [2]int
	_ = unix.Uname(&name)
	_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &have[0], &have[1])
	return have[0] > major || have[0] == major && have[1] >= minor
}

// addSys mounts a /sys that shows the job's own network. Without a network of its own a sandbox may not mount one.
func (b *builder) addSys(p *Plan) error {
	if p.HostNetwork {
		return nil
	}
	sys, err := newFileSystem("sysfs", noDevices|unix.MOUNT_ATTR_NOEXEC|unix.MOUNT_ATTR_RDONLY)
	if errors.Is(err, unix.EPERM) {
		// A container has covered parts of its /sys, and the kernel will not uncover them.
		return b.take(step{Kind: readOnly, Source: "/sys", Target: "/sys"})
	} else if err != nil {
		return err
	}
	defer unix.Close(sys)
	return b.attach(sys, "/sys")
}

func (b *builder) addDevices(*Plan) error {
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		// A read-only mount stops a change to the host's device file, but not a write to the device.
		if err := b.bind(unix.AT_FDCWD, "/dev/"+name, "/dev/"+name, unix.MOUNT_ATTR_RDONLY|unix.MOUNT_ATTR_NOSUID); err != nil {
			return err
		}
	}
	for _, l := range [][2]string{
		{"dev/fd", "/proc/self/fd"}, {"dev/stdin", "/proc/self/fd/0"}, {"dev/stdout", "/proc/self/fd/1"},
		{"dev/stderr", "/proc/self/fd/2"}, {"dev/ptmx", "pts/ptmx"},
	} {
		if err := unix.Symlinkat(l[1], b.root, l[0]); err != nil {
			return err
		}
	}
	// The machine has only a few thousand terminals for all.
	terminals, err := newFileSystem("devpts", unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC, "ptmxmode=666", "mode=620", "max=256")
	if err != nil {
		return err
	}
	defer unix.Close(terminals)
	return b.attach(terminals, "/dev/pts")
}

// addScratch makes the three temporary directories out of one file system, so that one limit holds for all.
func (b *builder) addScratch(p *Plan) error {
	const bytesPerFile = 4096
	scratch, err := newFileSystem("tmpfs", noDevices, fmt.Sprint("size=", p.TmpSize), fmt.Sprint("nr_inodes=", p.TmpSize/bytesPerFile+64))
	if err != nil {
		return err
	}
	defer unix.Close(scratch)
	if err := b.attach(scratch, "/tmp"); err != nil {
		return err
	}
	for i, target := range []string{"/dev/shm", "/var/tmp", "/tmp"} {
		name := strconv.Itoa(i)
		if err := errors.Join(unix.Mkdirat(scratch, name, 0), unix.Fchmodat(scratch, name, 0o1777, 0), b.bind(scratch, name, target, 0)); err != nil {
			return err
		}
	}
	return nil
}

func raiseLoopback(p *Plan) error {
	if p.HostNetwork {
		return nil
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// enter makes the new root the only one.
func (b *builder) enter() error {
	if err := unix.Fchdir(b.root); err != nil {
		return err
	}
	for _, fd := range b.freezeLast {
		if err := errors.Join(restrict(fd, unix.MOUNT_ATTR_RDONLY, 0), unix.Close(fd)); err != nil {
			return err
		}
	}
	// This stacks the host's root on the new one, from where it is taken off.
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return err
	}
	return unix.Chdir("/")
}
