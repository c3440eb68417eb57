package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/client/link"
	"github.com/cortexkit/ck-motor/internal/client/snapshot"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// recentJobs is how many job IDs the shell is offered.
const recentJobs = 20

func (s *server) openClient() (*client.Client, error) {
	return client.Open(client.Options{
		Root:   s.Place.Dir,
		Config: s.config.Current,
		Route: func(host string, _ contract.Platform) (link.Target, error) {
			return link.Target{Host: host, Instance: s.config.Current().RunnerInstance}, nil
		},
		SSH: link.UserSSH{ConfigFile: func() string { return s.config.Current().SSHConfigOverride }},
		Log: s.log,
	})
}

// dispatch serves one request. Its error goes to the caller.
func (s *server) dispatch(ctx context.Context, conn *wire.Conn, request wire.Frame) error {
	switch request.Kind {
	case kindRun:
		return streaming(ctx, conn, request, s.run)
	case kindAttach:
		return streaming(ctx, conn, request, s.attach)
	case kindCancel:
		return unary(ctx, conn, request, s.cancel)
	case kindStatus:
		return unary(ctx, conn, request, s.status)
	case kindKnows:
		return unary(ctx, conn, request, s.knows)
	case kindRecent:
		return conn.Send(reply[[]client.RecentJob]{s.client.Recent(recentJobs)})
	case kindInfo:
		return conn.Send(reply[Info]{Info{s.Build, os.Getpid(), s.Place.LogPath()}})
	case kindDoctor:
		return unary(ctx, conn, request, s.doctor)
	case kindReport:
		return unary(ctx, conn, request, s.report)
	case kindDrain:
		return unary(ctx, conn, request, s.drain)
	case kindDrop:
		return unary(ctx, conn, request, s.drop)
	case kindFetch:
		return unary(ctx, conn, request, s.fetch)
	case kindExplain:
		return unary(ctx, conn, request, s.explain)
	case kindWatch:
		return streaming(ctx, conn, request, func(ctx context.Context, call watchCall, to client.Listener) error {
			return s.watch(ctx, conn, call, to.Input)
		})
	case kindForward:
		return wire.Handle(ctx, request, func(ctx context.Context, call forwardCall) error { return s.forward(ctx, conn, call) })
	}
	return fmt.Errorf("the running service, build %s, does not know this request; end it with `ck-motor service stop` (jobs go on)", s.Build)
}

func unary[T, R any, P wire.Pointer[T]](ctx context.Context, conn *wire.Conn, frame wire.Frame, serve func(context.Context, T) (R, error)) error {
	return streaming[T, P](ctx, conn, frame, func(ctx context.Context, request T, _ client.Listener) error {
		value, err := serve(ctx, request)
		if err != nil {
			return err
		}
		return conn.Send(reply[R]{value})
	})
}

// streaming serves a request with a ctx that ends when the caller hangs up, and closes conn.
func streaming[T any, P wire.Pointer[T]](ctx context.Context, conn *wire.Conn, frame wire.Frame, serve func(context.Context, T, client.Listener) error) error {
	return wire.Handle[T, P](ctx, frame, func(ctx context.Context, request T) error {
		return attend(ctx, conn, func(ctx context.Context, to client.Listener) error { return serve(ctx, request, to) })
	})
}

// attend gives serve the caller at the other end of conn as a listener.
func attend(ctx context.Context, conn *wire.Conn, serve func(context.Context, client.Listener) error) error {
	var reader sync.WaitGroup
	defer reader.Wait()
	defer conn.Close()
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	inputs := make(chan client.Input)
	reader.Go(func() {
		// Closing first makes the Submitting event fail, so that a caller that has read to the end knows that nothing ran.
		defer hangUp()
		defer conn.Close()
		for {
			in, err := wire.Expect[input](conn)
			if err != nil {
				return
			}
			select {
			case inputs <- client.Input(in):
			case <-ctx.Done():
				return
			}
		}
	})
	emit := func(e client.Event) error {
		if e.Output == nil {
			return conn.Send(event(e))
		}
		return errors.Join(conn.WriteOutput(*e.Output), conn.Flush())
	}
	if err := serve(ctx, client.Listener{Emit: emit, Input: inputs}); err != nil {
		return conn.Send(failure(err))
	}
	return nil
}

func (c streamCall) shape(to client.Listener) client.Listener {
	to.Patience = c.Patience
	if c.Input {
		to.InputOffset = c.InputOffset
	} else {
		to.Input = nil
	}
	return to
}

func (s *server) run(ctx context.Context, call runCall, to client.Listener) error {
	req := call.Request
	origin := client.Origin{Gate: req.Job.Class == wire.ClassDirect}
	if err := s.complete(ctx, &req); err != nil {
		return to.Emit(client.Event{Result: new(s.client.Refuse(req, origin, contract.AsRefusal(err, contract.RequestRejected)))})
	}
	if !req.Quiet && call.Request.Host == "" && s.config.Current().Host == "" {
		text := fmt.Sprintf(`no host is named, so this runs in a sandbox on this machine; name one with --host, $CK_MOTOR_HOST or "host" in %s`, s.ConfigPath)
		if err := to.Emit(client.Event{Notice: &wire.Notice{Text: text}}); err != nil {
			return err
		}
	}
	emit := to.Emit
	to.Emit = func(e client.Event) error {
		if e.Submitting != nil {
			s.commands.add(e.Submitting.Ticket.JobID, req.Job.Command)
		}
		return emit(e)
	}
	return s.client.Run(ctx, req, origin, call.Stream.shape(to))
}

// host settles where a request goes. It fails while the config is broken, since the default may be in there.
func (s *server) host(named string) (string, error) {
	current, err := s.config.Load()
	if err != nil {
		return "", err
	}
	host := cmp.Or(named, current.Host, link.Local)
	if host == link.Local && runtime.GOOS != "linux" {
		return "", &contract.Refusal{Reason: contract.PlatformUnsupported, Detail: fmt.Sprintf(
			`only Linux can run jobs on this machine itself; name a runner with --host, $CK_MOTOR_HOST or "host" in %s`, s.ConfigPath)}
	}
	return host, nil
}

// admitted checks that the job is one of this service's, and the secret if one is given. A ticket that names
// its host came from this service or one before it, which may have died before it stored the job.
func (s *server) admitted(job door.Job) error {
	known := job.Host != "" || s.client.Knows(job.JobID)
	if job.Secret != nil && !s.client.CheckSecret(job.JobID, *job.Secret) || !known {
		return door.ErrNoSuchJob
	}
	return nil
}

func (s *server) knows(_ context.Context, call knowsCall) (bool, error) {
	return s.client.Knows(call.JobID), nil
}

func (s *server) attach(ctx context.Context, call attachCall, to client.Listener) error {
	if err := s.admitted(call.Job); err != nil {
		return err
	}
	return s.client.Attach(ctx, call.Job.Ticket, call.FromSeq, call.Stream.shape(to))
}

func (s *server) cancel(ctx context.Context, call cancelCall) (wire.Done, error) {
	if err := s.admitted(door.Job(call)); err != nil {
		return wire.Done{}, err
	}
	// The wish stands even if the caller does not wait to hear so.
	return wire.Done{}, s.client.Cancel(context.WithoutCancel(ctx), call.Ticket)
}

func (s *server) status(ctx context.Context, call statusCall) (contract.JobStatus, error) {
	if err := s.admitted(door.Job(call)); err != nil {
		return contract.JobStatus{}, err
	}
	return s.client.Status(ctx, call.Ticket)
}

func (s *server) report(ctx context.Context, call reportCall) (report Report, err error) {
	if report.Host, err = s.host(call.Host); err == nil {
		report.Report, err = s.client.Report(ctx, report.Host, "", call.Query)
	}
	for i, job := range report.Jobs {
		report.Jobs[i].Command = cmp.Or(job.Command, s.commands.find(job.JobID))
	}
	return report, err
}

func (s *server) explain(ctx context.Context, call explainCall) (*snapshot.Explanation, error) {
	spec, err := s.locate(ctx, (*client.Request)(&call))
	if err != nil {
		return nil, err
	}
	return s.client.Snapshots().Explain(ctx, spec)
}

func (s *server) drain(ctx context.Context, call drainCall) (host string, err error) {
	if host, err = s.host(call.Host); err == nil {
		err = s.client.Drain(ctx, host, call.Resume)
	}
	return host, err
}

func (s *server) drop(ctx context.Context, call dropCall) (dropped Dropped, err error) {
	if dropped.Host, err = s.host(call.Host); err != nil {
		return dropped, err
	}
	if dropped.Workspace, err = s.workspaceOf(ctx, call.Cwd); err != nil {
		return dropped, err
	}
	dropped.Outcome, err = s.client.Drop(ctx, dropped.Host, dropped.Workspace)
	return dropped, err
}

// workspaceOf takes a directory that no longer exists for the root of a deleted checkout.
func (s *server) workspaceOf(ctx context.Context, dir string) (string, error) {
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		return canonicalAsFarAsItExists(dir), nil
	}
	paths, err := s.client.Snapshots().Locate(ctx, dir)
	return paths.Key, err
}

func canonicalAsFarAsItExists(path string) string {
	if canonical, err := filepath.EvalSymlinks(path); err == nil {
		return canonical
	}
	if path = filepath.Clean(path); path == filepath.Dir(path) {
		return path
	}
	return filepath.Join(canonicalAsFarAsItExists(filepath.Dir(path)), filepath.Base(path))
}

// forward passes frames between the caller and a port of the job, until either hangs up.
func (s *server) forward(ctx context.Context, conn *wire.Conn, call forwardCall) error {
	if err := s.admitted(call.Job); err != nil {
		return err
	}
	remote, err := s.client.Forward(ctx, call.Job.Ticket, call.Port)
	if err != nil {
		return err
	}
	defer remote.Close()
	defer context.AfterFunc(ctx, func() { _ = remote.Close() })()
	if err := conn.Send(reply[wire.Done]{}); err != nil {
		return err
	}
	var outward sync.WaitGroup
	outward.Go(func() { relay(remote, conn) })
	relay(conn, remote)
	outward.Wait()
	return nil
}

// relay copies frames until from ends, and then closes to.
func relay(to, from *wire.Conn) {
	defer to.Close()
	for {
		frame, err := from.Read()
		if err != nil || to.WriteData(frame.Kind, nil, frame.Body) != nil || to.Flush() != nil {
			return
		}
	}
}
