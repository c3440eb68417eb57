package workspace

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"sync"

	"github.com/cortexkit/ck-motor/internal/tree/disk"
)

const (
	dirPermissions  fs.FileMode = 0o755
	filePermissions fs.FileMode = 0o644
)

// cursor walks a directory that a job has had. It goes one name at a time, through real directories only, so it
// follows no link at all. No job may run there meanwhile.
type cursor struct {
	root *os.Root
	// clearing is shared by the cursors that work at once, and held to remove what stands in a directory's way.
	clearing *sync.Mutex
	path     string
	names    []string
	dirs     []*os.Root
}

// enter opens a directory, and makes it and those above it usable. The result is valid until the next call.
// With create it makes what is not a directory into one; without, that is fs.ErrNotExist.
func (c *cursor) enter(path string, create bool) (*os.Root, error) {
	if path == "" {
		return c.root, nil
	}
	if path == c.path {
		return c.dirs[len(c.dirs)-1], nil
	}
	c.path = ""
	dir, depth := c.root, 0
	for name := range strings.SplitSeq(path, "/") {
		if depth == len(c.names) || c.names[depth] != name {
			c.leave(depth)
			sub, err := c.open(dir, name, create)
			if err != nil {
				return nil, err
			}
			c.names, c.dirs = append(c.names, name), append(c.dirs, sub)
		}
		dir = c.dirs[depth]
		depth++
	}
	c.leave(depth)
	c.path = path
	return dir, nil
}

// leave closes the directories below the given depth.
func (c *cursor) leave(depth int) {
	for _, dir := range c.dirs[depth:] {
		_ = dir.Close() // it was only read
	}
	c.path, c.names, c.dirs = "", c.names[:depth], c.dirs[:depth]
}

func (c *cursor) open(parent *os.Root, name string, create bool) (*os.Root, error) {
	info, err := parent.Lstat(name)
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case err == nil && info.IsDir():
		if disk.HasModes && info.Mode().Perm()&0o700 != 0o700 {
			err = parent.Chmod(name, dirPermissions)
		}
	case err != nil && !missing:
	case !create:
		err = fs.ErrNotExist
	case missing:
		err = makeDir(parent, name)
	default:
		err = c.replaceWithDir(parent, name)
	}
	if err != nil {
		return nil, err
	}
	return parent.OpenRoot(name)
}

// makeDir accepts a directory that another cursor has just made.
func makeDir(parent *os.Root, name string) error {
	if err := parent.Mkdir(name, dirPermissions); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (c *cursor) replaceWithDir(parent *os.Root, name string) error {
	c.clearing.Lock()
	defer c.clearing.Unlock()
	if info, err := parent.Lstat(name); err == nil && !info.IsDir() {
		if err := parent.Remove(name); err != nil {
			return err
		}
	}
	return makeDir(parent, name)
}
