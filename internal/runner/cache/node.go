package cache

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
)

// hideModules keeps what an install made from counting as the job's changes, and
// from being undone, in a project that does not ignore it.
const hideModules = ` && find . -name node_modules -type d -prune -exec sh -c 'for d; do echo "*" >"$d/.gitignore"; done' sh {} +`

func npm() *ecosystem {
	return &ecosystem{
		tool: "npm", markers: []string{"npm-shrinkwrap.json", "package-lock.json"},
		vendored: holds("node_modules"),
		stores:   []string{".npm/_cacache"},
		plan: func(u unit, from checkouts) (recipe, error) {
			var lock npmLock
			err := from[0].decode(path.Join(u.path, u.marker), json.Unmarshal, &lock)
			return planNode(u, from, lock.list(), "npm cache add --fetch-retries=1 --fetch-retry-mintimeout=500 --update-notifier=false"), err
		},
		setup: "npm ci --prefer-offline --no-audit --no-fund" + hideModules, makes: "node_modules",
	}
}

func pnpm() *ecosystem {
	const store = sandbox.HomePath + "/.local/share/pnpm/store"
	return &ecosystem{
		tool: "pnpm", markers: []string{"pnpm-lock.yaml"},
		vendored: holds("node_modules"),
		stores:   []string{".local/share/pnpm/store"},
		plan: func(u unit, from checkouts) (recipe, error) {
			lock, err := from[0].read(path.Join(u.path, u.marker))
			if err == nil && !strings.Contains(string(lock), "lockfileVersion:") {
				err = errors.New("it has no lockfileVersion")
			}
			return planNode(u, from, parsePnpmLock(string(lock)), "pnpm store add --config.fetch-retries=1 --config.fetch-retry-mintimeout=500 --store-dir "+store), err
		},
		// Left alone, pnpm would start a new store beside the project, since it cannot
		// link from HOME, and would download the version of itself that a project names.
		env:        []string{"npm_config_store_dir=" + store, "pnpm_config_store_dir=" + store},
		offlineEnv: []string{"npm_config_manage_package_manager_versions=false", "pnpm_config_manage_package_manager_versions=false"},
		setup:      "CI=true pnpm install --frozen-lockfile --prefer-offline" + hideModules, makes: "node_modules",
	}
}

// nodePackage is one entry of a lock file.
type nodePackage struct {
	Name     string `json:"name"`
	Version  string `json:"version"`
	Resolved string `json:"resolved"`
	// Link and InBundle mark packages that are not downloaded by themselves.
	Link     bool     `json:"link"`
	InBundle bool     `json:"inBundle"`
	Bundled  bool     `json:"bundled"`
	OS       nodeList `json:"os"`
	CPU      nodeList `json:"cpu"`
}

// nodeList is a list that some packages write as one string.
type nodeList []string

func (l *nodeList) UnmarshalJSON(data []byte) error {
	*l = make(nodeList, 1)
	if json.Unmarshal(data, &(*l)[0]) == nil {
		return nil
	}
	return json.Unmarshal(data, (*[]string)(l))
}

func (l nodeList) allows(value string) bool {
	onlyExcludes := !slices.ContainsFunc(l, func(item string) bool { return !strings.HasPrefix(item, "!") })
	return !slices.Contains(l, "!"+value) && (onlyExcludes || slices.Contains(l, value) || slices.Contains(l, "any"))
}

// planNode asks the account's registry for each package by name and version. No
// file of the project's is there, and the addresses in its lock file are not
// used: the install finds each download by its hash.
func planNode(u unit, from checkouts, packages []nodePackage, add string) recipe {
	var r recipe
	wanted := map[string]bool{}
	for _, p := range packages {
		switch {
		case p.Link || p.InBundle || p.Bundled || strings.HasPrefix(p.Resolved, "file:") || strings.HasPrefix(p.Version, "file:"):
		case !p.OS.allows(runtime.GOOS) || !p.CPU.allows(strings.Replace(runtime.GOARCH, "amd64", "x64", 1)):
		case p.isFromRegistry():
			wanted[p.Name+"@"+p.Version] = true
		default:
			r.skipped = append(r.skipped, p.Name)
		}
	}
	if len(wanted) > 0 {
		list := strings.Join(slices.Sorted(maps.Keys(wanted)), "\n")
		r.script, r.files = "xargs -a packages "+add, map[string][]byte{path.Join(from[0].Path, u.path, "packages"): []byte(list)}
	}
	return r
}

func (p nodePackage) isFromRegistry() bool {
	scope, name, scoped := strings.Cut(p.Name, "/")
	if !scoped {
		scope, name = "@none", p.Name
	}
	scope, scoped = strings.CutPrefix(scope, "@")
	// A version that does not begin with a digit, or that ends as an archive's name
	// does, would be read as a tag or a file.
	isVersion := madeOf(p.Version, ".+-") && p.Version[0] <= '9' && !slices.Contains([]string{".tgz", ".gz", ".tar"}, path.Ext(p.Version))
	fromGit := p.Resolved != "" && (!strings.HasPrefix(p.Resolved, "http") || strings.Contains(p.Resolved, "//codeload."))
	return scoped && madeOf(scope, "._-") && madeOf(name, "._-") && isVersion && !fromGit
}

// npmLock has Packages from format 2 on, and before that only Dependencies.
type npmLock struct {
	Packages     map[string]nodePackage   `json:"packages"`
	Dependencies map[string]npmDependency `json:"dependencies"`
}

type npmDependency struct {
	nodePackage
	Dependencies map[string]npmDependency `json:"dependencies"`
}

func (l npmLock) list() []nodePackage {
	var packages []nodePackage
	for place, p := range l.Packages {
		if i := strings.LastIndex(place, "node_modules/"); i >= 0 {
			p.Name = cmp.Or(p.Name, place[i+len("node_modules/"):])
			packages = append(packages, p)
		}
	}
	if l.Packages != nil {
		return packages
	}
	for name, d := range l.Dependencies {
		d.Name = name
		if alias, ok := strings.CutPrefix(d.Version, "npm:"); ok {
			d.Name, d.Version = cutVersion(alias)
		}
		packages = append(append(packages, d.nodePackage), npmLock{Dependencies: d.Dependencies}.list()...)
	}
	return packages
}

// cutVersion splits name@version, where the name may begin with @ too.
func cutVersion(spec string) (name, version string) {
	at := strings.Index(spec[min(1, len(spec)):], "@") + 1
	if at == 0 {
		return spec, ""
	}
	return spec[:at], spec[at+1:]
}

// parsePnpmLock reads the packages section of formats 6 and 9. pnpm alone writes
// the file, always in one layout, so it is read by line.
func parsePnpmLock(lock string) []nodePackage {
	var packages []nodePackage
	inSection := false
	for line := range strings.Lines(lock) {
		text := strings.TrimSpace(line)
		key, value, _ := strings.Cut(text, ": ")
		list := strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(`[], '"`, r) })
		switch indent, last := len(line)-len(strings.TrimLeft(line, " ")), len(packages)-1; {
		case text == "":
		case indent == 0:
			inSection = text == "packages:"
		case !inSection:
		case indent == 2:
			spec, _, _ := strings.Cut(strings.Trim(key, `'":/`), "(")
			name, version := cutVersion(spec)
			packages = append(packages, nodePackage{Name: name, Version: version, Link: strings.HasPrefix(spec, "file:")})
		case indent == 4 && last >= 0 && key == "os":
			packages[last].OS = list
		case indent == 4 && last >= 0 && key == "cpu":
			packages[last].CPU = list
		}
	}
	return packages
}
