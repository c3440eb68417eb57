package nomad

import (
	"cmp"
	"context"
	"net/http"

	"github.com/hashicorp/nomad/api"

	"github.com/cortexkit/ck-motor/internal/client/fleet/broker"
)

func (c cluster) read(ctx context.Context, id string) (broker.Node, error) {
	info, _, err := c.api.Nodes().Info(id, (&api.QueryOptions{}).WithContext(ctx))
	if hasStatus(err, http.StatusNotFound) {
		return broker.Node{ID: id, Name: id, Closed: "Nomad no longer knows it"}, nil
	} else if err != nil {
		return broker.Node{}, err
	}
	node := broker.Node{ID: id, Name: info.Name, Host: info.Meta[broker.HostKey], Down: info.Status == api.NodeStatusDown, Revision: info.ModifyIndex}
	switch {
	case info.Status != api.NodeStatusReady:
		node.Closed = "Nomad says that it is " + info.Status
	case info.Drain:
		node.Closed = "it is draining"
	case info.SchedulingEligibility != api.NodeSchedulingEligible:
		node.Closed = "it is not eligible"
	}
	return node, nil
}

func (c cluster) list(ctx context.Context) (nodes []broker.Node, err error) {
	stubs, _, err := c.api.Nodes().List((&api.QueryOptions{Params: map[string]string{"resources": "true"}}).WithContext(ctx))
	pool := cmp.Or(c.NodePool, api.NodePoolDefault)
	for _, stub := range stubs {
		if pool != api.NodePoolAll && stub.NodePool != pool {
			continue
		}
		node := broker.Node{ID: stub.ID, Name: stub.Name, Revision: stub.ModifyIndex}
		if size := stub.NodeResources; size != nil {
			node.Cores, node.MemoryMiB = len(size.Cpu.ReservableCpuCores), int(size.Memory.MemoryMB)
		}
		nodes = append(nodes, node)
	}
	return nodes, err
}
