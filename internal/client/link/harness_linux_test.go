package link

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/runner/listen"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// The test binary is the program that gets installed. Its runner is echoRunner.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "runner" {
		os.Exit(listen.Main(os.Args[2:], func(instance listen.Instance) (listen.Runner, error) {
			if reason, err := os.ReadFile(filepath.Join(instance.Root, "broken")); err == nil {
				return nil, errors.New(string(reason))
			}
			return echoRunner{instance}, nil
		}))
	}
	m.Run()
}

// echoRunner names its peer and then returns every frame. It has a queue while the file "queued" exists.
type echoRunner struct{ listen.Instance }

func (r echoRunner) Ledger() string { return r.Root }
func (echoRunner) Idle() bool       { return true }
func (echoRunner) Close() error     { return nil }

func (r echoRunner) Retire() bool {
	_, err := os.Stat(filepath.Join(r.Root, "queued"))
	return err != nil
}

func (echoRunner) AwaitStart(context.Context) { time.Sleep(5 * time.Millisecond) }

func (echoRunner) Serve(_ context.Context, stream wire.Link, peer wire.Greeting) {
	conn := wire.NewConn(stream, true)
	for err := conn.Send(wire.Notice{Text: peer.Client + "@" + peer.Address}); err == nil; {
		var frame wire.Frame
		if frame, err = conn.Read(); err == nil {
			err = errors.Join(conn.WriteData(frame.Kind, nil, frame.Body), conn.Flush())
		}
	}
}

const (
	host      = "box"
	mainRoot  = wire.RunnerHome + "/runner/main"
	installed = wire.RunnerBin + "/ck-motor"
)

// bench is a client machine and a server that it knows as host.
type bench struct {
	t      *testing.T
	client *testrig.Client
	server *testrig.Server
	wire   *testrig.Link
}

func newServer(t *testing.T, options testrig.ServerOptions) *testrig.Server {
	server := testrig.NewServer(t, options)
	server.SetSessionEnv("GORACE=atexit_sleep_ms=0 halt_on_error=1")
	return server
}

func newBench(t *testing.T, options testrig.ServerOptions, sshConfig ...string) *bench {
	t.Parallel()
	b := &bench{t: t, client: testrig.NewClient(t), server: newServer(t, options)}
	b.wire = testrig.NewLink(t, b.server.Addr, 0)
	b.client.AddHost(host, b.server, b.wire.Addr, sshConfig...)
	return b
}

// Command is UserSSH on the client machine.
func (b *bench) Command(ctx context.Context, host string, options []string, remote string) (*exec.Cmd, error) {
	cmd, err := UserSSH{}.Command(ctx, host, options, remote)
	if err == nil {
		cmd.Path, cmd.Env = b.client.SSH, slices.Concat(b.client.Env, cmd.Env[len(os.Environ()):])
	}
	return cmd, err
}

// link returns a link from a build that is newer than the test binary by the given number of steps.
func (b *bench) link(target Target, newer int64) *Link {
	l := New(Options{Target: target, SSH: b, ClientID: "laptop"})
	l.dialer.build.Stamp += newer
	b.t.Cleanup(l.Close)
	return l
}

func (b *bench) plain() *Link { return b.link(Target{Host: host}, 0) }

// runners lists the resident processes on a machine.
func runners(m *testrig.Machine) []testrig.Process {
	return slices.DeleteFunc(m.Processes(), func(p testrig.Process) bool {
		return !strings.HasPrefix(strings.Join(p.Args, " "), "ck-motor runner serve")
	})
}

// use opens a stream, checks that it carries every byte value both ways, and returns the Hello.
func use(t *testing.T, l *Link) wire.Hello {
	t.Helper()
	conn, hello, err := l.Open(t.Context(), nil)
	if err == nil {
		_, err = echo(conn)
	}
	if err != nil {
		t.Error(err)
	}
	return hello
}

// echo returns the runner's name for its peer, and closes conn.
func echo(conn *wire.Conn) (string, error) {
	defer conn.Close()
	sent := wire.Input{Bytes: []byte("\r\n~.\n")}
	for b := range 256 {
		sent.Bytes = append(sent.Bytes, byte(b))
	}
	if err := conn.Send(sent); err != nil {
		return "", err
	}
	peer, peerErr := wire.Expect[wire.Notice](conn)
	got, err := wire.Expect[wire.Input](conn)
	if err == nil && !slices.Equal(got.Bytes, sent.Bytes) {
		err = errors.New("the bytes came back changed")
	}
	return peer.Text, errors.Join(peerErr, err)
}

// refused checks that Open fails in the given way, and that the detail holds each of the phrases.
func refused(t *testing.T, l *Link, stage Stage, permanent bool, phrases ...string) Error {
	t.Helper()
	_, _, err := l.Open(t.Context(), nil)
	e, ok := errors.AsType[*Error](err)
	if !ok || e.Stage != stage || e.Permanent != permanent {
		t.Fatalf("got %#v; want stage %q, permanent %v", err, stage, permanent)
	}
	for _, phrase := range phrases {
		if !strings.Contains(e.Detail, phrase) {
			t.Errorf("%q is missing from: %s", phrase, e.Detail)
		}
	}
	return *e
}
