package module

import (
	"testing"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/client/link"
	"github.com/cortexkit/ck-motor/internal/contract"
)

func TestEachRefusalIsCountedByItsStep(t *testing.T) {
	var counts unreachableCounts
	add := func(times int, reason contract.Reason, result client.Result, prepare bool) {
		result.Terminal.Outcome.Reason = reason
		for range times {
			counts.count(&result, prepare)
		}
	}
	add(1, contract.Unreachable, client.Result{FailedAt: link.StageHostKey}, false)
	add(2, contract.Unreachable, client.Result{FailedAt: link.StageSession, Connect: outOfTime}, false)
	add(3, contract.Unreachable, client.Result{FailedAt: link.StageShell}, false)
	add(4, contract.Unreachable, client.Result{FailedAt: link.StageStart}, false)
	add(5, contract.Unreachable, client.Result{FailedAt: link.StageConnect, Connect: outOfTime}, false)
	add(6, contract.TransferInterrupted, client.Result{}, false)
	add(7, contract.Unreachable, client.Result{FailedAt: link.StageShell}, true)
	add(8, contract.RunnerFull, client.Result{}, false)
	const want = "unreachable_refusals_since_boot: connect=1,hello_send=2,hello_recv=3,unexpected_frame=4,timeout_15s=5,have_exchange=6,prepare=7"
	if got := counts.String(); got != want {
		t.Errorf("got %s", got)
	}
}
