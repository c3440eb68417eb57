package cache

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
	"github.com/cortexkit/ck-motor/internal/runner/supervisor"
)

// seedPath is where a fill builds, and where a job finds the seed it took. A
// path into a build directory that a crate has compiled in thus stays true.
const seedPath = "/run/motor/seed"

// cargoTarget is Cargo's build directory, in a seed and in a workspace.
const cargoTarget = "target"

// keyedCaches are the caches, under ~/.cache and at the top of a seed, that are
// keyed by content and so are right at any path. Each variable moves one.
func keyedCaches() map[string]string {
	return map[string]string{"go-build": "GOCACHE", "ccache": "CCACHE_DIR"}
}

// addSeed gives a workspace the seed that it took or, once, the repository's
// current one. It never gets another: its build output leads into the first.
func (e *equipping) addSeed(ctx context.Context) {
	dir, taking := filepath.Join(e.root, e.has.Seed), !e.has.Seeded
	if taking {
		dir = e.currentSeed(e.Repository)
	}
	release, ok := e.hold(dir, false)
	if !ok {
		if e.has.Seed != "" {
			e.forgetSeed(ctx)
		}
		return
	}
	e.lease.releases = append(e.lease.releases, release)
	if taking {
		e.takeSeed(dir)
	}
	for _, name := range e.has.Layers {
		e.share(ctx, filepath.Join(dir, name), ".cache/"+name, taking)
	}
	if target := filepath.Join(dir, cargoTarget); e.has.Seed != "" && exists(target) {
		e.lease.Spec.Mounts = append(e.lease.Spec.Mounts, sandbox.Mount{Source: target, Target: seedPath + "/" + cargoTarget})
	}
}

// forgetSeed leaves a workspace whose seed was evicted merely cold. The links
// into it must go, since a linker cannot write through one that leads nowhere.
func (e *equipping) forgetSeed(ctx context.Context) {
	for _, name := range e.has.Layers {
		e.dropLayer(".cache/" + name)
	}
	unlink := supervisor.Command{Dir: e.Roots[0].Path, Script: "find . -lname '" + seedPath + "/*' -delete; :"}
	if err := e.run(ctx, e.Spec, unlink); err != nil {
		e.remark("cannot clear away a shared cache that has gone: %v", err)
		return
	}
	e.has.Seed, e.has.Layers = "", nil
	e.save()
}

// takeSeed takes each part of a seed for which the workspace has nothing of its own yet.
func (e *equipping) takeSeed(dir string) {
	for name := range keyedCaches() {
		if exists(filepath.Join(dir, name)) && !exists(filepath.Join(sandbox.HomeFiles(e.Spec.Home), ".cache", name)) {
			e.has.Layers = append(e.has.Layers, name)
		}
	}
	var targets []string
	hasTarget := exists(filepath.Join(dir, cargoTarget)) && sameCargoConfig(dir, cargoConfig(e.Roots[0].Tree))
	for _, u := range e.units {
		target := filepath.Join(e.Roots[0].Dir, u.path, cargoTarget)
		if u.tool == "cargo" && !u.isVendored && hasTarget && !exists(target) {
			targets = append(targets, target)
		}
	}
	if e.has.Seeded = true; len(targets)+len(e.has.Layers) > 0 {
		e.has.Seed, _ = filepath.Rel(e.root, dir) // It lies below.
	}
	e.save()
	for _, target := range targets {
		if err := e.plantTarget(filepath.Join(dir, cargoTarget), target); err != nil {
			e.remark("the workspace starts cold, since the shared cache could not be taken: %v", err)
		}
	}
}

// plantTarget makes a build directory out of a seed's. It is a plain directory,
// which the job may delete or return files from. Libraries and programs, nearly
// all of the bytes, are links to the read-only seed, which a compiler replaces
// rather than writes through. The rest is copied with its times, by which Cargo
// judges what is fresh.
func (c *Cache) plantTarget(seed, target string) error {
	draft, remove := c.scratch()
	defer remove()
	err := filepath.WalkDir(seed, func(from string, entry fs.DirEntry, err error) error {
		name := filepath.ToSlash(from[len(seed):])
		switch to := draft + name; {
		case err != nil:
			return err
		case entry.IsDir():
			return os.MkdirAll(to, 0o755)
		case entry.Type() == fs.ModeSymlink:
			leadsTo, err := os.Readlink(from)
			return errors.Join(err, os.Symlink(leadsTo, to))
		case !entry.Type().IsRegular():
			return nil
		case isArtifact(name):
			return os.Symlink(seedPath+"/"+cargoTarget+name, to)
		default:
			return copyFile(from, to)
		}
	})
	if err == nil {
		// This keeps it from being undone in a project that does not ignore it.
		err = os.WriteFile(filepath.Join(draft, ".gitignore"), []byte("*\n"), 0o644)
	}
	if err != nil {
		return err
	}
	return os.Rename(draft, target)
}

// isArtifact reports whether a file in a build directory is a compiler's output.
// What a build script wrote is not: it may be written again in place.
func isArtifact(name string) bool {
	if strings.Contains(name, "/out/") || path.Ext(name) == ".d" {
		return false
	}
	dir, base := path.Split(name)
	return strings.HasSuffix(dir, "/deps/") || !strings.Contains(dir, "/.fingerprint/") && strings.HasPrefix(base, "build")
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	copied, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm()&0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(copied, source)
	return errors.Join(err, copied.Close(), os.Chtimes(to, info.ModTime(), info.ModTime()))
}
