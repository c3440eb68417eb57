package credential

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cortexkit/ck-motor/internal/child"
	"github.com/cortexkit/ck-motor/internal/client/link"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/openssh"
)

const (
	// masterTimeout bounds a master's connecting and signing in.
	masterTimeout = 15*time.Second + fault.Slack
	// ssh gives no sign of being ready but its socket.
	masterPoll = 10 * time.Millisecond
)

// master is the one SSH connection to a runner, a child in the foreground.
type master struct {
	host    string
	dir     runtimeDir
	options []string
	// users counts the uses under way and uses all that began. Identity.routing guards both.
	users, uses int

	// turn is a lock, held while the master is being started, so that
	// concurrent connections share one signature. It guards process.
	turn    chan struct{}
	process *masterProcess
}

type masterProcess struct {
	kill   context.CancelFunc
	exited chan struct{} // closed once it is reaped; err and stderr are then final
	err    error
	stderr lastWords
}

func (p *masterProcess) alive() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// failure explains why a master exited before it was ready.
func (p *masterProcess) failure(host string) error {
	words := p.stderr.or(p.err)
	diagnosis := openssh.Diagnose(host, words)
	e := &link.Error{Reason: contract.Unreachable, Stage: link.StageConnect, Permanent: diagnosis.Permanent}
	switch diagnosis.Cause {
	case openssh.HostKey:
		e.Stage, e.Remedy = link.StageHostKey, "Put the runner's host key in ~/.ssh/known_hosts, under the HostName and Port of "+host+"."
	case openssh.SignIn:
		e.Stage, e.Remedy = link.StageSignIn, "Add the public key of "+ID+" to the runner account's authorized_keys."
	default:
		e.Remedy = "Check that the runner is up at the HostName and Port of " + host + ", with no proxy; restart ck-motor after changing them."
	}
	e.Detail = words + "\n" + e.Remedy
	return e
}

// ensure returns once a master is serving its socket. ctx bounds the wait, and
// life the master.
func (m *master) ensure(ctx, life context.Context) error {
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if m.process != nil && m.process.alive() && m.listening() {
		return nil
	}
	m.reap()
	if err := m.start(life); err != nil {
		return err
	}
	if err := m.await(ctx); err != nil {
		m.reap()
		return err
	}
	return nil
}

func (m *master) listening() bool {
	_, err := os.Lstat(m.dir.masterSocket())
	return err == nil
}

func (m *master) start(life context.Context) error {
	if err := os.Remove(m.dir.masterSocket()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	ctx, kill := context.WithCancel(life)
	p := &masterProcess{kill: kill, exited: make(chan struct{})}
	// A master on a dead link must leave, or every new session would hang on it.
	liveness := []string{"-o", "ServerAliveInterval=5", "-o", "ServerAliveCountMax=3"}
	cmd, err := ssh(ctx, m.host, slices.Concat([]string{"-M", "-N"}, m.options, liveness), "")
	var wait func() error
	if err == nil {
		openssh.PreferFastCipher(ctx, cmd)
		cmd.Stderr = &p.stderr
		wait, err = child.Start(cmd)
	}
	if err != nil {
		kill()
		return err
	}
	go func() {
		p.err = wait()
		close(p.exited)
	}()
	m.process = p
	return nil
}

func (m *master) await(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, masterTimeout, fmt.Errorf("ssh did not sign in to %s in %s", m.host, masterTimeout))
	defer cancel()
	poll := time.NewTicker(masterPoll)
	defer poll.Stop()
	for !m.listening() {
		select {
		case <-poll.C:
		case <-m.process.exited:
			return m.process.failure(m.host)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (m *master) reap() {
	if m.process != nil {
		m.process.kill()
		<-m.process.exited
		m.process = nil
	}
}

// stop reaps the master, and removes its directory unless that is the agent's.
// It must have no user, or its life must have ended, so that no other can start.
func (m *master) stop() error {
	m.turn <- struct{}{}
	defer func() { <-m.turn }()
	if m.reap(); m.host == Alias {
		return nil
	}
	return os.RemoveAll(string(m.dir))
}

// removeOrphans clears away what a killed process left under root: its
// directories, and any master still serving in one, which is never adopted.
func removeOrphans(ctx context.Context, root string, log *slog.Logger) {
	entries, _ := os.ReadDir(root) // A root that cannot be read fails the agent's start.
	for _, entry := range entries {
		if ours, _ := filepath.Match(runtimeDirPattern, entry.Name()); !ours || !entry.IsDir() {
			continue
		}
		dir := runtimeDir(filepath.Join(root, entry.Name()))
		if _, err := os.Lstat(dir.masterSocket()); err == nil {
			// It fails if that master is already gone.
			_, _ = askSSH(ctx, Alias, append(baseOptions(os.DevNull, "ControlPath="+literal(dir.masterSocket())), "-O", "exit")...)
		}
		if err := os.RemoveAll(string(dir)); err != nil {
			log.Warn("cannot remove an earlier agent's directory", "error", err)
		}
	}
}
