package supervisor

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/windows"

	"github.com/cortexkit/ck-motor/internal/build"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/resident"
	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// claim has a supervisor lock a job's directory. The answer is wire.Done.
type claim struct{ JobDir string }

func (claim) Kind() wire.Kind { return kindSetUp }

// placeOf is where a job's supervisor keeps its lock and the name of its pipe.
func placeOf(jobDir string) resident.Place { return resident.Place{Dir: jobDir, Name: "supervisor"} }

func supervised(jobDir string) bool { return placeOf(jobDir).Held() }

func dialSupervisor(jobDir string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	return placeOf(jobDir).Dial(ctx)
}

// host starts supervisors. They confine nothing: the machine is the boundary.
type host struct {
	root   string
	config func() *config.Runner
	log    *slog.Logger
}

func newHost(options Options) (*host, error) {
	return &host{root: options.Root, config: options.Config, log: options.Log}, nil
}

func (*host) close() {}

// child is a supervisor that this runner started.
type child struct {
	host    *host
	spec    sandbox.Spec
	conn    *wire.Conn
	process *os.Process
	reaped  chan struct{}
}

// pipes is a connection made of one pipe for each direction.
type pipes struct{ in, out *os.File }

func (p pipes) Read(b []byte) (int, error)  { return p.in.Read(b) }
func (p pipes) Write(b []byte) (int, error) { return p.out.Write(b) }

// Close begins with the end that the peer reads. The peer then closes too, which ends a read of ours.
func (p pipes) Close() error { return errors.Join(p.out.Close(), p.in.Close()) }

func (h *host) build(_ context.Context, spec sandbox.Spec, _ bool) (*child, error) {
	if err := h.config().Consents(); err != nil {
		return nil, err
	}
	if spec.Registries {
		return nil, errors.New("Windows has no sandbox to fetch dependencies in")
	}
	theirIn, out, inErr := os.Pipe()
	in, theirOut, outErr := os.Pipe()
	defer pipes{theirIn, theirOut}.Close()
	c := &child{host: h, spec: spec, conn: wire.NewConn(pipes{in, out}, false), reaped: make(chan struct{})}

	var complaints strings.Builder
	cmd := exec.Command(build.Image(), "runner", "supervise")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirIn, theirOut, &complaints
	// Its console host may inherit stderr and outlive it.
	cmd.WaitDelay = time.Second
	// A console of its own, which its job shares and no other.
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NO_WINDOW}
	err := errors.Join(inErr, outErr)
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		_ = c.conn.Close()
		return nil, err
	}
	c.process = cmd.Process
	// A supervisor may outlive the runner, so nothing waits for this.
	go func() {
		defer close(c.reaped)
		if err := cmd.Wait(); complaints.Len() > 0 {
			h.log.Error("a supervisor failed", "error", err, "output", complaints.String())
		}
	}()
	return c, nil
}

func (c *child) fresh() bool {
	select {
	case <-c.reaped:
		return false
	default:
		return c.host.config().Consents() == nil
	}
}

// handOver completes l. The supervisor locks the job's directory before it is sent the command, so that a later
// runner that finds no lock knows that the command can no longer start.
func (c *child) handOver(cmd Command, l *launch) (err error) {
	settings := c.host.config()
	if l.Shell, err = findShell(settings.Shell); err != nil {
		return err
	}
	l.JobDir, l.Dir = cmd.JobDir, c.locate(cmd.Dir)
	home, temp := sandbox.HomeFiles(c.spec.Home), tempDir(cmd.JobDir)
	if err := errors.Join(os.MkdirAll(home, 0o700), os.MkdirAll(temp, 0o700)); err != nil {
		return err
	}
	for _, pair := range os.Environ() {
		if !strings.HasPrefix(strings.ToUpper(pair), "SSH_") && !strings.HasPrefix(pair, "=") {
			l.Env = append(l.Env, pair)
		}
	}
	l.Env = append(l.Env, "HOME="+home, "TEMP="+temp, "TMP="+temp)
	for name, value := range settings.Env {
		l.Env = append(l.Env, name+"="+value)
	}
	if err := c.conn.Send(claim{cmd.JobDir}); err != nil {
		return err
	}
	_, err = wire.Expect[wire.Done](c.conn)
	return err
}

func tempDir(jobDir string) string { return filepath.Join(jobDir, "tmp") }

// locate turns a caller's path into one on this machine, where a mount's Source is all that there is of it.
func (c *child) locate(path string) string {
	for _, mount := range c.spec.Mounts {
		if rest, ok := strings.CutPrefix(path+"/", mount.Target+"/"); ok {
			return filepath.Join(mount.Source, rest)
		}
	}
	return path
}

func (*child) heard(Result) {}
func (*child) finished()    {}

// kill returns when the supervisor is gone. Its Job Object then ends the job.
func (c *child) kill() {
	_ = c.process.Kill()
	<-c.reaped
	_ = c.conn.Close()
}

// peer stands for an adopted supervisor. There is nothing to wait for in it: it holds the lock that supervised
// tests until it has ended, and its Job Object ends the job at that moment.
type peer struct{}

func peerOf(net.Conn) (peer, error) { return peer{}, nil }
func (peer) await() bool            { return true }
func (peer) close()                 {}
