//go:build !linux && !windows

package supervisor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// This system has no runner. NewPool says so, and the rest of this file is only what the portable code names.
var errUnsupported = errors.New("this system cannot run jobs; name a Linux host")

// Main is `ck-motor runner supervise`.
func Main([]string) int {
	fmt.Fprintln(os.Stderr, supervise(&box{}, nil))
	return 1
}

type host struct{}

func newHost(Options) (*host, error)                                    { return nil, errUnsupported }
func (*host) build(context.Context, sandbox.Spec, bool) (*child, error) { return nil, errUnsupported }
func (*host) check(context.Context, *Pool) []wire.Check                 { return nil }
func (*host) close()                                                    {}

type child struct{ conn *wire.Conn }

func (*child) fresh() bool                     { return false }
func (*child) handOver(Command, *launch) error { return errUnsupported }
func (*child) finished()                       {}
func (*child) heard(Result)                    {}
func (*child) kill()                           {}

type peer struct{}

func peerOf(net.Conn) (peer, error) { return peer{}, errUnsupported }
func (peer) await() bool            { return false }
func (peer) close()                 {}

func supervised(string) bool                       { return false }
func dialSupervisor(string) (net.Conn, error)      { return nil, errUnsupported }
func listenForRunner(string) (net.Listener, error) { return nil, errUnsupported }

type box struct{}

func (*box) receive(*wire.Conn) (launch, error) { return launch{}, errUnsupported }
func (*box) start(launch) (streams, error)      { return streams{}, errUnsupported }
func (*box) awaitCommand() contract.Outcome     { return contract.Outcome{Type: contract.OutcomeUnknown} }
func (*box) empty() bool                        { return true }
func (*box) awaitEmpty()                        {}
func (*box) terminate()                         {}
func (*box) kill()                              {}
func (*box) hangUp()                            {}
func (*box) resize(wire.Window)                 {}
func (*box) limitsMemory() bool                 { return false }
func (*box) exceeds(uint64) bool                { return false }
func (*box) account(*Result) []string           { return nil }
func (*box) release()                           {}
