package cache

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/durable"
	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
	"github.com/cortexkit/ck-motor/internal/runner/supervisor"
	"github.com/cortexkit/ck-motor/internal/shell"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Workspace is one that a job has acquired and not yet started in.
type Workspace struct {
	Repository Repository
	// Roots are the checkout, then its siblings.
	Roots []Root
	// Cwd is where the job starts, as it sees it.
	Cwd string
	// Spec is the job's sandbox without anything from the cache.
	Spec sandbox.Spec
	// Caller is the address that the job came from, which no step with a job's network may reach.
	Caller string
	// Outbound reports whether the runner lets a project choose public hosts to reach.
	Outbound func() bool
	// Fresh says that the checkout's directory is new, and so holds nothing that a setup made.
	Fresh bool
	// Insist tries again at once whatever failed lately. In a workspace that has its
	// packages already, it fetches what they lack, discards its changes to them, and runs the setup.
	Insist bool
	// Notify tells the caller of a slow step, or of one that failed.
	Notify func(wire.Notice)
}

// Lease is what the cache adds to a job. None of it is removed before Release.
type Lease struct {
	// Spec is the job's whole sandbox, and Env goes under the caller's own pairs.
	Spec sandbox.Spec
	Env  []string
	// RanSetup says that the project's code has run in the workspace, which
	// must be made equal to the snapshot again.
	RanSetup bool

	releases []func()
}

// Release ends the lease. It may be called on nil.
func (l *Lease) Release() {
	if l != nil {
		for _, release := range l.releases {
			release()
		}
		l.releases = nil
	}
}

// equipment is what a workspace has been given. It is kept in the workspace's
// home, out of its jobs' sight, and so goes when that does.
type equipment struct {
	// Stores has, by tool, a digest of the lock files last fetched for it.
	Stores map[string]string `json:"stores"`
	// Setups has the setups that succeeded, by where they ran.
	Setups map[string]setupDone `json:"setups"`
	// Seeded says that a seed was offered, and Seed names it if it was taken.
	Seeded bool   `json:"seeded"`
	Seed   string `json:"seed"`
	// Layers are the seed's caches that lie under HOME's.
	Layers []string `json:"layers"`
}

func equipmentFile(home string) string { return filepath.Join(home, "equipment.json") }

func readEquipment(home string) equipment {
	has := equipment{Stores: map[string]string{}, Setups: map[string]setupDone{}}
	if data, err := os.ReadFile(equipmentFile(home)); err == nil {
		_ = json.Unmarshal(data, &has) // Without it everything is done again.
	}
	return has
}

// equipping is the work of one Equip.
type equipping struct {
	*Cache
	Workspace
	lease  *Lease
	survey *survey
	units  []unit
	has    equipment
	// unfetched has the keys of the units whose fetch failed.
	unfetched []string
}

// Equip fetches what the workspace's lock files pin, seeds it if it is new, and
// runs the project's setup. A step that fails is reported, and stops nothing:
// the only error is the end of ctx. When no lock file has changed it starts no
// process.
func (c *Cache) Equip(ctx context.Context, w Workspace) (*Lease, error) {
	e := c.newEquipping(w)
	if len(e.units) == 0 && e.survey.project.Setup.Script == "" && e.survey.project.Warm.Script == "" {
		return e.lease, nil
	}
	return e.equip(ctx, true)
}

func (c *Cache) newEquipping(w Workspace) *equipping {
	e := &equipping{Cache: c, Workspace: w, lease: &Lease{Spec: w.Spec}, survey: c.survey(w.Spec.Home, w.Roots[0])}
	e.lease.Spec.Mounts = slices.Clip(w.Spec.Mounts)
	if err := e.survey.projectErr; err != nil {
		e.remark("the project's setup is not run: %v", err)
	}
	var leftOut int
	if e.units, leftOut = e.survey.unitsFor(strings.TrimPrefix(w.Cwd, w.Roots[0].Path+"/")); leftOut > 0 {
		e.remark("only the first %d lock files are fetched and set up; for the other %d, run from their directories", maxUnits, leftOut)
	}
	for i, u := range e.units {
		if u.isJoined { // Its project may have members in the siblings.
			for _, sibling := range w.Roots[1:] {
				e.units[i].key = digest(e.units[i].key, c.survey(w.Spec.Home+sibling.Path, sibling).locks)
			}
		}
	}
	return e
}

func (e *equipping) equip(ctx context.Context, seed bool) (*Lease, error) {
	e.has = readEquipment(e.Spec.Home)
	if e.Fresh && len(e.has.Setups) > 0 {
		clear(e.has.Setups)
		e.save()
	}
	for _, tool := range e.ecosystems {
		e.addPackages(ctx, tool)
	}
	if seed {
		e.addSeed(ctx)
	}
	e.setUp(ctx)
	if ctx.Err() != nil {
		e.lease.Release()
		return nil, context.Cause(ctx)
	}
	return e.lease, nil
}

func (e *equipping) remark(format string, args ...any) {
	e.Notify(wire.Notice{Text: fmt.Sprintf(format, args...)})
}

func (e *equipping) save() { e.saveEquipment(e.Spec.Home, e.has) }

func (c *Cache) saveEquipment(home string, has equipment) {
	data, err := json.Marshal(has)
	if err == nil {
		err = os.MkdirAll(home, 0o700)
	}
	if err == nil {
		err = durable.WriteFile(equipmentFile(home), data)
	}
	if err != nil {
		c.log.Error("cannot record what a workspace was given", "error", err)
	}
}

// share puts the shared directory source at a path in the job's HOME, where the
// job may change it for itself alone. afresh says that source has news for the
// job, which its own earlier changes must not hide. It reports whether it could.
func (e *equipping) share(ctx context.Context, source, inHome string, afresh bool) bool {
	target := sandbox.HomePath + "/" + inHome
	if e.canLayer() {
		if afresh {
			e.dropLayer(inHome)
		}
		e.lease.Spec.Mounts = append(e.lease.Spec.Mounts, sandbox.Mount{Source: source, Target: target, Private: true})
		return true
	}
	if afresh {
		const from = "/run/motor/shared"
		spec := sandbox.Spec{Home: e.Spec.Home, Mounts: []sandbox.Mount{{Source: source, Target: from}}}
		script := fmt.Sprintf("mkdir -p %[1]s && cp -afu %[2]s/. %[1]s", shell.Quote(target), from)
		if err := e.run(ctx, spec, supervisor.Command{Dir: "/", Script: script}); err != nil {
			e.remark("cannot copy ~/%s into the workspace: %v", inHome, err)
			return false
		}
	}
	return true
}

func (e *equipping) dropLayer(inHome string) {
	e.sandboxes.Forget(e.Spec.Home)
	e.remove(sandbox.LayerDir(e.Spec.Home, sandbox.HomePath+"/"+inHome))
}

// Resume holds what a job that an earlier runner started in this home is using.
func (c *Cache) Resume(home string) *Lease {
	has, lease := readEquipment(home), &Lease{}
	dirs := []string{filepath.Join(c.root, has.Seed)}
	for _, e := range c.ecosystems {
		if has.Stores[e.tool] != "" {
			dirs = append(dirs, c.storeDir(e))
		}
	}
	for _, dir := range dirs {
		if release, ok := c.hold(dir, false); ok {
			lease.releases = append(lease.releases, release)
		}
	}
	return lease
}
