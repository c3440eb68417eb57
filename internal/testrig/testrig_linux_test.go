package testrig_test

import (
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

func TestTreeHashSeesAnEditThatKeepsSizeAndTime(t *testing.T) {
	c := testrig.NewCheckout(t, testrig.Files{"a": "A", "bin/x": "#!/bin/sh\n", "l": testrig.Symlink("a")})
	if got := c.Git("ls-files", "--format=%(objectmode)"); got != "100644\n100755\n120000" {
		t.Errorf("modes are %q", got)
	}
	c.Write(testrig.Files{"a": "B"})
	dirty := c.TreeHash()
	if dirty == c.Git("rev-parse", "HEAD^{tree}") || c.Git("diff", "--cached") != "" {
		t.Error("TreeHash missed the edit, or changed the index")
	}
	c.Commit("edit")
	if want := c.Git("rev-parse", "HEAD^{tree}"); dirty != want {
		t.Errorf("TreeHash gave %s, the commit has %s", dirty, want)
	}
}

func TestSessionHasItsOwnAccountHomeAndShell(t *testing.T) {
	server := testrig.NewServer(t, testrig.ServerOptions{Shell: "/bin/dash", Files: testrig.Files{"d/f": "here"}})
	server.SetSessionEnv("GREETING=old", "GREETING=it's a b")
	client := testrig.NewClient(t)
	client.AddHost("jump", server, server.Addr)
	client.AddHost("box", server, testrig.NewLink(t, server.Addr, 0).Addr, "ProxyJump jump")
	got := client.Shell(`ssh box 'test $(id -u) != 0 && touch d/g && echo "$0 $HOME $PWD $(cat d/f) $GREETING"'`)
	if want := "dash " + server.Home + " " + server.Home + " here it's a b"; got != want {
		t.Errorf("got %q, want %q; sshd: %s", got, want, server.Log())
	}
}

func TestProcessesFollowADetachedChild(t *testing.T) {
	server, other := testrig.NewServer(t, testrig.ServerOptions{}), testrig.NewServer(t, testrig.ServerOptions{})
	client := testrig.NewClient(t)
	client.AddHost("box", server, server.Addr)
	client.Shell(`ssh box 'cd /; env -i setsid -f sleep 600 </dev/null >/dev/null 2>&1'`)
	var left []testrig.Process
	testrig.Eventually(t, "only the child to be left", func() bool {
		left = server.Processes()
		return len(left) == 1 && slices.Equal(left[0].Args, []string{"sleep", "600"})
	})
	other.KillAll()
	if p := left[0]; !p.Alive() || p.Memory() == 0 {
		t.Fatalf("%v did not survive the end of another machine", p)
	}
	server.KillAll()
	if left[0].Alive() {
		t.Error("the child survived")
	}
}

// linked returns the two ends of a connection through a new link.
func linked(t *testing.T) (link *testrig.Link, client, server net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testrig.Check(t, err)
	defer listener.Close()
	link = testrig.NewLink(t, listener.Addr().String(), 4*time.Millisecond)
	client, err = net.Dial("tcp", link.Addr)
	testrig.Check(t, err)
	server, err = listener.Accept()
	testrig.Check(t, err)
	t.Cleanup(func() { client.Close(); server.Close() })
	return link, client, server
}

func pass(t *testing.T, from io.Writer, sent string, to io.Reader, want string) {
	t.Helper()
	_, err := io.WriteString(from, sent)
	testrig.Check(t, err)
	got := make([]byte, len(want))
	if _, err := io.ReadFull(to, got); err != nil || string(got) != want {
		t.Fatalf("read %q, %v; want %q", got, err, want)
	}
}

func TestLinkDelaysAndCounts(t *testing.T) {
	link, client, server := linked(t)
	pass(t, client, "warm", server, "warm")
	link.ResetStats()
	start := time.Now()
	for range 3 {
		pass(t, client, "ping", server, "ping")
		pass(t, server, "ok", client, "ok")
	}
	if got, want := link.Stats(), (testrig.LinkStats{Up: 12, Down: 6, RoundTrips: 3}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if took := time.Since(start); took < 12*time.Millisecond {
		t.Errorf("three round trips took only %v", took)
	}
}

func TestLinkStrikesAtTheByte(t *testing.T) {
	t.Run("cut", func(t *testing.T) {
		link, client, server := linked(t)
		link.BreakAfter(testrig.Up, 3, testrig.Cut)
		pass(t, client, "abcdef", server, "abc")
		if rest, _ := io.ReadAll(server); len(rest) > 0 {
			t.Errorf("%q came after the cut", rest)
		}
	})
	t.Run("black hole", func(t *testing.T) {
		link, client, server := linked(t)
		sprung := link.BreakAfter(testrig.Down, 2, testrig.BlackHole)
		pass(t, server, "abcdef", client, "ab")
		<-sprung
		server.Close()
		testrig.Check(t, client.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
		if n, err := client.Read(make([]byte, 1)); !os.IsTimeout(err) {
			t.Errorf("read %d, %v; want silence", n, err)
		}
	})
	t.Run("stall", func(t *testing.T) {
		link, client, server := linked(t)
		sprung := link.BreakAfter(testrig.Up, 1, testrig.Stall)
		pass(t, client, strings.Repeat("x", 5), server, "x")
		<-sprung
		if got := link.Stats().Up; got != 1 {
			t.Errorf("%d bytes passed", got)
		}
		link.Heal()
		pass(t, client, "y", server, "xxxxy")
	})
}
