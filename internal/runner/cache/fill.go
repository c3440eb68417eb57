package cache

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/durable"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
	"github.com/cortexkit/ck-motor/internal/runner/supervisor"
	"github.com/cortexkit/ck-motor/internal/shell"
	"github.com/cortexkit/ck-motor/internal/tree"
)

// lineage is how long fills build on one another before one starts from
// nothing, which sheds the artifacts of dependencies that are gone.
const lineage = 7 * 24 * time.Hour

// ErrNothingToWarm ends the fill of a commit that has no warm command.
var ErrNothingToWarm = errors.New("there is nothing to warm")

// Fill is the right to make one repository's next seed. The caller vouches that
// its commit is a verified tip, and must call End.
type Fill struct {
	c      *Cache
	r      *repository
	commit string
}

// BeginFill returns nil if a fill at commit is not wanted or one is under way.
func (c *Cache) BeginFill(of Repository, commit string) *Fill {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.repositories[of]
	if !c.wants(r, commit) {
		return nil
	}
	if r == nil {
		r = &repository{Repository: of, dir: filepath.Join(c.root, "seeds", digest(of.Client, of.Root))}
		c.repositories[of] = r
	}
	r.filling = true
	return &Fill{c, r, commit}
}

// End gives up the fill with the last error of Build. One that was interrupted,
// and so proves nothing about its commit, is not recorded.
func (f *Fill) End(err error, interrupted bool) {
	result := failed
	switch {
	case err == nil:
		result = built
	case errors.Is(err, ErrNothingToWarm):
		result = ""
	case !interrupted:
		f.c.log.Warn("cannot fill a shared cache", "repository", f.r.Root, "commit", f.commit, "error", err)
	}
	if now := fault.Now(); !interrupted {
		if err := f.c.update(f.r, func(r *repository) { r.Tried, r.TriedAt, r.Result = f.commit, now, result }); err != nil {
			f.c.log.Error("cannot record a fill", "error", err)
		}
	}
	f.c.mu.Lock()
	defer f.c.mu.Unlock()
	f.r.filling = false
}

// MayWarm reports, from the names in a tree alone, whether it could have a warm command.
func MayWarm(top *tree.Dir) bool {
	return len(find(top, "go.mod", "Cargo.lock", config.ProjectFile)) > 0
}

// Build runs the warm command in w, which holds exactly the commit, and
// publishes what is right at any path. After ctx has ended it may be called
// again, and goes on from where it was.
func (f *Fill) Build(ctx context.Context, w Workspace) error {
	e := f.c.newEquipping(w)
	e.Insist = false // It may be called after each job that it gave way to.
	script, err := e.warmScript()
	if err != nil {
		return err
	}
	crates, err := thirdPartyCrates(e.units, w.Roots[0])
	if err != nil {
		return err
	}
	lease, err := e.equip(ctx, false)
	if err != nil {
		return err
	}
	defer lease.Release()

	draft := filepath.Join(f.r.dir, "draft")
	release, _ := f.c.hold(draft, true)
	defer release()
	previous := f.c.currentSeed(f.r.Repository)
	if release, ok := f.c.hold(previous, false); ok {
		defer release()
	}
	cargoSettings := cargoConfig(w.Roots[0].Tree)
	if err := f.startDraft(ctx, draft, previous, cargoSettings); err != nil {
		return err
	}

	env := append(lease.Env, "CARGO_TARGET_DIR="+seedPath+"/"+cargoTarget)
	for name, variable := range keyedCaches() {
		env = append(env, variable+"="+seedPath+"/"+name)
	}
	lease.Spec.Mounts = append(lease.Spec.Mounts, sandbox.Mount{Source: draft, Target: seedPath, Writable: true})
	err = f.c.run(ctx, lease.Spec, supervisor.Command{
		Dir: w.Roots[0].Path, Env: env, Timeout: fillTimeout,
		Script: fmt.Sprintf("nice -n 19 bash -c %s && sync -f %s", shell.Quote(script), seedPath),
	})
	if err != nil {
		if ctx.Err() == nil {
			f.c.remove(draft)
		}
		return err
	}
	return f.publish(draft, previous, crates, cargoSettings)
}

// warmScript is the tip's own command, or else each unit's default, of which
// one must succeed.
func (e *equipping) warmScript() (string, error) {
	own := e.survey.project.Warm
	if own.Script != "" || e.survey.projectErr != nil {
		return own.Script, e.survey.projectErr
	}
	var script strings.Builder
	for _, u := range e.units {
		if u.warm != "" {
			fmt.Fprintf(&script, "(cd %s && %s) && status=0\n", shell.Quote(path.Join(e.Roots[0].Path, u.path)), u.warm)
		}
	}
	if own.Off || script.Len() == 0 {
		return "", ErrNothingToWarm
	}
	return "status=1\n" + script.String() + "exit $status", nil
}

// startDraft makes the draft a copy of the previous seed, or empty, unless an
// interrupted fill has left one. Neither may come of another Cargo config.
func (f *Fill) startDraft(ctx context.Context, draft, previous string, cargoSettings []byte) error {
	if config := digest(string(cargoSettings)); config != f.r.DraftConfig {
		f.c.remove(draft)
		if err := f.c.update(f.r, func(r *repository) { r.DraftConfig = config }); err != nil {
			return err
		}
	}
	if exists(draft) {
		return nil
	}
	now := fault.Now()
	if !exists(previous) || !sameCargoConfig(previous, cargoSettings) || now.Sub(f.r.Cold) > lineage {
		return errors.Join(f.c.update(f.r, func(r *repository) { r.Cold = now }), os.Mkdir(draft, 0o755))
	}
	dir, remove := f.c.scratch()
	defer remove()
	copied := filepath.Join(dir, "copy")
	if err := errors.Join(os.MkdirAll(copied, 0o755), os.Mkdir(filepath.Join(dir, "home"), 0o700)); err != nil {
		return err
	}
	spec := sandbox.Spec{Home: filepath.Join(dir, "home"), Mounts: []sandbox.Mount{
		{Source: previous, Target: seedPath + "-before"}, {Source: copied, Target: seedPath, Writable: true},
	}}
	if err := f.c.run(ctx, spec, supervisor.Command{Dir: seedPath, Script: "nice -n 19 cp -a " + seedPath + "-before/. ."}); err != nil {
		return err
	}
	return os.Rename(copied, draft)
}

// publish makes the draft the repository's seed, at one stroke. From then on
// nothing writes to it.
func (f *Fill) publish(draft, previous string, crates map[string]bool, cargoSettings []byte) error {
	if err := errors.Join(f.c.trim(draft, f.r.Root, crates), fault.At("seed:before")); err != nil {
		return err
	}
	if err := durable.WriteFile(filepath.Join(draft, cargoConfigFile), cargoSettings); err != nil {
		return err
	}
	shareFiles(draft, previous)
	name, now := rand.Text(), fault.Now()
	seed := filepath.Join(f.r.dir, name)
	release, _ := f.c.hold(seed, true)
	defer release()
	if err := errors.Join(os.Chtimes(draft, now, now), os.Rename(draft, seed)); err != nil {
		return err
	}
	return f.c.update(f.r, func(r *repository) { r.Seed, r.Commit, r.Published = name, f.commit, now })
}
