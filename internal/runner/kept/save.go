// Package kept saves the files that a job changed or was asked to return, and serves them to its caller.
package kept

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/tree/disk"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// What is kept with one job: of the files that it was asked to return, and of the others that it changed.
const (
	MaxReturned = 4 * config.GiB
	MaxChanged  = 64 * config.MiB
	MaxFiles    = 100_000
)

// The files in a job's directory. The list is written last, and the data holds the listed files end to end.
const (
	listFile = "kept.list"
	dataFile = "kept.data"
)

// Source is a workspace in which a job has ended.
type Source struct {
	// Dir is the directory on the runner, and Workspace its path on the caller's machine.
	Dir, Workspace string
	Format         tree.Format
	// Before is the snapshot, and After the directory's tree now.
	Before, After *tree.Dir
	// Return holds globs from the workspace's top. One that matches a directory takes all that is in it.
	Return []string
}

// Summary counts the files that Save kept.
type Summary struct {
	Returned, Others int
	// Notes tell the user of globs that matched nothing and files that were not kept.
	Notes []string
}

// Save copies the files into jobDir. It follows no link, and writes nothing if there is nothing to keep.
func Save(jobDir string, from Source) (Summary, error) {
	if from.Before.ID == from.After.ID && len(from.Return) == 0 {
		return Summary{}, nil
	}
	root, err := disk.Open(from.Dir)
	if err != nil {
		return Summary{}, err
	}
	defer root.Close()
	s := &saver{Source: from, root: root, matched: map[string]bool{}}
	for c := range tree.Diff(from.Before, from.After) {
		file := wire.KeptFile{Change: c, Returned: c.Mode != 0 && s.matches(c.Path)}
		if was, _ := from.Before.Lookup(c.Path); was.Mode.IsBlob() {
			file.Was, file.WasMode = was.ID, was.Mode
		}
		s.files = append(s.files, file)
	}
	if len(from.Return) > 0 {
		s.findIgnored(root, "", from.After, from.Return)
	}
	for _, glob := range from.Return {
		if !s.matched[glob] {
			s.note("no file on the runner matches --return %q", glob)
		}
	}
	if len(s.files) == 0 {
		return s.summary, nil
	}
	if err := s.write(jobDir); err != nil {
		_ = os.Remove(filepath.Join(jobDir, dataFile)) // it may be what filled the disk
		return Summary{}, err
	}
	return s.summary, nil
}

type saver struct {
	Source
	root    disk.Dir
	matched map[string]bool
	files   []wire.KeptFile
	summary Summary
}

func (s *saver) note(format string, args ...any) {
	s.summary.Notes = append(s.summary.Notes, fmt.Sprintf(format, args...))
}

// matches reports whether a glob matches the path or a directory above it.
func (s *saver) matches(path string) (found bool) {
	for _, glob := range s.Return {
		if tree.Glob(glob).Covers(path) {
			s.matched[glob], found = true, true
		}
	}
	return found
}

// findIgnored adds the matching files below a directory that the tree does not show. Of the globs, aimed are
// those that take no directory of sources above it whole.
func (s *saver) findIgnored(dir disk.Dir, path string, shown *tree.Dir, aimed []string) {
	if s.holdsSources(path) {
		aimed = slices.DeleteFunc(slices.Clone(aimed), func(glob string) bool { return tree.Glob(glob).CoversAllIn(path) })
	}
	names, err := dir.List()
	if err != nil {
		s.note("cannot look for files to return in %q: %v", path, err)
	}
	slices.Sort(names)
	for _, name := range names {
		st, err := dir.Stat(name)
		if err != nil || st.Kind == disk.Special || tree.CheckName(name) != nil {
			continue
		}
		full := tree.Join(path, name)
		entry, inTree := shown.Child(name)
		switch {
		case st.Kind != disk.Directory:
			if s.matches(full) && !inTree {
				c := tree.Change{Path: full, Mode: modeOf(st), Size: st.Size}
				swept := !slices.ContainsFunc(aimed, func(glob string) bool { return tree.Glob(glob).Covers(full) })
				s.files = append(s.files, wire.KeptFile{Change: c, Ignored: true, Returned: true, Swept: swept})
			}
		case slices.ContainsFunc(s.Return, func(glob string) bool { return tree.Glob(glob).Reaches(full) }):
			sub, err := dir.Sub(name)
			if err != nil {
				s.note("cannot look for files to return in %q: %v", full, err)
				continue
			}
			s.findIgnored(sub, full, entry.Dir, aimed)
			sub.Close()
		}
	}
}

// holdsSources reports whether a directory of the snapshot has more than the placeholders that keep it in git.
func (s *saver) holdsSources(path string) bool {
	if path == "" {
		return true
	}
	sent, _ := s.Before.Lookup(path)
	return sent.Dir != nil && slices.ContainsFunc(sent.Dir.Entries, func(e tree.Entry) bool {
		return e.Name != ".gitignore" && e.Name != ".gitkeep" && e.Name != ".keep"
	})
}

func modeOf(st disk.Stat) tree.Mode {
	switch {
	case st.Kind == disk.Symlink:
		return tree.Link
	case disk.HasModes && st.Permissions&0o100 != 0:
		return tree.Exec
	}
	return tree.File
}

// choose marks the files that are past the limits. Small ones come first, so that one huge file costs no others their place.
func (s *saver) choose() {
	rank := func(f wire.KeptFile) int {
		if f.Returned {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(s.files, func(a, b wire.KeptFile) int {
		return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Change.Size, b.Change.Size))
	})
	if len(s.files) > MaxFiles {
		s.note("%d files were not kept with the job, which keeps at most %d", len(s.files)-MaxFiles, MaxFiles)
		s.files = s.files[:MaxFiles]
	}
	limits := [...]config.Size{MaxReturned, MaxChanged}
	var totals [len(limits)]int64
	for i := range s.files {
		f, class := &s.files[i], rank(s.files[i])
		if totals[class] += f.Change.Size; totals[class] > int64(limits[class]) {
			f.Lost = fmt.Sprintf("it is past the %v that a job keeps of files to return", MaxReturned)
			if !f.Returned {
				f.Lost = fmt.Sprintf("it is past the %v that a job keeps unasked; name it with --return", MaxChanged)
			}
		}
	}
	slices.SortFunc(s.files, func(a, b wire.KeptFile) int { return strings.Compare(a.Change.Path, b.Change.Path) })
}

func (s *saver) write(jobDir string) error {
	s.choose()
	if err := errors.Join(fault.At("kept:before"), os.MkdirAll(jobDir, 0o700)); err != nil {
		return err
	}
	data, err := os.OpenFile(filepath.Join(jobDir, dataFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer data.Close()
	out := bufio.NewWriterSize(data, 256<<10)
	var lost []*wire.KeptFile
	for i := range s.files {
		f := &s.files[i]
		if f.Change.Mode != 0 && f.Lost == "" {
			if err := s.copy(out, f); err != nil {
				return fmt.Errorf("%q: %w", f.Change.Path, err)
			}
		}
		switch {
		case f.Lost != "":
			lost = append(lost, f)
		case f.Returned:
			s.summary.Returned++
		case f.Change.Mode != 0:
			s.summary.Others++
		}
	}
	if len(lost) > 0 {
		s.note("%d of the job's files were not kept; the first is %q: %s", len(lost), lost[0].Change.Path, lost[0].Lost)
	}
	list, err := wire.Marshal(wire.Kept{Workspace: s.Workspace, Format: s.Format, Files: s.files})
	if err = errors.Join(err, out.Flush()); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(jobDir, listFile), list, 0o600)
}

// copy appends a file to the data and sets its ID, or marks it lost if it cannot be opened.
func (s *saver) copy(out io.Writer, f *wire.KeptFile) error {
	body, release, err := s.open(s.root, f.Change.Path, f.Change.Mode)
	if err != nil {
		f.Lost = fmt.Sprintf("it cannot be read: %v", err)
		return nil
	}
	defer release()
	hash := s.Format.NewHash("blob", body.Size())
	_, err = io.CopyN(io.MultiWriter(out, hash), body, body.Size())
	f.Change.ID, f.Change.Size = hash.ID(), body.Size()
	return err
}

func (s *saver) open(dir disk.Dir, path string, mode tree.Mode) (body *io.SectionReader, release func(), err error) {
	if name, rest, deeper := strings.Cut(path, "/"); deeper {
		sub, err := dir.Sub(name)
		if err != nil {
			return nil, nil, err
		}
		defer sub.Close()
		return s.open(sub, rest, mode)
	}
	if mode == tree.Link {
		target, err := dir.Readlink(path)
		return io.NewSectionReader(strings.NewReader(string(target)), 0, int64(len(target))), func() {}, err
	}
	file, st, err := dir.File(path)
	return io.NewSectionReader(file, 0, st.Size), file.Close, err
}
