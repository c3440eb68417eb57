package cache

import (
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/cortexkit/ck-motor/internal/tree"
)

// cratesIO is what a lock file calls Cargo's default registry, wherever that is served from.
const cratesIO = "registry+https://github.com/rust-lang/crates.io-index"

// publicForges are where a git source may be without the account's naming them.
const publicForges = `known+=$(printf '\nhttps://%s' github.com gitlab.com codeberg.org bitbucket.org)`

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
	Packages []crate `toml:"package"`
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

// planCargo writes a project of its own that depends on exactly the locked
// crates. The real one's config and toolchain file could each name a program.
func planCargo(u unit, from checkouts) (recipe, error) {
	crates, err := readCrates(u, from[0])
	if err != nil {
		return recipe{}, err
	}
	r := recipe{learn: []string{publicForges}}
	lock, dependencies := cargoLock{Version: 3}, map[string]crateDependency{}
	for i, c := range crates {
		if c.Source == "" {
			continue
		}
		dependency, ok := r.dependOn(c)
		if !ok {
			r.skipped = append(r.skipped, c.Name)
			continue
		}
		dependencies[fmt.Sprint("d", i)] = dependency
		if dependency.Git == "" {
			lock.Packages = append(lock.Packages, c) // Only a locked crate may be a yanked one.
		}
	}
	if len(dependencies) == 0 {
		return r, nil
	}
	manifest, err := toml.Marshal(map[string]map[string]crateDependency{"dependencies": dependencies})
	if err != nil {
		return r, err
	}
	locked, err := toml.Marshal(lock)
	dir := path.Join(from[0].Path, u.path)
	r.script, r.files = "CARGO_NET_RETRY=1 cargo fetch", map[string][]byte{
		dir + "/Cargo.toml": append([]byte("[package]\nname = 'motor-fetch'\nversion = '0.0.0'\n\n"), manifest...),
		dir + "/Cargo.lock": locked,
		dir + "/src/lib.rs": nil,
	}
	return r, err
}

func (r *recipe) dependOn(c crate) (crateDependency, bool) {
	dependency := crateDependency{Package: c.Name, Version: "=" + c.Version}
	switch kind, address, _ := strings.Cut(c.Source, "+"); {
	case !madeOf(c.Name, "_-") || !madeOf(c.Version, ".+-"):
	case c.Source == cratesIO:
		return dependency, true
	case kind == "registry" || kind == "sparse":
		dependency.RegistryIndex = strings.TrimPrefix(c.Source, "registry+")
		_, ok := r.reach(address)
		return dependency, ok
	case kind == "git":
		if parsed, err := url.Parse(address); err == nil && madeOf(parsed.Fragment, "") {
			dependency = crateDependency{Package: c.Name, Rev: parsed.Fragment}
			parsed.RawQuery, parsed.Fragment = "", ""
			dependency.Git = parsed.String()
			_, ok := r.reach(dependency.Git)
			return dependency, ok
		}
	}
	return dependency, false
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
