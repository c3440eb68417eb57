package runner

import (
	"context"
	"runtime"
	"slices"

	"github.com/cortexkit/ck-motor/internal/runner/cache"
	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
	"github.com/cortexkit/ck-motor/internal/runner/workspace"
)

// acquire makes the job's workspace equal to its snapshot, and describes it to the cache.
func (x *execution) acquire(ctx context.Context, pinned *workspace.Pinned) (w cache.Workspace, err error) {
	if x.workspace != nil {
		x.workspace.Release()
	}
	options := workspace.AcquireOptions{Task: x.submit.Task, Cwd: x.submit.Cwd}
	if x.workspace, err = x.r.workspaces.Acquire(ctx, x.progress().workspace(), pinned, options); err != nil {
		return w, err
	}
	mounts := x.workspace.Mounts()
	w = cache.Workspace{
		Repository: x.repository(), Cwd: x.submit.Cwd, Fresh: x.workspace.Fresh(), Insist: x.submit.Job.Prepare, Notify: x.notify,
		Spec:   sandbox.Spec{Mounts: mounts, Home: x.workspace.Home(), Network: x.submit.Job.Network != ""},
		Caller: x.caller, Outbound: func() bool { return x.r.config.Current().Outbound },
	}
	paths, trees := pinned.Trees()
	for i, path := range paths {
		mount := mounts[slices.IndexFunc(mounts, func(m sandbox.Mount) bool { return m.Target == path })]
		w.Roots = append(w.Roots, cache.Root{Path: path, Dir: mount.Source, Tree: trees[i]})
	}
	return w, nil
}

func (x *execution) repository() cache.Repository {
	return cache.Repository{Client: x.record.Client, Root: x.submit.RepositoryRoot}
}

// equip gives the job its workspace, with its dependencies and warm caches, and returns its sandbox.
func (x *execution) equip(pinned *workspace.Pinned) (spec sandbox.Spec, err error) {
	w, err := x.acquire(x.wanted, pinned)
	if err != nil {
		return spec, err
	}
	if runtime.GOOS == "windows" { // It has no mounts for caches, and its jobs have the network.
		x.equipment = &cache.Lease{Spec: w.Spec}
		return w.Spec, nil
	}
	if x.equipment, err = x.r.cache.Equip(x.wanted, w); err != nil {
		return spec, err
	}
	if x.equipment.RanSetup {
		// Whatever the setup did to files that are not ignored, the job sees the snapshot.
		_, err = x.acquire(x.wanted, pinned)
	}
	return x.equipment.Spec, err
}
