package broker

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"time"
)

// stuck is how long the companion may take to greet, or to make room for a line, before it is killed.
const stuck = time.Minute

var errEnded = errors.New(Program + " ended unexpectedly")

// companion is one process of Program.
type companion struct {
	cmd *exec.Cmd
	// done is closed when the process has ended.
	done chan struct{}

	sending  sync.Mutex
	requests *json.Encoder

	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]chan response
}

func start(ctx context.Context, path string) (*companion, error) {
	c := &companion{cmd: exec.Command(path), done: make(chan struct{}), waiting: map[uint64]chan response{}}
	c.cmd.Stderr = os.Stderr // for a crash, which then lands where this program's own would
	in, inErr := c.cmd.StdinPipe()
	out, outErr := c.cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, c.cmd.Start()); err != nil {
		return nil, err
	}
	greeted, stop := context.WithTimeout(ctx, stuck)
	defer stop()
	spare := context.AfterFunc(greeted, c.kill)
	lines := bufio.NewReader(out)
	first, _ := lines.ReadSlice('\n')
	if !spare() || string(first) != greeting {
		c.kill()
		_ = c.cmd.Wait() // What it said is the better clue.
		return nil, fmt.Errorf("%s said %.80q and not %q; install it from the same release as ck-motor", path, first, greeting)
	}
	c.requests = json.NewEncoder(in)
	go c.listen(json.NewDecoder(lines))
	return c, nil
}

// listen hands out responses, and closes done when there can be no more.
func (c *companion) listen(responses *json.Decoder) {
	defer close(c.done)
	for {
		var r response
		if responses.Decode(&r) != nil {
			c.kill()
			_ = c.cmd.Wait() // However it ended, the next call starts another.
			return
		}
		if caller := c.forget(r.ID); caller != nil {
			caller <- r
		}
	}
}

func (c *companion) call(ctx context.Context, call Call) (Reply, error) {
	answered := make(chan response, 1)
	c.mu.Lock()
	c.lastID++
	id := c.lastID
	c.waiting[id] = answered
	c.mu.Unlock()
	c.send(request{id, &call})
	select {
	case r := <-answered:
		if r.Error != nil {
			return Reply{}, r.Error
		}
		return r.Reply, nil
	case <-c.done:
		return Reply{}, errEnded
	case <-ctx.Done():
		c.forget(id)
		c.send(request{ID: id})
		return Reply{}, context.Cause(ctx)
	}
}

// forget returns the channel on which a call waits, once.
func (c *companion) forget(id uint64) chan response {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer delete(c.waiting, id)
	return c.waiting[id]
}

// send writes a line, or else sees to it that done is closed.
func (c *companion) send(r request) {
	c.sending.Lock()
	defer c.sending.Unlock()
	defer time.AfterFunc(stuck, c.kill).Stop()
	if c.requests.Encode(r) != nil {
		c.kill()
	}
}

func (c *companion) kill() { _ = c.cmd.Process.Kill() }

func (c *companion) ended() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}
