package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/runner/joblog"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// The pause between attempts to reach a supervisor that is alive but not yet, or no longer, listening.
const (
	firstRetry = time.Millisecond
	lastRetry  = time.Second
)

var (
	errDetached = errors.New("the runner has let go of the job")
	errEnded    = errors.New("the job has ended")
)

// Process is the runner's handle on a job that has started. Its methods may be called concurrently.
type Process struct {
	dir string
	log *joblog.Live

	attached context.Context
	detach   context.CancelFunc
	// Each of these is closed once: when control is first set, the supervisor has acted on a stop, result is set,
	// and the goroutine that watches the job has returned.
	connected, stopping, done, left chan struct{}
	result                          Result
	// running is closed when an adopted supervisor says that it has started the command.
	running chan struct{}

	mu      sync.Mutex
	control *wire.Conn

	feeding sync.Mutex
	feed    *wire.Conn
}

func newProcess(dir string) *Process {
	p := &Process{
		dir: dir, connected: make(chan struct{}), stopping: make(chan struct{}), done: make(chan struct{}), left: make(chan struct{}),
		running: make(chan struct{}),
	}
	p.attached, p.detach = context.WithCancel(context.Background())
	// If the connection has failed, its reader finds out.
	p.log = joblog.NewLive(dir, func(offset uint64) { _ = p.send(hold{offset}) })
	return p
}

// Adopt takes over the job that an earlier runner, now gone, was starting in jobDir. The job may be running, have
// ended or be lost. One that is not running when its Process is done can no longer start.
func Adopt(jobDir string) (*Process, error) {
	if _, err := os.Stat(jobDir); err != nil {
		return nil, err
	}
	p := newProcess(jobDir)
	go p.watchAdopted()
	return p, nil
}

// NeverStarted reports whether an adopted job's supervisor has proved that it did not start the command.
// It waits until that is known either way, or ctx ends.
func (p *Process) NeverStarted(ctx context.Context) bool {
	select {
	case <-p.done:
		return p.result.Unstarted
	case <-p.running:
	case <-ctx.Done():
	}
	return false
}

func (p *Process) watchChild(c *child) {
	defer close(p.left)
	if p.follow(c.conn, c.heard) {
		c.finished()
	} else if p.attached.Err() == nil {
		c.kill()
		p.conclude()
	}
}

func (p *Process) watchAdopted() {
	defer close(p.left)
	for pause := firstRetry; p.attached.Err() == nil; pause = min(2*pause, lastRetry) {
		if _, err := joblog.Status(p.dir); err == nil || !supervised(p.dir) {
			p.conclude()
			return
		}
		if stream, err := dialSupervisor(p.dir); err == nil {
			if p.followAdopted(stream) {
				return
			}
			continue
		}
		select {
		case <-time.After(pause):
		case <-p.attached.Done():
		}
	}
}

// followAdopted is follow, but without a result it waits until the supervisor, and so the job, is quite gone.
func (p *Process) followAdopted(stream net.Conn) bool {
	defer stream.Close()
	peer, err := peerOf(stream)
	if err != nil {
		return false
	}
	defer peer.close()
	conn := wire.NewConn(stream, false)
	if conn.Send(visit{Purpose: toControl}) == nil && p.follow(conn, func(Result) {}) {
		return true
	}
	_ = stream.Close()
	defer context.AfterFunc(p.attached, peer.close)()
	peer.await()
	return false
}

// follow serves a control connection to its end, and reports whether the result came.
func (p *Process) follow(conn *wire.Conn, heard func(Result)) (complete bool) {
	defer conn.Close()
	defer context.AfterFunc(p.attached, func() { _ = conn.Close() })()
	p.mu.Lock()
	p.control = conn
	p.mu.Unlock()
	closeOnce(p.connected)
	for {
		frame, err := conn.Read()
		if err != nil {
			return complete
		}
		var latest progress
		switch {
		case complete:
		case frame.Kind == kindLaunched:
			closeOnce(p.running)
		case frame.Kind == kindStop:
			closeOnce(p.stopping)
		case frame.Kind == kindProgress && frame.Decode(&latest) == nil:
			p.log.Advance(joblog.Progress(latest))
		case frame.Kind == kindEnded && frame.Decode((*ended)(&p.result)) == nil:
			complete = true
			heard(p.result)
			p.log.End()
			p.finish()
		default:
			return false
		}
	}
}

// closeOnce is for a channel that only one goroutine closes.
func closeOnce(c chan struct{}) {
	select {
	case <-c:
	default:
		close(c)
	}
}

// conclude takes the result from the disk, once the supervisor can add nothing.
func (p *Process) conclude() {
	status, err := joblog.Status(p.dir)
	if err == nil {
		err = wire.Unmarshal(status, &p.result)
	}
	if err != nil {
		p.result = Result{
			Outcome: contract.Outcome{Type: contract.OutcomeUnknown}, Lost: true,
			Note: "the job's supervisor died, and with it any process of the job: " + err.Error(),
		}
	}
	p.log.Abandon()
	p.finish()
}

func (p *Process) finish() {
	close(p.done)
	p.closeFeed()
}

func (p *Process) closeFeed() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.feed != nil {
		_ = p.feed.Close()
	}
}

// Done is closed when no process of the job is left.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait returns how the job ended, once it is Done.
func (p *Process) Wait() Result {
	<-p.done
	return p.result
}

// Detach leaves the job to run on for another runner to Adopt. The Process may then never be Done.
func (p *Process) Detach() {
	p.detach()
	<-p.left
	p.closeFeed()
}

// Follow reads the job's output from chunk fromSeq on. Until it is closed it holds the job back as a pipe would.
func (p *Process) Follow(fromSeq uint64) *joblog.Reader { return p.log.Follow(fromSeq) }

// Cancel has SIGTERM sent to every process of the job, and SIGKILL two seconds later. It returns nil once the
// supervisor will see to that whatever becomes of the runner, or the job has ended.
func (p *Process) Cancel() error {
	if p.await(p.connected) == nil {
		_ = p.send(stop{}) // a connection fails only as the job ends
	}
	if err := p.await(p.stopping); !errors.Is(err, errEnded) {
		return err
	}
	return nil
}

// Resize sets the size of the job's terminal, if it has one.
func (p *Process) Resize(w wire.Window) error {
	if err := p.await(p.connected); err != nil {
		return err
	}
	return p.send(w)
}

func (p *Process) await(event chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-p.done:
		return errEnded
	case <-p.attached.Done():
		return errDetached
	}
}

func (p *Process) send(m wire.Message) error {
	p.mu.Lock()
	control := p.control
	p.mu.Unlock()
	if control == nil {
		return errEnded
	}
	return control.Send(m)
}

// Input writes to the job's stdin the bytes that belong at offset, less any that it has had, from this runner or
// another. It waits as a pipe would, and returns how much the job has had in all. If the job ends meanwhile, perhaps
// because of these bytes, there may be an error in place of the count.
func (p *Process) Input(offset uint64, bytes []byte) (taken uint64, err error) {
	return p.input(wire.Input{Offset: offset, Bytes: bytes})
}

// CloseInput ends the job's stdin. It may be repeated.
func (p *Process) CloseInput() error {
	if _, err := p.input(wire.Input{EOF: true}); !errors.Is(err, errEnded) {
		return err
	}
	return nil
}

func (p *Process) input(piece wire.Input) (uint64, error) {
	p.feeding.Lock()
	defer p.feeding.Unlock()
	if p.feed == nil {
		stream, err := p.visit(visit{Purpose: toFeed})
		if err != nil {
			return 0, err
		}
		p.mu.Lock()
		p.feed = wire.NewConn(stream, false)
		p.mu.Unlock()
	}
	select {
	case <-p.done:
		p.closeFeed()
	case <-p.attached.Done():
		p.closeFeed()
	default:
	}
	sendErr := p.feed.Send(piece)
	frame, err := p.feed.Read()
	if err := errors.Join(sendErr, err); err != nil {
		return 0, fmt.Errorf("%w: %w", errEnded, err)
	}
	var answer wire.Input
	err = frame.Decode(&answer)
	return answer.Offset, err
}

// Dial connects to a TCP port on the job's loopback.
func (p *Process) Dial(port uint16) (wire.Duplex, error) {
	stream, err := p.visit(visit{Purpose: toDial, Port: port})
	if err != nil {
		return nil, err
	}
	var refused [1]byte
	if _, err := io.ReadFull(stream, refused[:]); err != nil {
		return nil, errors.Join(errEnded, stream.Close())
	} else if refused[0] != 0 {
		return nil, errors.Join(fmt.Errorf("nothing in the job listens on port %d", port), stream.Close())
	}
	return stream.(wire.Duplex), nil
}

func (p *Process) visit(v visit) (net.Conn, error) {
	if err := p.await(p.connected); err != nil {
		return nil, err
	}
	stream, err := dialSupervisor(p.dir)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errEnded, err)
	}
	if err := wire.NewConn(stream, false).Send(v); err != nil {
		return nil, errors.Join(errEnded, err, stream.Close())
	}
	return stream, nil
}
