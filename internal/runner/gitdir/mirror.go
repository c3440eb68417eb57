package gitdir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/cortexkit/ck-motor/internal/durable"
	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/runner/scrub"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Mirror keeps every .git in one root of a workspace: its own and its submodules'.
// It is for one goroutine at a time, and no job may be running during a call.
type Mirror struct {
	dir, record string
	// gits is by the repository's path; nil until the first Install.
	gits map[string]*dotGit
	// recorded is what the record lists: the submodules that may have a .git.
	recorded []string
}

// NewMirror manages the root at dir. record is a file of its own, out of the job's sight.
func NewMirror(dir, record string) *Mirror { return &Mirror{dir: dir, record: record} }

// Install makes each .git what the pinned snapshot's root has, and removes those
// of submodules that are gone. If nothing differs it only takes a few stats.
func (m *Mirror) Install(ctx context.Context, pinned *Pinned, root int, files Files) error {
	in := pinned.roots[root]
	if err := in.wait(); err != nil {
		return err
	}
	if err := m.removeStale(in.checkout); err != nil {
		return fmt.Errorf("remove the .git of a former submodule: %w", err)
	}
	for _, s := range in.checkout.states {
		g := m.gits[s.Path]
		if g == nil {
			g = &dotGit{top: filepath.Join(m.dir, s.Path)}
			m.gits[s.Path] = g
		}
		objects := path.Join(filepath.ToSlash(in.repo.guestDir()), s.Format.String())
		if g.state != nil && g.state.Digest == s.Digest && g.objects == objects && g.intact() {
			g.state = s
			if err := g.ripenIndex(files.Tree); err != nil {
				return err
			}
			continue
		}
		// Git complains of an alternate that is absent, as it is before the first object.
		err := os.MkdirAll(in.repo.packDir(s.Format), 0o700)
		if err == nil {
			err = m.write(g, s, objects, func() (data []byte, err error) {
				data, g.young.second, err = s.index(ctx, files)
				if g.young.root = nil; g.young.second != 0 {
					g.young.root = files.Tree
				}
				return data, err
			})
		}
		if err != nil {
			delete(m.gits, s.Path)
			return fmt.Errorf("write %s: %w", path.Join(in.key.path, s.Path, ".git"), err)
		}
	}
	return nil
}

func (m *Mirror) write(g *dotGit, s *state, objects string, index func() ([]byte, error)) error {
	root, err := os.OpenRoot(m.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	// A submodule with no files has no directory yet.
	own := path.Join(".", s.Path)
	if err := root.MkdirAll(own, dirMode); err != nil {
		return err
	}
	top, err := root.OpenRoot(own)
	if err != nil {
		return err
	}
	defer top.Close()
	return g.write(top, s, objects, index)
}

// removeStale removes the .git of each former submodule, and records the present ones before they are written.
func (m *Mirror) removeStale(c *checkout) error {
	if m.gits == nil {
		data, err := os.ReadFile(m.record)
		if err == nil {
			err = wire.Unmarshal(data, &m.recorded)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		m.gits = map[string]*dotGit{}
	}
	submodules := c.states[1:]
	if slices.EqualFunc(submodules, m.recorded, func(s *state, path string) bool { return s.Path == path }) {
		return nil
	}
	var present []string
	for _, s := range submodules {
		present = append(present, s.Path)
	}
	for _, former := range m.recorded {
		if !slices.Contains(present, former) {
			delete(m.gits, former)
			if err := m.removeGit(former); err != nil {
				return err
			}
		}
	}
	data, err := wire.Marshal(present)
	if err != nil {
		return err
	}
	if err := durable.WriteFile(m.record, data); err != nil {
		return err
	}
	m.recorded = present
	return nil
}

// removeGit removes the .git in dir, unless dir is gone or has become a link.
func (m *Mirror) removeGit(dir string) error {
	root, err := os.OpenRoot(m.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for i, c := range dir + "/" {
		if c != '/' {
			continue
		}
		if info, err := root.Lstat(dir[:i]); git.Absent(err) || err == nil && !info.IsDir() {
			return nil
		}
	}
	return scrub.Remove(root, dir+"/.git")
}
