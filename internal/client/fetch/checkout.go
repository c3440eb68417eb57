package fetch

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/tree/disk"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	errEdited  obstacle = "it has changed here since the job was sent"
	errDamaged obstacle = "the runner's copy is damaged; run the job again"
	// maxTarget bounds a link's target, which is held in memory.
	maxTarget = 4096
)

type checkout struct {
	root      *os.Root
	gitDirs   []fs.FileInfo
	format    tree.Format
	submitted time.Time
	// unasked is set when files come back by themselves, and not for a fetch.
	unasked bool
}

// mark is left on an ignored file that came back. While the file has that ID and path it is a job's, and not the user's.
type mark struct {
	ID   tree.ID
	Path [sha256.Size]byte
	// Submitted is when that job was sent, in Unix nanoseconds.
	Submitted int64
}

// local is what is at a path now. The zero value is nothing.
type local struct{ disk.Stat }

func (l local) mode() tree.Mode {
	switch {
	case l.Kind == disk.Symlink:
		return tree.Link
	case l.Permissions&0o100 != 0:
		return tree.Exec
	}
	return tree.File
}

// parent opens the directory that holds path, through real directories only. Without create, one that is missing is
// fs.ErrNotExist.
func (c *checkout) parent(path string, create bool) (dir *os.Root, name string, err error) {
	if err := tree.CheckPath(path); err != nil {
		return nil, "", err
	}
	dir, err = c.root.OpenRoot(".")
	for name = path; err == nil; {
		first, rest, deeper := strings.Cut(name, "/")
		// A file system may know ".git" by other spellings.
		info, _ := dir.Lstat(first)
		dotGit, _ := dir.Lstat(".git")
		if slices.ContainsFunc(append(slices.Clip(c.gitDirs), dotGit), func(g fs.FileInfo) bool { return os.SameFile(g, info) }) {
			return nil, "", errors.Join(obstacle("it would land in a git directory"), dir.Close())
		}
		if !deeper {
			return dir, name, nil
		}
		if info == nil && create {
			err = dir.Mkdir(first, 0o777)
		} else if info != nil && !info.IsDir() {
			err = obstacle(fmt.Sprintf("%q is a link or a file here, not a directory", path[:len(path)-len(rest)-1]))
		}
		above := dir
		if err == nil {
			dir, err = above.OpenRoot(first)
		}
		_ = above.Close() // it was only read
		name = rest
	}
	return nil, "", err
}

// look describes what is at a name, and with hash gives its ID too.
func (c *checkout) look(parent *os.Root, name string, hash bool) (here local, id tree.ID, err error) {
	dir, err := disk.Open(parent.Name())
	if err != nil {
		return here, id, err
	}
	defer dir.Close()
	switch here.Stat, err = dir.Stat(name); {
	case errors.Is(err, fs.ErrNotExist):
		return local{}, id, nil
	case err != nil || !hash:
		return here, id, err
	case here.Kind == disk.Symlink:
		target, err := dir.Readlink(name)
		return here, c.format.Sum("blob", target), err
	case here.Kind != disk.Regular:
		return here, id, obstacle("it is not a file here")
	}
	file, _, err := dir.File(name)
	if err != nil {
		return here, id, err
	}
	defer file.Close()
	sum := c.format.NewHash("blob", here.Size)
	_, err = io.Copy(sum, io.NewSectionReader(file, 0, here.Size))
	return here, sum.ID(), err
}

// judge returns what a file would replace, or that it is here already, or why it may not come.
func (c *checkout) judge(file wire.KeptFile) (here local, same bool, err error) {
	var id tree.ID
	dir, name, err := c.parent(file.Change.Path, false)
	if err == nil {
		here, id, err = c.look(dir, name, true)
		_ = dir.Close() // it was only read
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	switch absent := here.Kind == 0; {
	case err != nil:
	case file.Change.Mode == 0 && absent, !absent && id == file.Change.ID && here.mode() == file.Change.Mode:
		same = true
	case file.Change.Mode == 0:
		err = obstacle("the job deleted it, and motor deletes nothing here")
	case file.Lost != "":
		err = obstacle(file.Lost)
	case absent && file.WasMode != 0 && (c.unasked || !file.Returned):
		err = obstacle("it has been deleted here since the job was sent")
	case absent, id == file.Was && here.mode() == file.WasMode:
	case file.Ignored:
		err = c.judgeIgnored(file, here, id)
	default:
		err = errEdited
	}
	return here, same, err
}

// judgeIgnored says why a file that the job never saw may not be replaced.
func (c *checkout) judgeIgnored(file wire.KeptFile, here local, id tree.ID) error {
	left := readMark(filepath.Join(c.root.Name(), file.Change.Path))
	switch ours := left.ID == id && left.Path == sha256.Sum256([]byte(file.Change.Path)); {
	case ours && left.Submitted <= c.submitted.UnixNano():
	case here.Changed >= c.submitted.UnixNano():
		return errEdited
	case file.Swept && !ours:
		return obstacle("git ignores it, so yours may be the only copy; to replace it, name it in --return")
	}
	return nil
}

// write puts a file in the place of what judge found.
func (c *checkout) write(kept wire.KeptFile, found local, content io.Reader) error {
	file := kept.Change
	dir, name, err := c.parent(file.Path, true)
	if err != nil {
		return err
	}
	defer dir.Close()
	draft := ".ck-motor-" + rand.Text()
	sum := c.format.NewHash("blob", file.Size)
	if file.Mode == tree.Link {
		var target []byte
		if target, err = io.ReadAll(io.LimitReader(io.TeeReader(content, sum), maxTarget)); err == nil {
			err = dir.Symlink(string(target), draft)
		}
	} else {
		err = writeFile(dir, draft, file.Mode, found, io.TeeReader(content, sum))
	}
	if err == nil && sum.ID() != file.ID {
		err = errDamaged
	}
	if err == nil && kept.Ignored {
		mark{file.ID, sha256.Sum256([]byte(file.Path)), c.submitted.UnixNano()}.write(filepath.Join(dir.Name(), draft))
	}
	if err == nil {
		var now local
		if now, _, err = c.look(dir, name, false); err == nil && now != found {
			err = errEdited
		}
	}
	if err == nil {
		err = dir.Rename(draft, name)
	}
	if err != nil {
		_ = dir.Remove(draft) // it may never have been made
	}
	return err
}

// writeFile keeps the permissions of the file that the new one will replace, but for the right to execute.
func writeFile(dir *os.Root, name string, mode tree.Mode, old local, content io.Reader) error {
	permissions := fs.FileMode(0o666)
	if old.Kind == disk.Regular {
		permissions &= fs.FileMode(old.Permissions)
	}
	if mode == tree.Exec {
		permissions |= permissions & 0o444 >> 2
	}
	f, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, permissions)
	if err != nil {
		return err
	}
	if _, err = io.Copy(f, content); err == nil && old.Kind == disk.Regular {
		err = f.Chmod(permissions)
	}
	return errors.Join(err, f.Close())
}
