package cache

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/tree"
)

const (
	// maxUnits bounds the lock files that one job has fetched and set up.
	maxUnits = 100
	// maxManifest bounds each file that is read here.
	maxManifest = 64 << 20
)

// Root is one checkout of a job.
type Root struct {
	// Path is where the job sees it. Dir is where it is on this machine, and
	// holds exactly Tree.
	Path, Dir string
	Tree      *tree.Dir
}

// checkouts is the workspace, then its siblings.
type checkouts []Root

// read returns a regular file of the tree, so it follows no link.
func (r Root) read(name string) ([]byte, error) {
	switch entry, _ := r.Tree.Lookup(name); {
	case !isFile(entry):
		return nil, fmt.Errorf("%s: %w", name, fs.ErrNotExist)
	case entry.Size > maxManifest:
		return nil, fmt.Errorf("%s is over 64 MiB", name)
	}
	return os.ReadFile(filepath.Join(r.Dir, filepath.FromSlash(name)))
}

// decode reads a file as the tools do, which pass over a byte order mark.
func (r Root) decode(name string, unmarshal func([]byte, any) error, into any) error {
	content, err := r.read(name)
	if err != nil {
		return err
	}
	return unmarshal(bytes.TrimPrefix(content, []byte("\ufeff")), into)
}

func isFile(entry tree.Entry) bool { return entry.Mode == tree.File || entry.Mode == tree.Exec }

func hasFile(dir *tree.Dir, name string) bool {
	entry, _ := dir.Child(name)
	return isFile(entry)
}

// unit is one directory whose dependencies one tool manages.
type unit struct {
	*ecosystem
	path, marker string
	dir          *tree.Dir
	// key names the content of its marker, pins and joiners.
	key                  string
	isVendored, isJoined bool
	// needsNothing is set once its plan has turned out to be empty.
	needsNothing *atomic.Bool
}

func (u unit) String() string { return tree.Join(u.path, u.marker) }

// survey is what a tree says of its dependencies.
type survey struct {
	units []unit
	// locks names the content of every lock file, of tools unknown here too.
	locks      string
	project    *config.Project
	projectErr error
}

// isLock knows lock files by their customary names.
func isLock(name string) bool {
	switch name {
	case "go.sum", "package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml", "bun.lockb":
		return true
	}
	return strings.HasSuffix(name, ".lock") || strings.HasPrefix(name, "requirements") && strings.HasSuffix(name, ".txt")
}

// affects reports whether a change to the file at path can change a survey.
func affects(path string) bool {
	switch _, name := tree.Split(path); name {
	case config.ProjectFile, "go.mod", "go.work", "go.work.sum", ".python-version", "modules.txt", ".cargo-checksum.json":
		return true
	default:
		return isLock(name) || strings.Contains(path, "node_modules/") || strings.Contains(path, ".venv/")
	}
}

// stillHolds reports whether the survey of before is that of after too, at a
// cost that follows their difference.
func stillHolds(before, after *tree.Dir) bool {
	for change := range tree.Diff(before, after) {
		if affects(change.Path) {
			return false
		}
	}
	return true
}

func takeSurvey(root Root, known []*ecosystem) *survey {
	s := &survey{project: &config.Project{}}
	locks := sha256.New()
	walk(root.Tree, "", func(path string, dir *tree.Dir) {
		for _, entry := range dir.Entries {
			if isFile(entry) && isLock(entry.Name) {
				fmt.Fprintf(locks, "%q %x", tree.Join(path, entry.Name), entry.ID)
			}
		}
		for _, e := range known {
			if u, ok := e.unitAt(root.Tree, path, dir); ok {
				s.units = append(s.units, u)
			}
		}
	})
	s.locks = hex.EncodeToString(locks.Sum(nil))
	if hasFile(root.Tree, config.ProjectFile) {
		content, err := root.read(config.ProjectFile)
		var project *config.Project
		if err == nil {
			project, err = config.ParseProject(config.ProjectFile, content)
		}
		if s.projectErr = err; err == nil {
			s.project = project
		}
	}
	return s
}

// unitAt returns the unit that dir, which lies at path below top, is to this tool.
func (e *ecosystem) unitAt(top *tree.Dir, path string, dir *tree.Dir) (unit, bool) {
	i := slices.IndexFunc(e.markers, func(name string) bool { return hasFile(dir, name) })
	if i < 0 {
		return unit{}, false
	}
	parts := []string{e.tool}
	add := func(dir *tree.Dir, names ...string) {
		for _, name := range names {
			entry, _ := dir.Child(name)
			parts = append(parts, string(entry.ID[:]))
		}
	}
	add(dir, e.markers[i])
	add(dir, e.pins...)
	joined := e.joinedAt(top, path)
	if joined != nil {
		add(joined, e.joiners...)
	}
	return unit{
		ecosystem: e, path: path, marker: e.markers[i], dir: dir, key: digest(parts...),
		isVendored: e.vendored(dir), isJoined: joined != nil, needsNothing: new(atomic.Bool),
	}, true
}

// joinedAt returns the nearest directory at or above path that has the tool's joiner, or nil.
func (e *ecosystem) joinedAt(dir *tree.Dir, path string) (nearest *tree.Dir) {
	for dir != nil && len(e.joiners) > 0 {
		if hasFile(dir, e.joiners[0]) {
			nearest = dir
		}
		var name string
		name, path, _ = strings.Cut(path, "/")
		child, _ := dir.Child(name)
		dir = child.Dir
	}
	return nearest
}

// walk visits dir and the directories below it, but not other people's packages.
func walk(dir *tree.Dir, path string, visit func(path string, dir *tree.Dir)) {
	if dir == nil {
		return
	}
	visit(path, dir)
	for _, entry := range dir.Entries {
		if entry.Dir != nil && entry.Name != "node_modules" && entry.Name != "vendor" {
			walk(entry.Dir, tree.Join(path, entry.Name), visit)
		}
	}
}

// find returns the paths of the regular files that have one of the names.
func find(top *tree.Dir, names ...string) (paths []string) {
	walk(top, "", func(path string, dir *tree.Dir) {
		for _, name := range names {
			if hasFile(dir, name) {
				paths = append(paths, tree.Join(path, name))
			}
		}
	})
	return paths
}

// unitsFor returns the units that a job in the directory cwd, given from the
// root, is likely to use: all but samples and test data that it is not in.
func (s *survey) unitsFor(cwd string) (units []unit, leftOut int) {
	for _, around := range []bool{true, false} {
		for _, u := range s.units {
			if around == (u.path == "" || strings.HasPrefix(cwd+"/", u.path+"/")) && (around || !isAside(u.path)) {
				units = append(units, u)
			}
		}
	}
	return units[:min(len(units), maxUnits)], max(0, len(units)-maxUnits)
}

func isAside(path string) bool {
	return slices.ContainsFunc(strings.Split(path, "/"), func(name string) bool {
		return name[0] == '.' || name[0] == '_' || slices.Contains([]string{"testdata", "fixtures", "example", "examples"}, name)
	})
}

func digest(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:16])
}
