package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cortexkit/ck-motor/internal/fault"
)

const (
	// loginTimeout bounds the account's start-up files.
	loginTimeout = 10*time.Second + fault.Slack
	// interactiveGrace is how much longer than a plain login an interactive one may take. Past it jobs lack the tools
	// that only an interactive shell finds, so it must outlast a pause of a busy machine.
	interactiveGrace = 8 * time.Second

	systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// account is who the runner runs as.
type account struct {
	home, name, shell string
	uid, gid          int
}

func currentAccount() account {
	return account{
		home:  filepath.Join("/", os.Getenv("HOME")),
		name:  cmp.Or(os.Getenv("USER"), os.Getenv("LOGNAME")),
		shell: cmp.Or(os.Getenv("SHELL"), "/bin/bash"),
		uid:   os.Geteuid(),
		gid:   os.Getegid(),
	}
}

// in makes a path relative to the account's home absolute.
func (a account) in(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(a.home, strings.TrimPrefix(path, "~/"))
}

// variables is an environment.
type variables map[string]string

func parseVariables(pairs []string) variables {
	v := variables{}
	for _, pair := range pairs {
		if name, value, ok := strings.Cut(pair, "="); ok && name != "" {
			v[name] = value
		}
	}
	return v
}

func (v variables) pairs() []string {
	pairs := make([]string, 0, len(v))
	for name, value := range v {
		pairs = append(pairs, name+"="+value)
	}
	slices.Sort(pairs)
	return pairs
}

// login is the environment that the account has after logging in.
type login struct {
	env  variables
	path []string
	// failure is why env is only the runner's own.
	failure error
	seen    Witnesses
	at      time.Time
}

// logIn runs the account's shell twice at once, since tools such as nvm are set up for interactive shells only, while
// start-up files may do anything in one. The runner's own environment fills in what neither sets.
func logIn(ctx context.Context, a account) *login {
	l := &login{at: time.Now()}
	for _, file := range strings.Fields(`/etc/profile /etc/profile.d .profile .bash_profile .bash_login .bashrc .nvm/alias/default`) {
		l.seen.watch(a.in(file))
	}
	for _, file := range startupFiles(filepath.Base(a.shell)) {
		l.seen.watch(a.in(file))
	}
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	answer := make(chan variables)
	go func() {
		env, _ := askShell(ctx, a, "-i", "-c")
		answer <- env
	}()
	plain, err := askShell(ctx, a, "-c")
	defer time.AfterFunc(interactiveGrace, cancel).Stop()
	interactive := <-answer
	if interactive == nil {
		l.failure = err
	}

	own := parseVariables(os.Environ())
	for _, dir := range filepath.SplitList(interactive["PATH"] + ":" + plain["PATH"] + ":" + own["PATH"] + ":" + systemPath) {
		if dir = filepath.Clean(dir); filepath.IsAbs(dir) && !slices.Contains(l.path, dir) {
			l.path = append(l.path, dir)
		}
	}
	// An SSH session's locale is the caller's, not the account's.
	delete(own, "LANG")
	l.env = own
	maps.Copy(l.env, plain)
	maps.Copy(l.env, interactive)
	return l
}

// startupFiles are those that a shell reads besides, or in place of, the Bourne shell's.
func startupFiles(shell string) []string {
	switch shell {
	case "zsh":
		return []string{".zshenv", ".zprofile", ".zshrc", ".zlogin"}
	case "fish":
		return []string{".config/fish/config.fish", ".config/fish/conf.d", ".config/fish/fish_variables"}
	case "csh", "tcsh":
		return []string{".cshrc", ".tcshrc", ".login"}
	case "ksh", "mksh":
		return []string{".kshrc", ".mkshrc"}
	}
	return nil
}

// askShell returns the environment that a login shell passes on. The answer goes to a file of its own, so nothing
// that the start-up files print or redirect matters. The question is also on stdin, for those that exec another shell.
func askShell(ctx context.Context, a account, options ...string) (variables, error) {
	answer, err := MemoryFile("")
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	// This line means the same to every family of shells.
	question := fmt.Sprintf("exec /bin/sh -c 'PATH=$PATH:/usr/bin:/bin; exec cat /proc/$$/environ >/proc/%d/fd/%d'", os.Getpid(), answer.Fd())
	stdin, err := MemoryFile(question + "\n")
	if err != nil {
		return nil, err
	}
	defer stdin.Close()

	cmd := exec.CommandContext(ctx, a.shell, append(options, question)...)
	cmd.Args[0] = "-" + filepath.Base(a.shell)
	cmd.Env = []string{
		"HOME=" + a.home, "USER=" + a.name, "LOGNAME=" + a.name, "SHELL=" + a.shell,
		"PATH=" + systemPath, "TERM=dumb", "HISTFILE=/dev/null",
	}
	cmd.Dir, cmd.Stdin = "/", stdin
	if unix.Access(a.home, unix.X_OK) == nil {
		cmd.Dir = a.home
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGHUP}
	// Start-up files take locks, as pyenv's do, so they get the chance to clean up that a logout would give them.
	hangUp := func() error {
		return errors.Join(unix.Kill(-cmd.Process.Pid, unix.SIGHUP), unix.Kill(-cmd.Process.Pid, unix.SIGTERM))
	}
	cmd.Cancel, cmd.WaitDelay = hangUp, time.Second
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	// Until the shell is reaped its number names its group, and so whatever it left in the background.
	for errors.Is(unix.Waitid(unix.P_PID, cmd.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
	}
	_ = hangUp()
	_ = cmd.Wait()

	data, err := io.ReadAll(answer)
	if env := parseVariables(strings.Split(string(data), "\x00")); err == nil && env["PATH"] != "" {
		return env, nil
	}
	if ctx.Err() != nil {
		return nil, fmt.Errorf("%s had not finished its start-up files after %v", a.shell, loginTimeout)
	}
	return nil, fmt.Errorf("%s ended in its start-up files (%v)", a.shell, cmd.ProcessState)
}

// MemoryFile returns a file with no name that holds text, positioned at its start.
func MemoryFile(text string) (*os.File, error) {
	fd, err := unix.MemfdCreate("motor", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	f := os.NewFile(uintptr(fd), "memory")
	if _, err := f.WriteAt([]byte(text), 0); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}
