package link

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/wire"
	"github.com/cortexkit/ck-motor/internal/wire/mux"
)

func TestCallersShareOneSessionAndTheRunnerOutlivesIt(t *testing.T) {
	b := newBench(t, testrig.ServerOptions{})
	l := b.plain()
	var callers sync.WaitGroup
	for range 30 {
		callers.Go(func() { use(t, l) })
	}
	callers.Wait()
	conn, first, err := l.Open(t.Context(), nil)
	testrig.Check(t, err)
	if peer, err := echo(conn); peer != "laptop@127.0.0.1" {
		t.Errorf("the runner took us for %q (%v)", peer, err)
	}
	if got := b.wire.Stats().Connections; got != 3 {
		t.Errorf("%d connections; want one each to look, to install and to stay", got)
	}

	l.Close()
	testrig.Eventually(t, "all but the runner to end", func() bool { return len(b.server.Processes())+len(b.client.Processes()) == 1 })
	refused(t, l, StageConnect, true, "shutting down")
	b.wire.ResetStats()
	if second := use(t, b.plain()); second != first || b.wire.Stats().Connections != 1 {
		t.Errorf("%+v became %+v, over %d connections", first, second, b.wire.Stats().Connections)
	}
}

func TestTheLinkHeals(t *testing.T) {
	b := newBench(t, testrig.ServerOptions{})
	l := b.plain()
	for _, fault := range []struct {
		name       string
		strike     func()
		sameRunner bool
	}{
		{"a cut", b.wire.Cut, true},
		{"a killed ssh", b.client.KillAll, true},
		{"a killed runner", func() { runners(b.server.Machine)[0].Signal(os.Kill) }, false},
		{"a stopped runner", func() { runners(b.server.Machine)[0].Signal(syscall.SIGTERM) }, false},
		{"a wiped account", func() {
			testrig.Check(t, os.RemoveAll(b.server.Path(wire.RunnerHome)))
			b.server.KillAll()
		}, false},
	} {
		conn, before, err := l.Open(t.Context(), nil)
		testrig.Check(t, err)
		fault.strike()
		if _, err := conn.Read(); !errors.Is(err, mux.ErrLost) {
			t.Errorf("after %s a read gave %v", fault.name, err)
		}
		if after := use(t, l); (after.PID == before.PID) != fault.sameRunner {
			t.Errorf("after %s, runner %d became %d", fault.name, before.PID, after.PID)
		}
	}
}

func TestAnAttemptOutlivesAnImpatientCaller(t *testing.T) {
	b := newBench(t, testrig.ServerOptions{})
	l := b.plain()
	b.wire.BreakAfter(testrig.Up, 1<<20, testrig.Stall)
	ctx, cancel := context.WithCancel(t.Context())
	_, _, err := l.Open(ctx, func(step string) {
		if strings.HasPrefix(step, "installing the runner on box: ") {
			cancel()
		}
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	b.wire.Heal()
	use(t, l)
	if got := b.wire.Stats().Connections; got != 3 {
		t.Errorf("%d connections: the installation began again", got)
	}
}

func TestBulkStreamsHaveConnectionsOfTheirOwn(t *testing.T) {
	b := newBench(t, testrig.ServerOptions{})
	l := b.plain()
	use(t, l)
	bulk := func() {
		conn, err := l.OpenBulk(t.Context())
		testrig.Check(t, err)
		_, err = echo(conn)
		testrig.Check(t, err)
	}
	b.wire.ResetStats()
	for range 2 * bulkLanes {
		bulk()
	}
	if got := b.wire.Stats().Connections; got != bulkLanes {
		t.Errorf("%d further connections", got)
	}

	l = b.plain()
	use(t, l)
	b.client.Write(testrig.Files{".ssh/known_hosts": ""})
	bulk() // No new connection can be made, so this one is on the main session.
}

func TestInstancesAreApart(t *testing.T) {
	b := newBench(t, testrig.ServerOptions{})
	root := b.server.Path("elsewhere")
	for target, want := range map[Target]string{
		{Host: host}:                 b.server.Path(mainRoot),
		{Host: host, Instance: "ci"}: b.server.Path(wire.RunnerHome + "/runner/ci"),
		{Host: host, Instance: "other", StateRoot: root}: root,
	} {
		if got := use(t, b.link(target, 0)).Ledger; got != want {
			t.Errorf("%+v lives in %s", target, got)
		}
	}
	refused(t, b.link(Target{Host: host, StateRoot: "/tmp/a;b"}, 0), StageConnect, true, "only letters")
}

func TestARelayInstallsAndReachesTheMachineBehindIt(t *testing.T) {
	b := newBench(t, testrig.ServerOptions{})
	behind := newServer(t, testrig.ServerOptions{})
	b.server.Write(testrig.Files{".config/ck-motor/runner.jsonc": `{"instances": {"far": {"relay_host": "behind"}}}`})
	trust := b.server.KnowHost("behind", behind)
	l := b.link(Target{Host: host, Instance: "far"}, 0)
	refused(t, l, StageHostKey, true, "Host key verification failed", "From box, which relays to behind", "ssh behind true")
	trust()
	if got := use(t, l).Ledger; got != behind.Path(mainRoot) || len(runners(b.server.Machine)) != 0 {
		t.Errorf("reached %s, and the relay runs %v", got, runners(b.server.Machine))
	}
}

func TestTheEmbeddedRunnerNeedsNoSSH(t *testing.T) {
	t.Parallel()
	root := filepath.Join(t.TempDir(), "a root with spaces")
	open := func() *Link { return New(Options{Target: Target{Host: Local, StateRoot: root}, SSH: noSSH{}}) }
	l := open()
	first := use(t, l)
	runner, err := os.FindProcess(first.PID)
	testrig.Check(t, err)
	defer func() { _ = runner.Kill() }()
	l.Close()

	l = open()
	defer l.Close()
	conn, err := l.OpenBulk(t.Context())
	testrig.Check(t, err)
	if peer, err := echo(conn); peer != "@" || use(t, l) != first || first.Ledger != root {
		t.Errorf("%+v took us for %q (%v)", first, peer, err)
	}
}

type noSSH struct{ SSH }
