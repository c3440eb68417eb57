package supervisor

import (
	"errors"
	"io"
	"os"
	"time"

	"github.com/cortexkit/ck-motor/internal/wire"
	"golang.org/x/sys/unix"
)

const (
	// A pipe starts small, and grows once a job fills it: an account may hold only 64 MiB of pipes.
	smallPipe = 32 << 10
	largePipe = 512 << 10
)

// standardFiles are both ends of a job's stdin, stdout and stderr.
type standardFiles struct {
	job      [3]int
	outputs  []*output
	terminal *os.File
}

// openPipes gives the job the files that most have, ahead of time.
func (b *box) openPipes() (err error) {
	f := &b.files
	if f.job[0], err = unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
		return err
	}
	for i := 1; i <= 2; i++ {
		var ours *os.File
		if ours, f.job[i], err = pipe(0); err != nil {
			return err
		}
		f.outputs = append(f.outputs, &output{file: ours})
	}
	return nil
}

// pipe returns the supervisor's end, 0 to read or 1 to write, and the job's. Only the first is non-blocking.
func pipe(end int) (*os.File, int, error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, -1, os.NewSyscallError("pipe", err)
	}
	err := unix.SetNonblock(fds[end], true)
	return os.NewFile(uintptr(fds[end]), "pipe"), fds[1-end], err
}

func (f *standardFiles) choose(l launch) (s streams, err error) {
	if l.TTY != nil {
		return f.openTerminal(*l.TTY)
	}
	s.stdout, s.stderr = f.outputs[0], f.outputs[1]
	if l.Stdin {
		_ = unix.Close(f.job[0])
		s.stdin, f.job[0], err = pipe(1)
	}
	return s, err
}

func (f *standardFiles) openTerminal(size wire.Window) (streams, error) {
	master, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return streams{}, &os.PathError{Op: "open", Path: "/dev/ptmx", Err: err}
	}
	if err := errors.Join(unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0), setSize(master, size)); err != nil {
		return streams{}, err
	}
	f.closeJobEnds()
	for i := range f.job {
		fd, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
		if errno != 0 {
			return streams{}, os.NewSyscallError("opening a terminal", errno)
		}
		f.job[i] = int(fd)
	}
	modes, err := unix.IoctlGetTermios(master, unix.TCGETS)
	if err != nil {
		return streams{}, err
	}
	modes.Iflag |= unix.IUTF8 // so that erasing takes a whole character
	f.terminal = os.NewFile(uintptr(master), "terminal")
	f.outputs = []*output{{file: f.terminal, grown: true}}
	return streams{stdin: &keyboard{file: f.terminal}, stdout: f.outputs[0]}, unix.IoctlSetTermios(master, unix.TCSETS, modes)
}

func (f *standardFiles) jobEnds() []uintptr {
	return []uintptr{uintptr(f.job[0]), uintptr(f.job[1]), uintptr(f.job[2])}
}

func (f *standardFiles) closeJobEnds() {
	for _, fd := range f.job {
		_ = unix.Close(fd)
	}
}

func setSize(terminal int, size wire.Window) error {
	return unix.IoctlSetWinsize(terminal, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
}

func (b *box) resize(size wire.Window) {
	if b.files.terminal != nil {
		withDescriptor(b.files.terminal, func(fd uintptr) { _ = setSize(int(fd), size) })
	}
}

// hangUp ends the output of an empty box, even if a job has left a copy of its descriptor in some socket.
func (b *box) hangUp() {
	for _, o := range b.files.outputs {
		_ = o.file.SetReadDeadline(time.Unix(1, 0))
	}
}

// output is the reading end of a pipe or terminal. After its deadline it still gives what has been written.
type output struct {
	file  *os.File
	grown bool
}

func (o *output) Read(p []byte) (int, error) {
	n, err := o.file.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		withDescriptor(o.file, func(fd uintptr) { n, _ = unix.Read(int(fd), p) })
		if n <= 0 {
			return 0, io.EOF
		}
		return n, nil
	}
	if n >= smallPipe && !o.grown {
		o.grown = true
		withDescriptor(o.file, func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, largePipe) })
	}
	return n, err
}

// keyboard is the input of a terminal, whose end is typed.
type keyboard struct {
	file    *os.File
	midLine bool
}

func (k *keyboard) Write(p []byte) (int, error) {
	if len(p) > 0 {
		k.midLine = p[len(p)-1] != '\n' && p[len(p)-1] != '\r'
	}
	return k.file.Write(p)
}

// Close types Ctrl-D, which in the middle of a line only ends the line.
func (k *keyboard) Close() error {
	keys := "\x04"
	if k.midLine {
		keys += keys
	}
	_, err := k.file.WriteString(keys)
	return err
}
