package fleet

import (
	"context"
	"fmt"
	"time"

	"github.com/cortexkit/ck-motor/internal/client/fleet/broker"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// holderScript is all that Nomad runs. It lives while anyone has its pipe ($1) open for writing: at first a sleep of $2
// seconds, until a runner's first line says that it has taken over. However often Nomad runs it again, no command is
// repeated, and a copy that no runner takes up ends by itself. Nomad would expand a "$" followed by a brace, and
// counts a task as running while its output is open.
const holderScript = `trap 'rm -f "$1"' EXIT
trap exit INT TERM
mkfifo -m 622 "$1" || exit
exec 4<>"$1" 3<"$1"
sleep "$2" >/dev/null 2>&1 &
exec 4>&-
read -r line <&3
kill $! 2>/dev/null
while read -r line <&3; do :; done
exit 0`

const (
	// holderGrace is how long a new allocation waits for its runner.
	holderGrace = 30 * time.Second
	// startPatience is how long Nomad gets to start the task of an allocation that it has placed. It is shorter than
	// holderGrace, so a pipe that is missing for that long was never there.
	startPatience = 20 * time.Second
)

// claim is what an allocation reserves.
type claim struct{ cores, memoryMiB int }

func (c claim) covers(other claim) bool {
	return c.cores >= other.cores && c.memoryMiB >= other.memoryMiB
}

func (a *allocation) job() string { return "motor-" + a.token }

// reserve asks Nomad for the allocation on one of the nodes in among, or on any if that is empty, but on none in avoid.
// It returns why Nomad found no node at once, or nil if it found one.
func (a *allocation) reserve(ctx context.Context, among, avoid []string) (*broker.Blocked, error) {
	reply, err := a.cluster.call(ctx, 2*callPatience, broker.Call{Op: broker.Reserve, Job: a.job(), Reservation: &broker.Reservation{
		Command: []string{"/bin/sh", "-c", holderScript, "motor-lease", wire.LeasePath(a.token), fmt.Sprint(holderGrace.Seconds())},
		Cores:   a.claim.cores, MemoryMiB: a.claim.memoryMiB, Among: among, Avoid: avoid,
	}})
	return reply.Blocked, err
}

// await returns the ID of the allocation's node, when it has one.
func (a *allocation) await(ctx context.Context) (string, error) {
	reply, err := a.cluster.call(ctx, 0, broker.Call{Op: broker.Await, Job: a.job()})
	return reply.Node.ID, err
}

// end ends the allocation, or the wait for it.
func (a *allocation) end(ctx context.Context) error {
	_, err := a.cluster.call(ctx, callPatience, broker.Call{Op: broker.Release, Job: a.job()})
	return err
}
