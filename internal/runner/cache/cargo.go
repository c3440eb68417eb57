package cache

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/cortexkit/ck-motor/internal/tree"
)

// cratesIO is what a lock file calls Cargo's default registry, wherever that is served from.
const cratesIO = "registry+https://github.com/rust-lang/crates.io-index"

// cloneCrates defines `clone DIR`, which has Cargo check out the git source of the
// project in DIR, and then removes DIR. That project asks for a crate that is not
// there, so Cargo stops before it follows any manifest in the repository.
const cloneCrates = `export CARGO_NET_RETRY=1; shopt -s nullglob
clone() { said=$(cd "$1" && cargo fetch 2>&1); [[ $said = *"no matching package"* ]] && rm -r "$1" || { echo "$said"; false; }; }
`

// cloneKnown takes the git sources on the account's own hosts, and cloneRest the others.
const (
	cloneKnown = cloneCrates + `for source in git/*; do ! knows "$(<"$source/origin")" || clone "$source" || exit; done`
	cloneRest  = cloneCrates + `for source in git/*; do clone "$source" || {
echo "$(<"$source/origin") was tried as a job with --net would; if it is private, put its URL in ~/.cargo/config.toml on the runner"; exit 1; }; done`
)

func cargo() *ecosystem {
	return &ecosystem{
		tool: "cargo", markers: []string{"Cargo.lock"},
		vendored: func(dir *tree.Dir) bool {
			vendor, _ := dir.Child("vendor")
			return vendor.Dir != nil && len(find(vendor.Dir, ".cargo-checksum.json")) > 0
		},
		stores: []string{".cargo/registry", ".cargo/git"},
		plan:   planCargo,
		warm:   "cargo test --no-run --locked --workspace && cargo test --no-run --locked && cargo build --locked",
	}
}

type cargoLock struct {
	Version  int     `toml:"version"`
	Packages []crate `toml:"package,omitempty"`
}

type crate struct {
	Name    string `toml:"name"`
	Version string `toml:"version"`
	// Source is empty for a crate of the project's own.
	Source   string `toml:"source"`
	Checksum string `toml:"checksum,omitempty"`
}

type crateDependency struct {
	Package         string `toml:"package"`
	DefaultFeatures bool   `toml:"default-features"`
	Version         string `toml:"version,omitempty"`
	RegistryIndex   string `toml:"registry-index,omitempty"`
	Git             string `toml:"git,omitempty"`
	Rev             string `toml:"rev,omitempty"`
}

func readCrates(u unit, root Root) ([]crate, error) {
	var lock cargoLock
	err := root.decode(path.Join(u.path, u.marker), toml.Unmarshal, &lock)
	return lock.Packages, err
}

// planCargo writes projects of its own that depend on exactly the locked crates:
// one for the registries, and one for each git source. The real one's config and
// toolchain file could each name a program.
func planCargo(u unit, from checkouts) (recipe, error) {
	crates, err := readCrates(u, from[0])
	if err != nil {
		return recipe{}, err
	}
	r, dir := recipe{files: map[string][]byte{}}, path.Join(from[0].Path, u.path)
	lock, dependencies := cargoLock{Version: 3}, map[string]crateDependency{}
	for i, c := range crates {
		if dependency, ok := r.fromRegistry(c); ok {
			dependencies[fmt.Sprint("d", i)] = dependency
			lock.Packages = append(lock.Packages, c) // Only a locked crate may be a yanked one.
		} else if dependency, origin, ok := fromGit(c); ok {
			source := path.Join(dir, "git", digest(dependency.Git, dependency.Rev))
			r.files[source+"/origin"], r.anonymous = []byte(origin), cloneRest
			err = errors.Join(err, r.addCargoProject(source, map[string]crateDependency{"d": dependency}, cargoLock{Version: 3}))
		} else if c.Source != "" {
			r.skipped = append(r.skipped, c.Name)
		}
	}
	if len(dependencies) > 0 {
		r.script = "CARGO_NET_RETRY=1 cargo fetch || exit\n"
		err = errors.Join(err, r.addCargoProject(dir, dependencies, lock))
	}
	if r.anonymous != "" {
		r.script += cloneKnown
	}
	return r, err
}

func (r *recipe) addCargoProject(dir string, dependencies map[string]crateDependency, lock cargoLock) error {
	manifest, manifestErr := toml.Marshal(map[string]map[string]crateDependency{"dependencies": dependencies})
	locked, lockErr := toml.Marshal(lock)
	r.files[dir+"/Cargo.toml"] = append([]byte("[package]\nname = 'motor-fetch'\nversion = '0.0.0'\n\n"), manifest...)
	r.files[dir+"/Cargo.lock"], r.files[dir+"/src/lib.rs"] = locked, nil
	return errors.Join(manifestErr, lockErr)
}

func (r *recipe) fromRegistry(c crate) (crateDependency, bool) {
	dependency := crateDependency{Package: c.Name, Version: "=" + c.Version}
	switch kind, address, _ := strings.Cut(c.Source, "+"); {
	case !madeOf(c.Name, "_-") || !madeOf(c.Version, ".+-"):
	case c.Source == cratesIO:
		return dependency, true
	case kind == "registry" || kind == "sparse":
		dependency.RegistryIndex = strings.TrimPrefix(c.Source, "registry+")
		return dependency, r.reach(address)
	}
	return dependency, false
}

// fromGit returns a dependency on the crate's commit, for a name that no commit can hold: its own.
func fromGit(c crate) (dependency crateDependency, origin string, ok bool) {
	const shortestID = 20
	address, isGit := strings.CutPrefix(c.Source, "git+")
	address, commit, _ := strings.Cut(address, "#")
	address, _, _ = strings.Cut(address, "?")
	id, err := hex.DecodeString(commit)
	origin, ok = originOf(address)
	return crateDependency{Package: "absent-" + commit, Git: address, Rev: commit}, origin, ok && isGit && err == nil && len(id) >= shortestID
}

// thirdPartyCrates names the crates whose artifacts are right at any path: those
// from a registry or from git, unless the project has one of the same name.
func thirdPartyCrates(units []unit, root Root) (map[string]bool, error) {
	var crates []crate
	for _, u := range units {
		if u.tool == "cargo" && !u.isVendored {
			more, err := readCrates(u, root)
			if err != nil {
				return nil, err
			}
			crates = append(crates, more...)
		}
	}
	names := map[string]bool{}
	for _, c := range crates {
		names[c.Name] = !slices.ContainsFunc(crates, func(other crate) bool { return other.Name == c.Name && other.Source == "" })
	}
	return names, nil
}

// cargoConfigFile, in a seed, holds the cargoConfig of the tip. Cargo does not notice every change of its config: a
// build script may have read a variable that it sets.
const cargoConfigFile = "cargo-config"

func cargoConfig(top *tree.Dir) (ids []byte) {
	for _, name := range find(top, "config", "config.toml") {
		if entry, _ := top.Lookup(name); path.Base(path.Dir(name)) == ".cargo" {
			ids = fmt.Appendf(ids, "%q %x\n", name, entry.ID)
		}
	}
	return ids
}

func sameCargoConfig(seed string, config []byte) bool {
	noted, err := os.ReadFile(filepath.Join(seed, cargoConfigFile))
	return err == nil && bytes.Equal(noted, config)
}
