package cache

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
	"github.com/cortexkit/ck-motor/internal/runner/supervisor"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// fetchRoot is where a fetch finds its recipe's files.
const fetchRoot = "/run/motor/fetch"

// storeDir holds one tool's downloads for every repository, and a mark for
// each lock file whose downloads are complete.
func (c *Cache) storeDir(e *ecosystem) string { return filepath.Join(c.root, "packages", e.tool) }

func (c *Cache) storePart(e *ecosystem, inHome string) string {
	return filepath.Join(c.storeDir(e), path.Base(inHome))
}

func (c *Cache) fetchedMark(u unit) string {
	return filepath.Join(c.storeDir(u.ecosystem), "fetched", u.key)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// addPackages fetches for the units of one tool, and gives the job that tool's store.
func (e *equipping) addPackages(ctx context.Context, tool *ecosystem) {
	units := slices.DeleteFunc(slices.Clone(e.units), func(u unit) bool { return u.ecosystem != tool || u.isVendored })
	if len(units) == 0 {
		return
	}
	e.lease.Env = append(e.lease.Env, tool.env...)
	if !e.Spec.Network {
		e.lease.Env = append(e.lease.Env, tool.offlineEnv...)
	}
	if units = slices.DeleteFunc(units, func(u unit) bool { return u.needsNothing.Load() }); len(units) == 0 {
		return
	}
	release, _ := e.hold(e.storeDir(tool), true)
	e.lease.releases = append(e.lease.releases, release)

	// What was fetched may no longer serve: a job may have deleted its copy, or a new
	// tool or registry may look elsewhere in the store.
	again := e.Insist && e.has.Stores[tool.tool] != ""
	var keys []string
	for _, u := range units {
		var err error
		if again || !exists(e.fetchedMark(u)) {
			err = e.attempt(ctx, u.key, e.Insist, func() error { return e.fetch(ctx, u, again) })
		}
		switch {
		case ctx.Err() != nil:
			return
		case lacksTool(err):
			return // A job that needs the tool will say so itself.
		case err != nil:
			e.remark("what %s pins could not be fetched, so the job may lack it; `ck-motor prepare` tries again: %v", u, err)
			keys, e.unfetched = append(keys, ""), append(e.unfetched, u.key)
		case !u.needsNothing.Load():
			keys = append(keys, u.key)
		}
	}
	if len(keys) == 0 || !exists(e.storeDir(tool)) {
		return
	}
	slices.Sort(keys)
	given := digest(append(keys, strconv.FormatBool(e.canLayer()))...)
	afresh := again || e.has.Stores[tool.tool] != given
	shared := true
	for _, inHome := range tool.stores {
		shared = e.share(ctx, e.storePart(tool, inHome), inHome, afresh) && shared
	}
	if afresh && shared {
		e.has.Stores[tool.tool] = given
		e.save()
	}
}

func (e *equipping) fetch(ctx context.Context, u unit, again bool) error {
	r, err := u.plan(u, e.Roots)
	if err != nil {
		return err
	}
	if len(r.skipped) > 0 {
		slices.Sort(r.skipped)
		e.remark("%s pins packages that are not fetched, being from no registry or needing a build; use --net for them: %.500q", u, slices.Compact(r.skipped))
	}
	if r.script == "" {
		u.needsNothing.Store(true)
		return nil
	}
	e.Notify(wire.Notice{Phase: wire.PhaseFetch, Text: "fetching what " + u.String() + " pins"})
	select {
	case e.fetching[u.tool] <- struct{}{}:
		defer func() { <-e.fetching[u.tool] }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if !again && exists(e.fetchedMark(u)) { // by another workspace, while this one waited
		return nil
	}

	dir, remove := e.scratch()
	defer remove()
	files := filepath.Join(dir, "files")
	for name, content := range r.files {
		if err := writeFile(filepath.Join(files, filepath.FromSlash(path.Clean("/"+name))), content); err != nil {
			return err
		}
	}
	err = e.download(ctx, u, files, sandbox.Spec{Home: filepath.Join(dir, "account"), Registries: true}, r.checkOrigins()+r.script)
	if err == nil && r.anonymous != "" {
		err = e.download(ctx, u, files, sandbox.Spec{Home: filepath.Join(dir, "nobody"), Network: e.Outbound()}, r.anonymous)
	}
	if err != nil {
		return err
	}
	return writeFile(e.fetchedMark(u), nil)
}

// download runs a script of a recipe in a sandbox that holds its files and the tool's store, and nothing of the workspace.
func (e *equipping) download(ctx context.Context, u unit, files string, spec sandbox.Spec, script string) error {
	spec.Mounts = []sandbox.Mount{{Source: files, Target: fetchRoot, Writable: true}}
	errs := []error{os.MkdirAll(spec.Home, 0o700)}
	for _, inHome := range u.stores {
		store := e.storePart(u.ecosystem, inHome)
		errs = append(errs, os.MkdirAll(store, 0o755))
		spec.Mounts = append(spec.Mounts, sandbox.Mount{Source: store, Target: sandbox.HomePath + "/" + inHome, Writable: true})
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	// The mark must not reach the disk before what it vouches for.
	script = fmt.Sprintf("(\n%s\n) && sync -f ~/%s", script, u.stores[0])
	return e.run(ctx, spec, supervisor.Command{Dir: path.Join(fetchRoot, e.Roots[0].Path, u.path), Script: needing(u.tool, script), Caller: e.Caller})
}

func writeFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o644)
}
