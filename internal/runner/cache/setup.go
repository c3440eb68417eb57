package cache

import (
	"context"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/runner/supervisor"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// setupDone is a setup that succeeded in a workspace.
type setupDone struct {
	// Key names the script and the lock files that it ran for.
	Key string `json:"key"`
	// Made is a directory that it left. It runs again if that has gone.
	Made string `json:"made,omitempty"`
}

// setUp runs the project's own setup, or else each unit's default, unless it has
// run for these lock files. One that went without some of their packages, as an
// install does without optional ones, runs again once those have come.
func (e *equipping) setUp(ctx context.Context) {
	switch own := e.survey.project.Setup; {
	case own.Off || e.survey.projectErr != nil:
	case own.Script != "":
		e.runSetup(ctx, config.ProjectFile, "", own.Script, setupDone{Key: digest(append([]string{own.Script, e.survey.locks}, e.unfetched...)...)})
	default:
		for _, u := range e.units {
			if u.setup != "" && !u.isVendored {
				key := digest(u.key, strconv.FormatBool(slices.Contains(e.unfetched, u.key)))
				e.runSetup(ctx, u.String(), u.path, needing(u.tool, u.setup), setupDone{key, path.Join(u.path, u.makes)})
			}
		}
	}
}

func (e *equipping) runSetup(ctx context.Context, name, dir, script string, want setupDone) {
	root := e.Roots[0]
	isThere := func(made string) bool { return made == "" || exists(filepath.Join(root.Dir, made)) }
	if done := e.has.Setups[name]; done.Key == want.Key && isThere(done.Made) && !e.Insist || ctx.Err() != nil {
		return
	}
	// Any edit may be the one that mends a setup, so only an unchanged tree waits.
	err := e.attempt(ctx, digest(e.Spec.Home, name, want.Key, string(root.Tree.ID[:])), e.Insist, func() error {
		e.Notify(wire.Notice{Phase: wire.PhaseSetup, Text: "running the setup for " + name})
		// An install that is cut short leaves neither the old nor the new, and any may undo that of another branch's setup.
		if e.has.forget(func(other string) bool { return other == name || !e.survey.hasSetup(other) }) {
			e.save()
		}
		e.lease.RanSetup = true
		return e.run(ctx, e.lease.Spec, supervisor.Command{Dir: path.Join(root.Path, dir), Script: script, Env: e.lease.Env, Caller: e.Caller})
	})
	switch {
	case err == nil:
		if !isThere(want.Made) {
			want.Made = ""
		}
		e.has.Setups[name] = want
		e.save()
	case ctx.Err() == nil && (name == config.ProjectFile || !lacksTool(err)):
		e.remark("the setup for %s failed, and the job runs without it: %v", name, err)
	}
}

func (s *survey) hasSetup(name string) bool {
	if s.project.Setup.Script != "" {
		return name == config.ProjectFile
	}
	return slices.ContainsFunc(s.units, func(u unit) bool { return u.String() == name })
}

// forget makes setups due again, and reports whether there were any.
func (has *equipment) forget(picks func(name string) bool) bool {
	before := len(has.Setups)
	maps.DeleteFunc(has.Setups, func(name string, _ setupDone) bool { return picks(name) })
	return len(has.Setups) < before
}

// Changed is told the paths that a job changed in the workspace with this home, and those of them that it made. A lock
// file of the snapshot will be put back, but not what the job installed by it, so its setup is due again.
func (c *Cache) Changed(home string, paths, made []string) {
	locks := slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		_, name := tree.Split(path)
		return !isLock(name) || slices.Contains(made, path)
	})
	if len(locks) == 0 {
		return
	}
	has := readEquipment(home)
	if has.forget(func(name string) bool { return name == config.ProjectFile || slices.Contains(locks, name) }) {
		c.saveEquipment(home, has)
	}
}
