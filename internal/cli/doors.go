package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door"
	"github.com/cortexkit/ck-motor/internal/door/service"
)

// Doors gives the MCP server the command line's routes and exit statuses.
type Doors struct {
	// Local is the door of this user's service.
	Local *service.Door
	// Host is for requests that name none. It ranks as --host does.
	Host string
}

// ForRun completes a request for its route, and opens that route's door.
func (d Doors) ForRun(ctx context.Context, req *client.Request, note func(string)) (door.Door, error) {
	r, err := chooseRoute(cmp.Or(req.Host, d.Host))
	if err != nil {
		return nil, err
	}
	if r.daemon && (req.Job.Memory != 0 || len(req.Include)+len(req.Job.Return) > 0) {
		return nil, serviceOnly("memory, include and return")
	}
	if err := r.complete(req, note); err != nil {
		return nil, err
	}
	return r.open(ctx, d.Local, req.Cwd)
}

// ForJob opens the door that a job went through.
func (d Doors) ForJob(ctx context.Context, jobID string) (door.Door, error) {
	if _, err := contract.JobIDTime(jobID); err != nil {
		return nil, fmt.Errorf("%w; ps lists the job IDs", door.ErrNoSuchJob)
	}
	r, err := routeOfJob(ctx, d.Local, jobID)
	if err != nil {
		return nil, err
	}
	return r.open(ctx, d.Local, bindDirectory())
}

// Service gives the service's door and the host to ask, or refuses what the daemon cannot carry.
func (d Doors) Service(what, host string) (*service.Door, string, error) {
	host, err := serviceHost(what, cmp.Or(host, d.Host))
	return d.Local, host, err
}

// Grade gives a job's exit status, and the line that explains it if it is motor's own.
func (Doors) Grade(terminal contract.Terminal) (status int, line string) {
	end := endingOf(terminal)
	return end.status, end.line
}
