package service

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"time"

	"github.com/cortexkit/ck-motor/internal/build"
	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/client/snapshot"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door"
	"github.com/cortexkit/ck-motor/internal/resident"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// tries bounds how often a call is made to services that hang up without a word,
// as one does that is leaving because it is idle or out of date.
const tries = 5

// Door is the caller's end of the service. Each call has a connection of its own,
// and starts the service if need be, so a Door is safe for concurrent use and outlives any one service.
type Door struct {
	place   resident.Place
	program Program
	beat    time.Duration
}

// Program is the ck-motor that a Door starts as the service, and in place of an older one.
type Program struct {
	// Path is empty for the running program.
	Path  string
	Build build.Info
}

// ThisProgram is the running program.
func ThisProgram() Program { return Program{Build: build.Current()} }

var _ door.Door = (*Door)(nil)

// NewDoor returns the door of the service at place. It connects to nothing yet.
func NewDoor(place resident.Place, program Program) *Door {
	return &Door{place: place, program: program, beat: beat}
}

// Close does nothing: a Door holds no connection between calls.
func (*Door) Close() error { return nil }

// A lostError says that the connection to the service broke.
type lostError struct{ error }

func (e lostError) Unwrap() error { return e.error }

func (e lostError) Error() string {
	if isHung(e.error) {
		return e.error.Error()
	}
	if errors.Is(e.error, io.EOF) {
		return "the service went away"
	}
	return "lost the service: " + e.error.Error()
}

func isLost(err error) bool {
	_, lost := errors.AsType[lostError](err)
	return lost
}

// A line is the connection of one call.
type line struct {
	*wire.Conn
	socket net.Conn
}

// open connects and sends a request, in one write.
func (d *Door) open(ctx context.Context, request wire.Message) (*line, error) {
	socket, err := d.place.Dial(ctx)
	if errors.Is(err, resident.ErrAbsent) {
		socket, err = d.place.Connect(ctx, d.program.serveCommand())
	}
	if err != nil {
		return nil, err
	}
	return d.send(socket, request)
}

func (d *Door) send(socket net.Conn, request wire.Message) (*line, error) {
	l := &line{wire.NewConn(d.watched(socket), false), socket}
	err := l.Write(hello{Protocol: protocol, Build: d.program.Build, Env: os.Environ()})
	if err == nil {
		err = l.Send(request)
	}
	if err != nil {
		_ = l.Close()
		return nil, lostError{err}
	}
	return l, nil
}

// serveCommand prefers the file on disk to this process's image, so that a command line
// that outlived an upgrade does not bring the old build back.
func (p Program) serveCommand() *exec.Cmd {
	path := p.Path
	if path == "" {
		path, _ = os.Executable()
		if _, err := os.Stat(path); err != nil {
			path = build.Image()
		}
	}
	command := &exec.Cmd{Path: path, Args: []string{"ck-motor", "service", "serve"}}
	if os.Getenv("CK_MOTOR_CONFIG") != "" {
		// The service does not start in this directory.
		command.Env = append(os.Environ(), "CK_MOTOR_CONFIG="+config.ClientPath())
	}
	return command
}

// receive reads one reply. Ending ctx closes the line.
func receive[T any](ctx context.Context, l *line) (T, error) {
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	var answer reply[T]
	frame, err := l.Read()
	switch {
	case ctx.Err() != nil:
		err = ctx.Err()
	case err != nil:
		err = lostError{err}
	default:
		err = decode(frame, &answer)
	}
	return answer.Value, err
}

// begin makes a request that is safe to repeat, and returns its reply with the line still open.
func begin[T any](ctx context.Context, d *Door, request wire.Message) (l *line, value T, err error) {
	for range tries {
		if l, err = d.open(ctx, request); err == nil {
			if value, err = receive[T](ctx, l); err == nil {
				return l, value, nil
			}
			_ = l.Close()
		}
		if !isLost(err) || isHung(err) {
			return nil, value, err
		}
	}
	return nil, value, d.seeLog(err)
}

// call is begin for a request that ends with its reply.
func call[T any](ctx context.Context, d *Door, request wire.Message) (T, error) {
	l, value, err := begin[T](ctx, d, request)
	if err == nil {
		_ = l.Close()
	}
	return value, err
}

func (d *Door) seeLog(err error) error {
	return fmt.Errorf("%w; its log is %s", err, d.place.LogPath())
}

// Cancel returns once the wish is durable.
func (d *Door) Cancel(ctx context.Context, job door.Job) error {
	_, err := call[wire.Done](ctx, d, cancelCall(job))
	return err
}

// Status asks the job's runner, and changes nothing.
func (d *Door) Status(ctx context.Context, job door.Job) (contract.JobStatus, error) {
	return call[contract.JobStatus](ctx, d, statusCall(job))
}

// Knows reports whether the job went through this service. It starts no service for a user who never had one.
func (d *Door) Knows(ctx context.Context, jobID string) (bool, error) {
	if d.unused() {
		return false, nil
	}
	return call[bool](ctx, d, knowsCall{jobID})
}

// Recent lists the latest jobs, newest first, without asking any runner.
func (d *Door) Recent(ctx context.Context) ([]client.RecentJob, error) {
	if d.unused() {
		return nil, nil
	}
	return call[[]client.RecentJob](ctx, d, recentCall{})
}

func (d *Door) unused() bool {
	_, err := os.Stat(d.place.Dir)
	return errors.Is(err, os.ErrNotExist)
}

// Info describes the service.
func (d *Door) Info(ctx context.Context) (Info, error) { return call[Info](ctx, d, infoCall{}) }

// Report asks a runner for its state. An empty host, here and below, means the default.
func (d *Door) Report(ctx context.Context, host string, query wire.ReportQuery) (Report, error) {
	return call[Report](ctx, d, reportCall{Host: host, Query: query})
}

// Explain says what a run would send and what would stay home. It reaches no runner.
func (d *Door) Explain(ctx context.Context, req client.Request) (snapshot.Explanation, error) {
	return call[snapshot.Explanation](ctx, d, explainCall(req))
}

// Drain closes a runner to new jobs or, with resume, reopens it. It returns the host that it came to.
func (d *Door) Drain(ctx context.Context, host string, resume bool) (string, error) {
	return call[string](ctx, d, drainCall{host, resume})
}

// Drop cancels the jobs of the checkout that holds cwd, and deletes its workspace.
func (d *Door) Drop(ctx context.Context, host, cwd string) (Dropped, error) {
	return call[Dropped](ctx, d, dropCall{host, cwd})
}

// Forward connects to a port inside a running job. The result is for wire.Splice.
func (d *Door) Forward(ctx context.Context, job door.Job, port uint16) (*wire.Conn, error) {
	l, _, err := begin[wire.Done](ctx, d, forwardCall{job, port})
	if err != nil {
		return nil, err
	}
	return l.Conn, nil
}

// Stop ends the service, if one runs, and waits until it has gone. One that has hung is killed. Jobs go on.
func (d *Door) Stop(ctx context.Context) (wasRunning bool, err error) {
	socket, err := d.place.Dial(ctx)
	if errors.Is(err, resident.ErrAbsent) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	l, err := d.send(socket, stopCall{})
	if err == nil {
		defer l.Close()
		_, err = receive[wire.Done](ctx, l)
	}
	if hung, ok := errors.AsType[hungError](err); ok {
		return true, d.place.Kill(ctx, hung.pid)
	}
	if isLost(err) {
		return true, nil
	}
	return true, err
}
