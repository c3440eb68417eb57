package daemon

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

// Process is a program that the daemon started as a reserved module.
type Process struct {
	// Module is nil if the program exited without registering.
	*Module
	Cmd *exec.Cmd
	// Nonce is its launch nonce.
	Nonce string

	t      testrig.T
	log    string
	exited chan struct{}
}

// Spawn starts cmd as the module id, with the launch nonce in a pipe, and waits
// until it has registered or exited. When the test ends it is asked to leave.
func (d *Daemon) Spawn(id string, cmd *exec.Cmd) *Process {
	d.t.Helper()
	p := &Process{Cmd: cmd, Nonce: d.Reserve(id), t: d.t, log: filepath.Join(testrig.TempDir(d.t), "stderr"), exited: make(chan struct{})}
	pipe, feed, err := os.Pipe()
	testrig.Check(d.t, err)
	defer pipe.Close()
	_, err = feed.WriteString(p.Nonce)
	testrig.Check(d.t, err)
	testrig.Check(d.t, feed.Close())
	info, err := pipe.Stat()
	testrig.Check(d.t, err)
	log, err := os.Create(p.log)
	testrig.Check(d.t, err)
	defer log.Close()

	cmd.Args = append(cmd.Args, "--subc", d.File)
	// The test's own settings come last, and so win.
	cmd.Env = append([]string{"SUBC_MODULE_ID=" + id, fmt.Sprintf("SUBC_LAUNCH_NONCE_FD=3:%d", inode(info))}, cmd.Environ()...)
	cmd.ExtraFiles = []*os.File{pipe}
	if cmd.Stderr == nil {
		cmd.Stderr = log
	}
	testrig.Check(d.t, cmd.Start())
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // The status is read from ProcessState.
	}()
	d.t.Cleanup(func() { p.Stop() })
	testrig.Eventually(d.t, "the module to register", func() bool {
		exited := p.Exited() // first, so that a module that has come and gone is still waited for
		p.Module = d.Module(id)
		return p.Module != nil || exited
	})
	return p
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Wait waits for the process to end and returns its status, -1 for a signal.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(testrig.Patience):
		_ = p.Cmd.Process.Kill()
		<-p.exited
		p.t.Errorf("the module did not exit:\n%s", p.Stderr())
	}
	if p.Module != nil {
		<-p.Gone()
	}
	return p.Cmd.ProcessState.ExitCode()
}

// Stop drains the module, says goodbye, and waits as Wait does.
func (p *Process) Stop() int {
	p.t.Helper()
	if p.Module != nil && !p.Exited() {
		p.Drain()
		p.Goodbye()
	}
	return p.Wait()
}

// Stderr returns the module's log so far.
func (p *Process) Stderr() string { return testrig.ReadFile(p.t, p.log) }
