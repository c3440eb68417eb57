package gitdir

import (
	"bytes"
	"errors"
	"io/fs"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
)

// Changed tells what a job did to the root's own HEAD, index and stashes since
// Install, or nil if it left them alone or this Mirror did not install them.
// What cannot be read any more is null.
func (m *Mirror) Changed() *contract.GitStateChange {
	g := m.gits[""]
	if g == nil || g.intact() {
		return nil
	}
	s := g.state
	before := summary{head: s.head}
	if branch, ok := strings.CutPrefix(g.items[gitName+"/HEAD"].content, "ref: "); ok {
		before.branch = strings.TrimSpace(branch)
	}
	after, index := readSummary(s.Format, g.top)
	entries := slices.Collect(s.entries)
	if after == before && index != nil && index.Digest == git.NewIndex(s.Format, entries).Digest {
		return nil
	}
	before.index = indexTree(s.Format, entries)
	if index != nil {
		after.index = indexTree(s.Format, index.Entries)
	}
	if after == before {
		return nil
	}
	hex := func(id tree.ID) *string {
		if id == (tree.ID{}) {
			return nil
		}
		return new(s.Format.Hex(id))
	}
	name := func(branch string) *string {
		if branch == "" {
			return nil
		}
		return new(strings.ToValidUTF8(branch, "\uFFFD"))
	}
	return &contract.GitStateChange{
		HeadBefore: hex(before.head), HeadAfter: hex(after.head),
		RefBefore: name(before.branch), RefAfter: name(after.branch),
		IndexTreeBefore: hex(before.index), IndexTreeAfter: hex(after.index),
		StashCountAfter: after.stashes,
	}
}

// summary is what the terminal record says of a repository. Zero values are unknown or absent.
type summary struct {
	head, index tree.ID
	branch      string
	stashes     uint32
}

// maxRefName bounds the name of a branch in a report.
const maxRefName = 1024

// readSummary reads what a job left in top, all but the index's tree. The index is nil if it is unreadable.
func readSummary(f tree.Format, top string) (s summary, index *git.Index) {
	root, err := os.OpenRoot(top)
	if err != nil {
		return s, nil
	}
	defer root.Close()
	files := jobFiles{root}
	if head, err := git.NewRefs(f, files).Get("HEAD"); err == nil {
		s.head, s.branch = head.ID, head.Target[:min(len(head.Target), maxRefName)]
	}
	log, _ := files.ReadFile("logs/refs/stash")
	s.stashes = uint32(min(bytes.Count(log, []byte("\n")), math.MaxInt32))
	if _, err := files.ReadFile("HEAD"); err == nil {
		index, _ = git.ReadIndex(f, files.ReadFile)
	}
	return s, index
}

// jobFiles reads a .git that a job has had its way with.
type jobFiles struct{ top *os.Root }

// maxJobFile is room for the index of the largest snapshot.
const maxJobFile = 512 << 20

// ReadFile refuses a pipe, which would block, and a file that would exhaust memory.
func (j jobFiles) ReadFile(name string) ([]byte, error) {
	name = gitName + "/" + name
	info, err := j.top.Lstat(name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxJobFile {
		return nil, errors.New(name + " is not a file of git's")
	}
	return j.top.ReadFile(name)
}

// ReadDir is never needed to find HEAD.
func (jobFiles) ReadDir(string) ([]fs.DirEntry, error) { return nil, errors.ErrUnsupported }
