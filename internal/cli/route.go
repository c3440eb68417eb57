package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door"
	"github.com/cortexkit/ck-motor/internal/door/module/direct"
	"github.com/cortexkit/ck-motor/internal/door/service"
)

// A route says where a request goes. The choice is final: nothing falls back to another.
type route struct {
	daemon bool
	// host is for the service, which reads the config and decides if it is empty.
	host string
}

func chooseRoute(hostFlag string) (route, error) {
	// The defaults in place of a mistyped file would send the run to this machine.
	if named := os.Getenv("CK_MOTOR_CONFIG"); named != "" {
		if _, err := os.Stat(named); err != nil {
			return route{}, usagef("$CK_MOTOR_CONFIG: %v; make that file or unset the variable", err)
		}
	}
	host := cmp.Or(hostFlag, os.Getenv("CK_MOTOR_HOST"))
	if host == "" {
		return route{daemon: direct.Configured()}, nil
	}
	err := config.CheckHost(host)
	if err != nil && hostFlag == "" {
		err = usagef("$CK_MOTOR_HOST: %v", err)
	}
	return route{host: host}, err
}

func serviceDoor() *service.Door { return service.NewDoor(service.Place(), service.ThisProgram()) }

// open gives the route's door. The daemon's is bound as dir.
func (r route) open(ctx context.Context, local *service.Door, dir string) (door.Door, error) {
	if r.daemon {
		return direct.Dial(ctx, dir)
	}
	return local, nil
}

// complete makes a request's paths absolute and addresses it. Remarks go to note.
func (r route) complete(req *client.Request, note func(string)) (err error) {
	req.Host = r.host
	if req.Cwd, err = workingDirectory(req.Cwd); err != nil {
		return err
	}
	for i, sibling := range req.Siblings {
		if req.Siblings[i], err = absolute(sibling); err != nil {
			return err
		}
	}
	if r.daemon {
		return completeForDaemon(req, note)
	}
	return nil
}

// serviceOnly is the refusal of something that exec-remote/v1 cannot carry.
func serviceOnly(what string) error {
	return fmt.Errorf("%s cannot go through the CortexKit daemon, which is set up here; "+
		"name a runner with --host or $CK_MOTOR_HOST to use motor's own service", what)
}

// serviceHost is chooseRoute for a verb that only the service has.
func serviceHost(verb, hostFlag string) (string, error) {
	r, err := chooseRoute(hostFlag)
	if err == nil && r.daemon {
		err = serviceOnly(verb)
	}
	return r.host, err
}

// routeOfJob finds the door that a job went through.
func routeOfJob(ctx context.Context, local *service.Door, jobID string) (route, error) {
	if !direct.Configured() {
		return route{}, nil
	}
	known, err := local.Knows(ctx, jobID)
	return route{daemon: !known}, err
}

// completeForDaemon does for a run through the daemon what the service does for its own.
func completeForDaemon(req *client.Request, note func(string)) error {
	req.Secret, req.Job.Timeout = true, cmp.Or(req.Job.Timeout, door.DefaultTimeout)
	user, err := config.LoadClient(config.ClientPath())
	if err != nil {
		return err
	}
	if req.Cwd, err = filepath.EvalSymlinks(req.Cwd); err == nil {
		req.Workspace, req.RepositoryRoot, err = direct.Locate(req.Cwd)
	}
	if err != nil {
		return contract.AsRefusal(err, contract.WorkspaceKeyRejected)
	}
	if err := door.ApplyDefaults(req, user, req.Workspace, req.RepositoryRoot); err != nil {
		return err
	}
	if len(req.Include) > 0 {
		return serviceOnly(`"include" in ` + config.ClientPath())
	}
	// Refusing this would shut the whole project out of the daemon, and the job is the same without it.
	if len(req.Job.Return) > 0 {
		note(`no files will come back: "return" in ` + config.ProjectFile + " cannot go through the CortexKit daemon")
		req.Job.Return = nil
	}
	return nil
}

// bindDirectory is what the daemon is told of a caller that has no checkout in mind.
func bindDirectory() string {
	dir, _ := os.Getwd()
	return cmp.Or(dir, "/")
}

// workingDirectory is absolute. It is not made canonical here: the client does that, and reports what is wrong.
func workingDirectory(cwdFlag string) (string, error) {
	dir, err := absolute(cwdFlag)
	if errors.Is(err, os.ErrNotExist) {
		return "", errors.New("the current directory no longer exists; change to the checkout again")
	}
	return dir, err
}

// absolute starts from the kernel's name for the current directory. $PWD may hold a link, which would
// send ".." elsewhere, or on macOS another case than git's.
func absolute(path string) (string, error) {
	if filepath.IsAbs(path) {
		return path, nil
	}
	dir, err := syscall.Getwd()
	return filepath.Join(dir, path), err
}
