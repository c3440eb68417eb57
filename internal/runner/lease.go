package runner

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// leasePoll is the pause between looks for an allocation's task, which gives no sign of having started but its pipe.
const leasePoll = 5 * time.Millisecond

// lease takes up a pool's allocation for the job that is about to come.
func (q request) lease(ctx context.Context, lease wire.Lease) error {
	if err := errors.Join(q.open(), q.makeRoom()); err != nil {
		return err
	}
	ctx, stop := context.WithTimeout(ctx, lease.Patience)
	defer stop()
	for {
		pipe, err := holdLease(lease.Token)
		if err == nil {
			letLeaseGo(pipe)
			return q.conn.Send(wire.Done{})
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(leasePoll):
		}
	}
}

// holdLease keeps an allocation alive for as long as the returned pipe is open in any process.
func holdLease(token string) (*os.File, error) {
	pipe, err := openLease(token)
	if err != nil {
		return nil, &contract.Refusal{Reason: contract.Unreachable, Detail: fmt.Sprintf(
			"Nomad's allocation is not running on this machine (%v); the node's meta.motor_ssh must lead to the node itself, and Nomad must share its /tmp", err)}
	}
	return pipe, nil
}

func openLease(token string) (*os.File, error) {
	if !config.ValidInstance(token) {
		return nil, fs.ErrInvalid
	}
	pipe, err := os.OpenFile(wire.LeasePath(token), os.O_WRONLY|leaseFlags, 0)
	if err != nil {
		return nil, err
	}
	info, err := pipe.Stat()
	if err == nil && info.Mode().Type() != fs.ModeNamedPipe {
		err = fs.ErrInvalid
	}
	if err == nil {
		_, err = pipe.WriteString("\n")
	}
	if err != nil {
		return nil, errors.Join(err, pipe.Close())
	}
	return pipe, nil
}

// letLeaseGo closes a lease's pipe, if there is one, once the workspace's next job has had time to come.
func letLeaseGo(pipe *os.File) {
	if pipe != nil {
		time.AfterFunc(wire.LeaseLinger, func() { _ = pipe.Close() })
	}
}
