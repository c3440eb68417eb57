package cache

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/cortexkit/ck-motor/internal/shell"
)

func uv() *ecosystem {
	return &ecosystem{
		tool: "uv", markers: []string{"uv.lock"}, pins: []string{".python-version"},
		vendored:   holds(".venv"),
		stores:     []string{".cache/uv"},
		plan:       planUV,
		env:        []string{"UV_LINK_MODE=copy"},
		offlineEnv: []string{"UV_OFFLINE=1"},
		setup:      "uv sync --frozen", makes: ".venv",
	}
}

const uvSettings = "export UV_PYTHON_DOWNLOADS=never UV_COMPILE_BYTECODE=0 UV_LINK_MODE=symlink UV_HTTP_RETRIES=1\n"

// askUV is a script that learns from uv its default index, and defines
// `serves INDEX FILES PACKAGE...`, which learns from a known index where it keeps
// the wheels of those packages. No address from the lock file is given to uv.
const askUV = `resolve() { uv pip compile -q --no-header --no-deps --only-binary :all: "$@" - | origins; }
unconfigured() (unset UV_CONFIG_FILE UV_DEFAULT_INDEX UV_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL; resolve --no-config "$@")
default=$(unconfigured --offline --emit-index-url </dev/null)
known+=$'\n'$default
serves() {
	ask=resolve
	[ "$1" != "$default" ] || ask=unconfigured
	for package in "${@:3}"; do
		if knows "$1" && ! knows "$2"; then known+=$'\n'$($ask --format pylock.toml <<<"$package"); fi
	done
}`

type uvLock struct {
	RequiresPython string      `toml:"requires-python"`
	Packages       []uvPackage `toml:"package"`
}

type uvPackage struct {
	Name   string `toml:"name"`
	Source struct {
		Registry  string `toml:"registry"`
		Editable  string `toml:"editable"`
		Virtual   string `toml:"virtual"`
		Directory string `toml:"directory"`
		Path      string `toml:"path"`
	} `toml:"source"`
	Wheels []struct {
		URL string `toml:"url"`
	} `toml:"wheels"`
}

// planUV gives uv the lock file under a pyproject.toml of our own, since the
// real one can name an interpreter to download. It takes wheels only: building
// anything else runs its code. Each install goes to a place that no Python then
// starts in, which would run the wheels' .pth files.
func planUV(u unit, from checkouts) (recipe, error) {
	root, dir := from[0], path.Join(from[0].Path, u.path)
	var lock uvLock
	if err := root.decode(path.Join(u.path, u.marker), unmarshalLowerCase, &lock); err != nil {
		return recipe{}, err
	}
	r := recipe{files: map[string][]byte{dir + "/pyproject.toml": []byte("[tool.uv.workspace]\nmembers = []\n")}}
	sync := []string{"uv", "sync", "--frozen", "--no-build", "--all-packages"}
	var backends []string
	var served []wheelSource
	for _, p := range lock.Packages {
		if !madeOf(p.Name, "._-") {
			return r, fmt.Errorf("%.64q is not a package's name", p.Name)
		}
		local := cmp.Or(p.Source.Editable, p.Source.Directory, p.Source.Virtual, p.Source.Path)
		if sources := wheelSources(p); local == "" && len(sources) > 0 {
			served = append(served, sources...)
			continue
		}
		sync = append(sync, "--no-install-package", p.Name)
		switch {
		case local == "":
			r.skipped = append(r.skipped, p.Name)
		case p.Source.Virtual == "" && p.Source.Path == "":
			backends = append(backends, buildBackend(root, path.Join(u.path, local))...)
		}
		if local == "." && madeOf("v"+lock.RequiresPython, ".,*<>=!~ ") {
			r.files[dir+"/pyproject.toml"] = fmt.Appendf(nil, "[project]\nname = %q\nversion = '0'\nrequires-python = %q\n", p.Name, lock.RequiresPython)
		}
	}
	if version, _ := root.read(path.Join(u.path, ".python-version")); strings.Trim(string(version), "0123456789.\r\n") == "" && len(version) > 0 {
		r.files[dir+"/.python-version"] = version
	}

	var steps []string
	if len(backends) > 0 {
		// They are in no lock file, but the project cannot be installed without them.
		steps = append(steps, "uv pip install --only-binary :all: --target ~/backends "+shell.Join(slices.Compact(slices.Sorted(slices.Values(backends)))...))
	}
	if len(served) > 0 {
		r.reachWheels(served)
		// Extras or groups that conflict cannot all be had at once.
		steps = append(steps, fmt.Sprintf("{ UV_PROJECT_ENVIRONMENT=~/all %[1]s --all-extras --all-groups || UV_PROJECT_ENVIRONMENT=~/default %[1]s; }", shell.Join(sync...)))
	}
	if len(steps) > 0 {
		r.script = uvSettings + strings.Join(steps, " && ")
	}
	var err error
	r.files[dir+"/uv.lock"], err = root.read(path.Join(u.path, u.marker))
	return r, err
}

// unmarshalLowerCase refuses TOML with a capital in a key, which uv never writes.
// The decoder takes "URL" for "url" and uv does not, so what is checked here
// would not be what uv downloads.
func unmarshalLowerCase(data []byte, into any) error {
	var document any
	if err := toml.Unmarshal(data, &document); err != nil {
		return err
	}
	for pending := []any{document}; len(pending) > 0; pending = pending[1:] {
		switch value := pending[0].(type) {
		case []any:
			pending = append(pending, value...)
		case map[string]any:
			for key, inner := range value {
				if key != strings.ToLower(key) {
					return fmt.Errorf("the key %.64q is not in lower case; `uv lock` writes the file again", key)
				}
				pending = append(pending, inner)
			}
		}
	}
	return toml.Unmarshal(data, into)
}

// wheelSource says that, by a lock file, the index at one origin keeps a package's wheels at another.
type wheelSource struct{ index, files, name string }

// wheelSources returns none unless the package has wheels, and all are from an index over HTTP.
func wheelSources(p uvPackage) (sources []wheelSource) {
	index, isIndex := originOf(p.Source.Registry)
	for _, wheel := range p.Wheels {
		files, ok := originOf(wheel.URL)
		if !ok || !isIndex {
			return nil
		}
		sources = append(sources, wheelSource{index, files, p.Name})
	}
	return slices.Compact(sources)
}

// reachWheels notes the origins of sources. An index may keep its files on a host
// that no setting names, so it is asked about a few packages: one may have gone,
// or have no wheel for this machine.
func (r *recipe) reachWheels(sources []wheelSource) {
	const asked = 5
	r.learn = []string{uvSettings + askUV}
	samples := map[[2]string][]string{}
	for _, s := range sources {
		r.reach(s.index)
		r.reach(s.files)
		if pair := [2]string{s.index, s.files}; s.files != s.index && len(samples[pair]) < asked {
			samples[pair] = append(samples[pair], s.name)
		}
	}
	for pair, names := range samples {
		r.learn = append(r.learn, "serves "+shell.Join(append(pair[:], names...)...))
	}
}

// buildBackend returns the requirements, by name and version only, of building
// the package in dir. It returns none if the tree has no such package.
func buildBackend(root Root, dir string) []string {
	var project struct {
		BuildSystem struct {
			Requires []string `toml:"requires"`
		} `toml:"build-system"`
	}
	if root.decode(path.Join(dir, "pyproject.toml"), toml.Unmarshal, &project) != nil {
		return nil
	}
	requires := project.BuildSystem.Requires
	if requires == nil {
		return []string{"setuptools"}
	}
	if slices.ContainsFunc(requires, func(name string) bool { return strings.HasPrefix(name, "hatchling") }) {
		requires = append(requires, "editables") // which it asks for only in mid-build
	}
	return slices.DeleteFunc(requires, func(requirement string) bool {
		return !madeOf(requirement, `._-,*<>=!~ []();'"`) || strings.HasPrefix(strings.ReplaceAll(requirement, "-", "_"), "uv_build")
	})
}
