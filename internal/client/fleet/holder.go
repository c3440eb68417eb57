package fleet

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/cortexkit/ck-motor/internal/wire"
)

// holderScript is all that Nomad runs. It lives while anyone has its pipe ($1) open for writing: at first a sleep of $2
// seconds, until a runner's first line says that it has taken over. However often Nomad runs it again, no command is
// repeated, and a copy that no runner takes up ends by itself. Nomad would expand a "$" followed by a brace.
const holderScript = `mkfifo -m 622 "$1" || exit
trap 'rm -f "$1"' EXIT
trap exit INT TERM
sleep "$2" >"$1" &
exec 3<"$1"
read -r line <&3
kill $! 2>/dev/null
while read -r line <&3; do :; done
exit 0`

// holderGrace is how long a new allocation waits for its runner.
const holderGrace = 30 * time.Second

// claim is what an allocation reserves.
type claim struct{ cores, memoryMiB int }

func (c claim) covers(other claim) bool {
	return c.cores >= other.cores && c.memoryMiB >= other.memoryMiB
}

func jobName(token string) string { return "motor-" + token }

// register asks Nomad for an allocation on one of the nodes in among, or on any if that is empty, but on none in avoid.
// It returns the evaluation that will place it.
func (c *cluster) register(ctx context.Context, token string, want claim, among, avoid []string) (string, error) {
	task := nomad.NewTask("hold", "raw_exec").
		SetConfig("command", "/bin/sh").
		SetConfig("args", []string{"-c", holderScript, "motor-lease", wire.LeasePath(token), fmt.Sprint(holderGrace.Seconds())}).
		Require(&nomad.Resources{Cores: &want.cores, MemoryMB: &want.memoryMiB})
	task.LogConfig = &nomad.LogConfig{Disabled: new(true)}
	group := nomad.NewTaskGroup("motor", 1).AddTask(task)
	group.RestartPolicy = &nomad.RestartPolicy{Attempts: new(0), Mode: new(nomad.RestartPolicyModeFail)}
	group.ReschedulePolicy = &nomad.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)}

	job := &nomad.Job{ID: new(jobName(token)), Type: new(nomad.JobTypeBatch), Datacenters: []string{"*"}, NodePool: &c.NodePool}
	job.AddTaskGroup(group).
		Constrain(nomad.NewConstraint("${meta."+hostKey+"}", nomad.ConstraintAttributeIsSet, "")).
		Constrain(nomad.NewConstraint("${attr.kernel.name}", "=", "linux"))
	for _, own := range c.Constraints {
		job.Constrain(nomad.NewConstraint(own.Attribute, cmp.Or(own.Operator, "="), own.Value))
	}
	// A constraint, because an affinity is only averaged with Nomad's liking for a fuller node.
	if len(among) > 0 {
		job.Constrain(nomad.NewConstraint("${node.unique.id}", nomad.ConstraintSetContainsAny, strings.Join(among, ",")))
	}
	for _, id := range avoid {
		job.Constrain(nomad.NewConstraint("${node.unique.id}", "!=", id))
	}

	ctx, stop := context.WithTimeout(ctx, callPatience)
	defer stop()
	reply, _, err := c.api.Jobs().Register(job, (&nomad.WriteOptions{}).WithContext(ctx))
	if err != nil {
		return "", err
	}
	return reply.EvalID, nil
}

// deregister ends an allocation, or the wait for one.
func (c *cluster) deregister(token string) error {
	ctx, stop := context.WithTimeout(context.Background(), callPatience)
	defer stop()
	_, _, err := c.api.Jobs().Deregister(jobName(token), true, (&nomad.WriteOptions{}).WithContext(ctx))
	return err
}

// evaluated waits for Nomad's first verdict, and returns why it found no node, or nil if it found one.
func (c *cluster) evaluated(ctx context.Context, evalID string) (*nomad.AllocationMetric, error) {
	for index := uint64(0); ; {
		eval, next, err := query(ctx, index, func(q *nomad.QueryOptions) (*nomad.Evaluation, *nomad.QueryMeta, error) {
			return c.api.Evaluations().Info(evalID, q)
		})
		if err != nil {
			return nil, err
		}
		if eval.Status != nomad.EvalStatusPending {
			return eval.FailedTGAllocs["motor"], nil
		}
		index = next
	}
}

// placed waits for the allocation and returns its node's ID.
func (c *cluster) placed(ctx context.Context, token string) (string, error) {
	for index := uint64(0); ; {
		allocations, next, err := query(ctx, index, func(q *nomad.QueryOptions) ([]*nomad.AllocationListStub, *nomad.QueryMeta, error) {
			return c.api.Jobs().Allocations(jobName(token), false, q)
		})
		if err != nil {
			return "", err
		}
		if len(allocations) > 0 {
			return allocations[0].NodeID, nil
		}
		index = next
	}
}
