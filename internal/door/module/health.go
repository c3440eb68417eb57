package module

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/client/link"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
)

// health answers the daemon's probe from memory. It does not contact the
// runner: one that is down is counted, but is no fault of the module's.
func (s *server) health() subc.Health {
	health := subc.Health{Op: subc.OpHealthCheck, Status: subc.Healthy, Detail: s.refusals.String()}
	if fault := s.backend.fault(); fault != "" {
		health.Status, health.Detail = subc.Failing, fault+"; "+health.Detail
	}
	if identity := s.backend.identity; identity != nil {
		health.Metrics.AuthorizedKey = identity.AuthorizedKey()
	}
	return health
}

// outOfTime tells a run that used up its 15 s of attempts, less the last pause,
// from one that met a fault which waiting does not mend.
const outOfTime = 12 * time.Second

// unreachableCounts counts the refusals that the link caused, by the step that
// failed. The names are those that readers of health know.
type unreachableCounts struct {
	connect, timeout atomic.Uint64 // ssh did not get in: at once, or in all the attempts
	helloRecv        atomic.Uint64 // it got in, and no runner spoke
	unexpectedFrame  atomic.Uint64 // the runner did not start, or said something other than hello
	helloSend        atomic.Uint64 // it said hello, and the link broke before a session began
	haveExchange     atomic.Uint64 // the link broke while the runner was told what it lacks
	prepare          atomic.Uint64 // any of these, for workspace.prepare
}

func (u *unreachableCounts) count(result *client.Result, prepare bool) {
	counter := &u.connect
	switch reason := result.Terminal.Outcome.Reason; {
	case reason != contract.Unreachable && reason != contract.TransferInterrupted:
		return
	case prepare:
		counter = &u.prepare
	case reason == contract.TransferInterrupted:
		counter = &u.haveExchange
	case result.FailedAt == link.StageShell, result.FailedAt == link.StageInstall:
		counter = &u.helloRecv
	case result.FailedAt == link.StageStart:
		counter = &u.unexpectedFrame
	case result.FailedAt == link.StageSession:
		counter = &u.helloSend
	case result.Connect >= outOfTime:
		counter = &u.timeout
	}
	counter.Add(1)
}

func (u *unreachableCounts) String() string {
	return contract.HealthCounters + fmt.Sprintf("connect=%d,hello_send=%d,hello_recv=%d,unexpected_frame=%d,timeout_15s=%d,have_exchange=%d,prepare=%d",
		u.connect.Load(), u.helloSend.Load(), u.helloRecv.Load(), u.unexpectedFrame.Load(), u.timeout.Load(), u.haveExchange.Load(), u.prepare.Load())
}
