package cli

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/cortexkit/ck-motor/internal/wire"
)

// A portPair is a port here and the one inside the job that it leads to.
type portPair struct{ local, job uint16 }

type forwardedPort struct {
	listener *net.TCPListener
	job      uint16
}

func addForwardFlag(cmd *cobra.Command, pairs *[]portPair) {
	cmd.Flags().Var(each(pairs, parsePortPair), "forward",
		"reach the job's `PORT` on localhost; LOCAL:PORT picks the port here (repeatable)")
}

func parsePortPair(text string) (portPair, error) {
	localText, jobText, two := strings.Cut(text, ":")
	if !two {
		jobText = localText
	}
	local, localErr := strconv.ParseUint(localText, 10, 16)
	job, jobErr := strconv.ParseUint(jobText, 10, 16)
	if localErr != nil || jobErr != nil || job == 0 {
		return portPair{}, needs("PORT or LOCAL:PORT, from 1 to 65535")
	}
	return portPair{uint16(local), uint16(job)}, nil
}

// listen takes the local ports before anything is submitted.
func (s *session) listen(pairs []portPair) error {
	for _, pair := range pairs {
		listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(pair.local)})
		if err != nil {
			return endf(exitUsage, "cannot forward port %d: %v; let motor pick a free one with --forward 0:%[1]d", pair.job, err)
		}
		s.ports = append(s.ports, forwardedPort{listener, pair.job})
		s.console.print(dim, fmt.Sprintf("forwarding %s to the job's port %d", listener.Addr(), pair.job), pair.local == 0)
	}
	return nil
}

// forward serves a port from the job's start until ctx ends. The listener stays open for the next job of a watch.
func (f *follower) forward(ctx context.Context, port forwardedPort) {
	select {
	case <-f.started:
	case <-ctx.Done():
		return
	}
	var open sync.WaitGroup
	defer open.Wait()
	_ = port.listener.SetDeadline(time.Time{})
	open.Go(func() {
		<-ctx.Done()
		_ = port.listener.SetDeadline(time.Now())
	})
	// A script that polls until the server is up would otherwise fill the screen.
	var complain sync.Once
	for {
		local, err := port.listener.AcceptTCP()
		if err != nil {
			if ctx.Err() == nil {
				f.console.warn(fmt.Sprintf("no longer forwarding port %d: %v", port.job, err))
			}
			return
		}
		open.Go(func() {
			if err := f.relay(ctx, local, port.job); err != nil && ctx.Err() == nil {
				complain.Do(func() { f.console.say(fmt.Sprintf("could not reach the job's port %d: %v", port.job, err)) })
			}
		})
	}
}

func (f *follower) relay(ctx context.Context, local *net.TCPConn, port uint16) error {
	defer local.Close()
	remote, err := serviceDoor().Forward(ctx, f.job, port)
	if err != nil {
		return err
	}
	defer remote.Close()
	// A server's last answer may still be on its way when its job ends.
	defer context.AfterFunc(ctx, func() {
		time.AfterFunc(time.Second, func() { _, _ = local.Close(), remote.Close() })
	})()
	_ = wire.Splice(remote, local) // Either end may reset a connection; the other sees it close.
	return nil
}
