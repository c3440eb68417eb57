package nomad

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/cortexkit/ck-motor/internal/client/fleet/broker"
)

// groupName is that of a job's one task group.
const groupName = "motor"

func (c cluster) describe(name string, want broker.Reservation) *api.Job {
	task := api.NewTask("hold", "raw_exec").
		SetConfig("command", want.Command[0]).
		SetConfig("args", want.Command[1:]).
		Require(&api.Resources{Cores: &want.Cores, MemoryMB: &want.MemoryMiB})
	task.LogConfig = &api.LogConfig{Disabled: new(true)}
	group := api.NewTaskGroup(groupName, 1).AddTask(task)
	group.RestartPolicy = &api.RestartPolicy{Attempts: new(0), Mode: new(api.RestartPolicyModeFail)}
	group.ReschedulePolicy = &api.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)}

	job := &api.Job{ID: &name, Type: new(api.JobTypeBatch), Datacenters: []string{"*"}, NodePool: &c.NodePool}
	job.AddTaskGroup(group).
		Constrain(api.NewConstraint("${meta."+broker.HostKey+"}", api.ConstraintAttributeIsSet, "")).
		Constrain(api.NewConstraint("${attr.kernel.name}", "=", "linux"))
	for _, own := range c.Constraints {
		job.Constrain(api.NewConstraint(own.Attribute, cmp.Or(own.Operator, "="), own.Value))
	}
	// A constraint, because an affinity is only averaged with Nomad's liking for a fuller node.
	if len(want.Among) > 0 {
		job.Constrain(api.NewConstraint("${node.unique.id}", api.ConstraintSetContainsAny, strings.Join(want.Among, ",")))
	}
	for _, id := range want.Avoid {
		job.Constrain(api.NewConstraint("${node.unique.id}", "!=", id))
	}
	return job
}

// reserve may be repeated: registering a job again unchanged only has it evaluated again.
func (c cluster) reserve(ctx context.Context, name string, want broker.Reservation) (*broker.Blocked, error) {
	registered, _, err := c.api.Jobs().Register(c.describe(name, want), (&api.WriteOptions{}).WithContext(ctx))
	if err != nil {
		return nil, err
	}
	eval, err := watch(ctx, func(q *api.QueryOptions) (*api.Evaluation, *api.QueryMeta, error) {
		return c.api.Evaluations().Info(registered.EvalID, q)
	}, func(eval *api.Evaluation) bool { return eval.Status != api.EvalStatusPending })
	if err != nil || eval.FailedTGAllocs[groupName] == nil {
		return nil, err
	}
	why := eval.FailedTGAllocs[groupName]
	return &broker.Blocked{
		Full:        why.NodesExhausted > 0 || len(why.QuotaExhausted) > 0,
		Constraints: slices.Sorted(maps.Keys(why.ConstraintFiltered)),
	}, nil
}

func (c cluster) await(ctx context.Context, name string) (nodeID string, err error) {
	allocations, err := watch(ctx, func(q *api.QueryOptions) ([]*api.AllocationListStub, *api.QueryMeta, error) {
		return c.api.Jobs().Allocations(name, false, q)
	}, func(allocations []*api.AllocationListStub) bool { return len(allocations) > 0 })
	if err != nil {
		return "", err
	}
	return allocations[0].NodeID, nil
}
