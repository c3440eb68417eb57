package module

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
)

// registerTimeout bounds the wait for the daemon's answer to our Hello.
const registerTimeout = 30 * time.Second

var errDaemonGone = errors.New("the daemon went away")

// server serves the module's one connection to the daemon. Its reader never
// waits for a job, the disk or a process.
type server struct {
	conn    *subc.Conn
	cfg     *config.Client
	log     *slog.Logger
	backend *backend

	routes   map[uint16]*route // by channel; the reader's alone
	handlers sync.WaitGroup
	runSlots chan struct{}
	refusals unreachableCounts
}

// serve registers and serves until the daemon says goodbye, which gives nil. A
// module never reconnects: the daemon starts another.
func serve(ctx context.Context, connectionFile string, launch subc.Launch, cfg *config.Client, log *slog.Logger) error {
	conn, err := dial(ctx, connectionFile)
	if err != nil {
		return fmt.Errorf("connect to the daemon: %w", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	s := &server{conn: conn, cfg: cfg, log: log, routes: map[uint16]*route{}, runSlots: make(chan struct{}, maxRuns)}
	ack, err := register(conn, launch, cfg)
	if err == nil {
		s.backend, err = startBackend(ack.Storage, cfg, newVaultRoute(connectionFile, launch), log)
	}
	if err == nil {
		err = s.read()
		s.shutDown()
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func dial(ctx context.Context, connectionFile string) (*subc.Conn, error) {
	file, err := subc.ReadConnectionFile(connectionFile)
	if err != nil {
		return nil, err
	}
	return subc.Dial(ctx, file)
}

func register(conn *subc.Conn, launch subc.Launch, cfg *config.Client) (ack subc.Acknowledgement, err error) {
	hello := subc.Frame{Type: subc.Hello, Corr: 1, Body: subc.Encode(subc.Registration{
		Manifest: manifest(launch.ModuleID, cfg), Protocol: subc.Version,
		ControlOps: []string{subc.OpHealthCheck}, LaunchNonce: launch.Nonce,
	})}
	var answer subc.Frame
	if err = errors.Join(conn.SetDeadline(time.Now().Add(registerTimeout)), conn.Write(hello)); err == nil {
		answer, err = conn.Read()
	}
	switch {
	case err != nil:
	case answer.Type == subc.Failure:
		err = answer.Err()
	case answer.Type != subc.HelloAck:
		err = fmt.Errorf("it answered with a frame of type %d", answer.Type)
	default:
		err = errors.Join(json.Unmarshal(answer.Body, &ack), conn.SetDeadline(time.Time{}))
	}
	if err != nil {
		return ack, fmt.Errorf("register with the daemon as %s: %w", launch.ModuleID, err)
	}
	return ack, nil
}

// shutDown detaches every caller, which stops no job, and then closes the backend.
func (s *server) shutDown() {
	_ = s.conn.Close() // This frees any handler that is blocked in a write.
	for _, r := range s.routes {
		r.close()
	}
	s.handlers.Wait()
	if err := s.backend.close(); err != nil {
		s.log.Error("shutting down", "error", err)
	}
}

func (s *server) read() error {
	for {
		f, err := s.conn.Read()
		switch {
		case errors.Is(err, subc.ErrInvalidFrame):
			return fmt.Errorf("from the daemon: %w", err)
		case err != nil:
			return fmt.Errorf("%w: %w", errDaemonGone, err)
		case !f.Route.IsControl():
			s.onRoute(f)
		case f.Type == subc.Goodbye:
			return nil
		case f.Type == subc.Ping:
			s.send(subc.Frame{Type: subc.Pong, Flags: f.Flags, Corr: f.Corr})
		case f.Type == subc.Request:
			s.onControl(f)
		}
		// Pushes need no action. While it drains, the daemon itself turns new
		// requests away and waits for open ones.
	}
}

// send writes a frame. If that fails, so does the next read.
func (s *server) send(f subc.Frame) { _ = s.conn.Write(f) }

func (s *server) onControl(f subc.Frame) {
	var control subc.Control
	_ = json.Unmarshal(f.Body, &control) // No operation is an unknown one.
	var failure *subc.Error
	switch control.Op {
	case subc.OpHealthCheck:
		s.send(f.Reply(subc.Response, subc.Encode(s.health())))
	case subc.OpRouteBind:
		if failure = s.bind(f.Body); failure == nil {
			s.send(f.Reply(subc.Response, subc.Encode(control)))
		}
	default:
		failure = &subc.Error{Code: codeInvalidControl, Message: fmt.Sprintf("ck-motor has no control operation %.64q", control.Op)}
	}
	if failure != nil {
		s.send(f.Reply(subc.Failure, subc.Encode(failure)))
	}
}

const (
	codeInvalidControl = "invalid_control_body"
	codeRouteRejected  = "route_rejected"
)

func (s *server) bind(body []byte) *subc.Error {
	var bind subc.Bind
	if err := json.Unmarshal(body, &bind); err != nil || bind.Channel == 0 || bind.Epoch == 0 {
		return &subc.Error{Code: codeInvalidControl, Message: "ck-motor cannot read this route.bind"}
	}
	// The goodbye of the channel's last route may have been lost.
	if old := s.routes[bind.Channel]; old != nil {
		if bind.Epoch <= old.Epoch {
			return &subc.Error{Code: codeRouteRejected, Message: fmt.Sprintf("ck-motor holds channel %d at epoch %d", old.Channel, old.Epoch)}
		}
		s.forget(old)
	}
	role, refusal := admit(bind.Principal, bind.Scope, s.cfg.AdmitDirectExec)
	if refusal == nil {
		s.routes[bind.Channel] = newRoute(bind, role)
	}
	return refusal
}

func (s *server) forget(r *route) {
	r.close()
	delete(s.routes, r.Channel)
}

func (s *server) onRoute(f subc.Frame) {
	r := s.routes[f.Route.Channel]
	if r == nil || r.Epoch != f.Route.Epoch {
		return
	}
	switch f.Type {
	case subc.Goodbye:
		s.forget(r)
	case subc.Cancel:
		r.cancel(f.Corr)
	case subc.Request:
		if ctx, ok := r.begin(f.Corr); ok {
			s.handlers.Go(func() { s.answer(ctx, r, f) })
		}
	default:
	}
}

// answer carries out one request and ends it with exactly one frame, without
// which the daemon would never give the route its credit back.
func (s *server) answer(ctx context.Context, r *route, request subc.Frame) {
	c := &call{server: s, route: r, request: request}
	reply, err := c.dispatch(ctx)
	end := request.Reply(subc.Response, reply)
	switch failure, coded := errors.AsType[*subc.Error](err); {
	case c.streaming && (err == nil || ctx.Err() != nil):
		end = request.Reply(subc.StreamEnd, nil)
	case err == nil:
	case coded:
		end = request.Reply(subc.Failure, subc.Encode(failure))
	case ctx.Err() != nil:
		end = request.Reply(subc.Failure, subc.Encode(subc.Error{Code: "cancelled", Message: "request cancelled"}))
	default:
		end = request.Reply(subc.Failure, subc.Encode(subc.Error{Code: contract.CodeOther, Message: err.Error()}))
	}
	if r.finish(request.Corr) {
		s.send(end)
	}
}
