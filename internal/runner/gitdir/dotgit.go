package gitdir

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/runner/scrub"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/tree/disk"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	dirMode  = 0o755
	fileMode = 0o644

	gitName   = ".git"
	indexName = gitName + "/index"
)

// dotGit is the .git of one repository in a workspace, as it was last written.
type dotGit struct {
	top     string
	state   *state
	objects string
	// items has every file and directory, by its slashed path from top.
	items map[string]*item
	// young is set while many files are no older than the index: the root as it
	// was then, and the latest second in which one of them was modified.
	young struct {
		root   *tree.Dir
		second int64
	}
}

type item struct {
	isDir bool
	// content is not kept for the index.
	content string
	// stat is zero until the item is in place.
	stat disk.Stat
}

// intact reports whether no one has written in the .git.
func (g *dotGit) intact() bool {
	// Walking the workspace's long path for each item would take most of the time.
	top, err := disk.Open(g.top)
	if err != nil {
		return false
	}
	defer top.Close()
	for name, it := range g.items {
		if now, err := top.Stat(filepath.FromSlash(name)); err != nil || now != it.stat {
			return false
		}
	}
	return true
}

func (g *dotGit) stat(name string) (disk.Stat, error) { return disk.StatPath(g.top + "/" + name) }

// write makes the .git what s says. A file that is right already keeps its
// times, since builds watch HEAD and the refs.
func (g *dotGit) write(top *os.Root, s *state, objects string, index func() ([]byte, error)) error {
	want := layout(s, objects)
	if err := g.prune(top, gitName, want); err != nil {
		return err
	}
	names := slices.Sorted(maps.Keys(want))
	for _, name := range names {
		var err error
		switch it := want[name]; {
		case it.stat.Kind != 0:
		case it.isDir:
			err = top.Mkdir(name, dirMode)
		case name == indexName:
			var data []byte
			if data, err = index(); err == nil {
				err = top.WriteFile(name, data, fileMode)
			}
		default:
			err = top.WriteFile(name, []byte(it.content), fileMode)
		}
		if err != nil {
			return err
		}
	}
	// The kernel stamps files from a coarse clock, so a job's write could leave
	// the times as they are. It cannot repeat a time from the fine one. The index
	// keeps its own, which git compares with the files', and is only ever replaced.
	now := time.Now()
	for _, name := range names {
		it := want[name]
		if it.stat.Kind != 0 && !it.isDir {
			continue
		}
		var err error
		if name != indexName {
			err = top.Chtimes(name, now, now)
		}
		if err == nil {
			it.stat, err = g.stat(name)
		}
		if err != nil {
			return err
		}
	}
	g.state, g.objects, g.items = s, objects, want
	return nil
}

// prune removes all at and below name that is not as wanted, and sets the stat of what stays.
func (g *dotGit) prune(top *os.Root, name string, want map[string]*item) error {
	info, err := top.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	it, was := want[name], g.items[name]
	if it == nil || was == nil || !info.IsDir() && !info.Mode().IsRegular() {
		return scrub.Remove(top, name)
	}
	switch stat, err := g.stat(name); {
	case err != nil:
		return err
	case it.isDir != info.IsDir() || stat.Permissions != was.stat.Permissions:
	case it.isDir:
		it.stat = stat
		entries, err := fs.ReadDir(top.FS(), name)
		for i := 0; i < len(entries) && err == nil; i++ {
			err = g.prune(top, name+"/"+entries[i].Name(), want)
		}
		return err
	case it.content == was.content && stat == was.stat:
		it.stat = stat
		return nil
	}
	return scrub.Remove(top, name)
}

// layout lists what a .git holds.
func layout(s *state, objects string) map[string]*item {
	items := map[string]*item{}
	add := func(name string, it item) {
		name = gitName + "/" + name
		items[name] = &it
		for name = path.Dir(name); name != "." && items[name] == nil; name = path.Dir(name) {
			items[name] = &item{isDir: true}
		}
	}
	for _, file := range s.files {
		if file.Name == "config" {
			file.Content += runnerConfig(s)
		}
		if tree.CheckPath(file.Name) == nil && holdable(file.Name) {
			add(file.Name, item{content: file.Content})
		}
	}
	var packed, clean strings.Builder
	for _, ref := range s.refs {
		// Branches are files, because build scripts name them as inputs; tags are too many.
		if hex := s.Format.Hex(ref.ID); strings.HasPrefix(ref.Name, "refs/heads/") && holdable(ref.Name) {
			add(ref.Name, item{content: hex + "\n"})
		} else {
			packed.WriteString(hex + " " + ref.Name + "\n")
		}
	}
	add("packed-refs", item{content: "# pack-refs with: sorted \n" + packed.String()})
	for _, e := range s.exceptions {
		if e.Clean != (tree.ID{}) {
			clean.WriteString(s.Format.Hex(e.Clean) + " " + s.Format.Hex(e.ID) + "\n")
		}
	}
	if clean.Len() > 0 {
		add(wire.GitCleanList, item{content: clean.String()})
	}
	add("objects/info/alternates", item{content: objects + "\n"})
	add("refs/heads", item{isDir: true})
	// Not the real content, but what decides whether the index is to be written again.
	add("index", item{content: string(s.Digest[:])})
	return items
}

// holdable reports whether a file on this system can have the name.
func holdable(name string) bool {
	_, err := filepath.Localize(name)
	return err == nil && !strings.ContainsAny(name, `"<>|`)
}

// runnerConfig follows the caller's settings, and so overrides them.
func runnerConfig(s *state) string {
	config := git.FormatConfig(s.Format) + "[core]\n\tbare = false\n[gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n"
	if s.partial {
		// Git tries to fetch a missing object from this path, and so names it. Else it may say that the file never existed.
		config += "[extensions]\n\tpartialclone = history-that-motor-did-not-send\n"
	}
	if runtime.GOOS == "windows" {
		config += "[core]\n\tfilemode = false\n\tcheckstat = minimal\n\tlongpaths = true\n"
	}
	return config
}
