// Package child runs programs that may leave a process behind holding their output open, as a git filter or an ssh master does.
//
// os/exec either waits for that process or, with WaitDelay, gives up after a time, which on a stalled machine loses
// output of the program itself. Here no clock decides: when a program has exited, all that it wrote is in its pipes.
package child

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"time"
)

// Start is cmd.Start. Call wait in place of cmd.Wait: it returns when the program has exited and all that it wrote has
// reached cmd.Stdout and cmd.Stderr. Those two must differ, and must take every write without blocking.
func Start(cmd *exec.Cmd) (wait func() error, err error) {
	var taps []*tap
	finish := func(err error) error {
		for _, t := range taps {
			err = errors.Join(err, t.finish())
		}
		return err
	}
	for _, stream := range []*io.Writer{&cmd.Stdout, &cmd.Stderr} {
		if _, isFile := (*stream).(*os.File); isFile || *stream == nil {
			continue
		}
		t, err := newTap(*stream)
		if err != nil {
			return nil, finish(err)
		}
		taps, *stream = append(taps, t), t.theirs
	}
	if err := cmd.Start(); err != nil {
		return nil, finish(err)
	}
	return func() error { return finish(cmd.Wait()) }, nil
}

// Output runs cmd and returns its standard output.
func Output(cmd *exec.Cmd) ([]byte, error) {
	var out bytes.Buffer
	cmd.Stdout = &out
	wait, err := Start(cmd)
	if err == nil {
		err = wait()
	}
	return out.Bytes(), err
}

// tap copies from a pipe to a writer.
type tap struct {
	ours, theirs *os.File
	to           io.Writer
	copied       chan error
}

func newTap(to io.Writer) (*tap, error) {
	ours, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	t := &tap{ours: ours, theirs: theirs, to: to, copied: make(chan error, 1)}
	go func() {
		_, err := io.Copy(to, ours)
		t.copied <- err
	}()
	return t, nil
}

// finish copies what is in the pipe now, and closes it.
func (t *tap) finish() error {
	defer t.ours.Close()
	_ = t.theirs.Close()
	_ = t.ours.SetReadDeadline(time.Now()) // Windows has none, and reads to the end.
	if err := <-t.copied; !errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	return drain(t.to, t.ours)
}
