// Package resident is the life cycle that the service and the runner share: one
// process per private directory, started on demand, detached from whoever
// started it, and reachable only by its own user.
package resident

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"gopkg.in/natefinch/lumberjack.v2"
)

const (
	// startTimeout bounds a start, including the wait for a predecessor to leave.
	startTimeout = 60 * time.Second
	// lockRetry is the pause between tries at a lock that another process holds.
	lockRetry = 5 * time.Millisecond
	// startedVariable tells a process that Connect waits on its stderr.
	startedVariable = "CK_MOTOR_RESIDENT"
	// listening is what it writes there when it is ready. Closing would not do:
	// a process that it has started may hold the pipe too.
	listening = 0
	// maxComplaint bounds what is kept of a failed start's stderr.
	maxComplaint = 8 << 10
	logMegabytes = 4
)

var (
	// ErrAbsent means that no process listens at the place.
	ErrAbsent = errors.New("not running")
	// ErrRunning means that another process already serves the place.
	ErrRunning = errors.New("already running")
)

// Place is where one resident process lives. Its socket, locks and log are
// files in Dir, an absolute path, whose names begin with Name.
type Place struct {
	Dir  string
	Name string
}

func (p Place) file(suffix string) string { return filepath.Join(p.Dir, p.Name+suffix) }

// LogPath is the file that Log writes.
func (p Place) LogPath() string { return p.file(".log") }

// Log returns a logger whose file is rotated at 4 MiB, with one old file kept.
// Only the holder of the Claim may use it.
func (p Place) Log() (*slog.Logger, io.Closer) {
	file := &lumberjack.Logger{Filename: p.LogPath(), MaxSize: logMegabytes, MaxBackups: 1}
	return slog.New(slog.NewTextHandler(file, nil)), file
}

// Dial connects to the process, after checking that it is this user's. It
// starts nothing, and returns ErrAbsent if there is none. On Unix the
// connection is a *net.UnixConn.
func (p Place) Dial(ctx context.Context) (net.Conn, error) {
	conn, err := p.reach(ctx)
	if err == nil {
		if err = checkPeer(conn); err == nil {
			return conn, nil
		}
		err = errors.Join(err, conn.Close())
	}
	if errors.Is(err, ErrAbsent) {
		return nil, err
	}
	return nil, fmt.Errorf("connect to the %s in %s: %w", p.Name, p.Dir, err)
}

// Connect is Dial, but if nothing listens it starts command, which must Claim
// the place and Listen. Of any number of concurrent callers, one starts it.
//
// Only the command's Path, Args and Env are used. It gets a session of its own,
// the root directory and none of the caller's descriptors. What it writes to
// stderr before it listens becomes the error if it fails.
//
// A process that is about to leave can still accept a connection and then close
// it. A caller that loses its connection before any answer connects again.
func (p Place) Connect(ctx context.Context, command *exec.Cmd) (net.Conn, error) {
	conn, err := p.Dial(ctx)
	if !errors.Is(err, ErrAbsent) {
		return conn, err
	}
	if err := makePrivate(p.Dir); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()

	turn := flock.New(p.file(".start"))
	defer func() { _ = turn.Close() }()
	for {
		mine, err := turn.TryLock()
		if err != nil {
			return nil, fmt.Errorf("start the %s: %w", p.Name, err)
		}
		if conn, err := p.Dial(ctx); !errors.Is(err, ErrAbsent) {
			return conn, err
		}
		if mine {
			return p.start(ctx, command)
		}
		if err := pause(ctx); err != nil {
			return nil, fmt.Errorf("wait for the %s to start (see %s): %w", p.Name, p.LogPath(), err)
		}
	}
}

// start runs command and waits for it to listen or to end.
func (p Place) start(ctx context.Context, command *exec.Cmd) (net.Conn, error) {
	if command.Err != nil {
		return nil, fmt.Errorf("start the %s: %w", p.Name, command.Err)
	}
	child := &exec.Cmd{
		Path: command.Path,
		Args: command.Args,
		Env:  append(command.Environ(), startedVariable+"=1"),
		Dir:  filepath.VolumeName(p.Dir) + string(filepath.Separator),
	}
	stderr, childEnd, err := os.Pipe()
	if err != nil {
		return nil, fmt.Errorf("start the %s: %w", p.Name, err)
	}
	defer func() { _ = stderr.Close() }()
	child.Stderr = childEnd
	err = startDetached(child)
	_ = childEnd.Close()
	if err != nil {
		return nil, fmt.Errorf("start the %s: %w", p.Name, err)
	}
	// The child is meant to outlive us. This only reaps it if it does not.
	go func() { _ = child.Wait() }()

	defer context.AfterFunc(ctx, func() { _ = stderr.Close() })()
	complaint, _ := bufio.NewReader(io.LimitReader(stderr, maxComplaint)).ReadString(listening)
	conn, err := p.Dial(ctx)
	if err == nil {
		return conn, nil
	}
	if complaint = strings.Trim(complaint, " \r\n\x00"); complaint != "" {
		return nil, fmt.Errorf("the %s did not start: %s", p.Name, complaint)
	}
	return nil, fmt.Errorf("the %s did not start (see %s): %w", p.Name, p.LogPath(), err)
}

// Kill ends the place's process, whose ID came from PeerPID, and waits until it has stopped listening.
func (p Place) Kill(ctx context.Context, pid int) error {
	if pid <= 0 {
		return fmt.Errorf("the %s is in another PID namespace; end it from there", p.Name)
	}
	process, err := os.FindProcess(pid)
	if err == nil {
		err = process.Kill()
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for ; err == nil; err = pause(ctx) {
		conn, absent := p.Dial(ctx)
		if absent != nil {
			return nil
		}
		succeeded := PeerPID(conn) != pid
		if _ = conn.Close(); succeeded {
			return nil
		}
	}
	return fmt.Errorf("end the %s, process %d: %w", p.Name, pid, err)
}

func pause(ctx context.Context) error {
	select {
	case <-time.After(lockRetry):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
