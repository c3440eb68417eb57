package listen

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/build"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// What `runner connect` and the resident process say to each other. They may be of different builds, so this
// exchange must never change: the byte of sendStdio, a call, and an answer.
const (
	wordCall   wire.Word = "call"
	wordAnswer wire.Word = "answer"
)

type call struct {
	// Build is the caller's. If it is newer, the resident process tries to make way for it.
	Build build.Info `json:"build"`
	// Address is the SSH client's.
	Address string `json:"address"`
}

type answer struct {
	// Leaving says to call again, and so start a successor.
	Leaving bool `json:"leaving"`
}

// handshakeTimeout bounds each exchange that comes before a session.
const handshakeTimeout = 30 * time.Second

// connect joins stdin and stdout to the instance's process, which it starts or replaces if need be, and returns
// when the session ends.
func connect(ctx context.Context, instance Instance) error {
	self := build.Current()
	// A broken config is the runner's to report, job by job; running jobs must stay within reach.
	if settings, err := config.LoadRunner(config.RunnerPath(), instance.Name); err == nil && settings.RelayHost != "" && !instance.Embedded {
		return wire.WriteLine(os.Stdout, wire.WordRelay, wire.Relay{Host: settings.RelayHost, Installed: self})
	}
	address, _, _ := strings.Cut(os.Getenv("SSH_CONNECTION"), " ")
	if instance.Embedded {
		address = ""
	}
	server := exec.CommandContext(ctx, build.Image(), "runner", "serve",
		"--instance", instance.Name, "--state-root", instance.Root, "--embedded="+strconv.FormatBool(instance.Embedded))
	server.Args[0] = "ck-motor"

	const attempts = 5
	var err error
	for range attempts {
		var conn net.Conn
		if conn, err = instance.place().Connect(ctx, server); err != nil {
			return err
		}
		in := bufio.NewReader(conn)
		if err = introduce(conn, in, call{Build: self, Address: address}); err == nil {
			carry(conn, in)
			return nil
		}
		_ = conn.Close()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
	}
	return fmt.Errorf("the runner does not answer (see %s): %w", instance.place().LogPath(), err)
}

func introduce(conn net.Conn, in *bufio.Reader, c call) error {
	if err := errors.Join(conn.SetDeadline(time.Now().Add(handshakeTimeout)), sendStdio(conn), wire.WriteLine(conn, wordCall, c)); err != nil {
		return err
	}
	reply, err := wire.ExpectLine[answer](in, wordAnswer)
	if err != nil {
		return err
	}
	if reply.Leaving {
		return errors.New("it is being replaced")
	}
	return conn.SetDeadline(time.Time{})
}

// awaitEnd returns when the peer closes a connection on which it has nothing more to say.
func awaitEnd(in io.Reader) { _, _ = io.Copy(io.Discard, in) }
