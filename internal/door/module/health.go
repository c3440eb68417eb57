package module

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cortexkit/ck-motor/internal/client"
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
	return health
}

// outOfTime tells a run that used up its 15 s of attempts, less the last pause,
// from one that met a fault which waiting does not mend.
const outOfTime = 12 * time.Second

// unreachableCounts counts the refusals for an unreachable runner. Its text has
// every key that readers know, some for steps that this client does not have.
type unreachableCounts struct{ connect, timeout, prepare atomic.Uint64 }

func (u *unreachableCounts) count(result *client.Result, prepare bool) {
	switch {
	case result.Terminal.Outcome.Reason != contract.Unreachable:
	case prepare:
		u.prepare.Add(1)
	case result.Connect >= outOfTime:
		u.timeout.Add(1)
	default:
		u.connect.Add(1)
	}
}

func (u *unreachableCounts) String() string {
	return fmt.Sprintf("unreachable_refusals_since_boot: connect=%d,hello_send=0,hello_recv=0,unexpected_frame=0,timeout_15s=%d,have_exchange=0,prepare=%d",
		u.connect.Load(), u.timeout.Load(), u.prepare.Load())
}
