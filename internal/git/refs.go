package git

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/cortexkit/ck-motor/internal/tree"
)

// maxSymbolic is git's own limit on a chain of symbolic refs.
const maxSymbolic = 5

// Ref is a ref, followed to its end.
type Ref struct {
	Name string
	// Target is the ref at the end of the chain, if this one is symbolic.
	Target string
	// ID is zero if the ref, or its target, does not exist.
	ID tree.ID
}

// Exists reports whether the ref names an object.
func (r Ref) Exists() bool { return r.ID != tree.ID{} }

// RefFiles is the part of a git directory that holds refs, by slashed names.
type RefFiles interface {
	ReadFile(name string) ([]byte, error)
	ReadDir(name string) ([]fs.DirEntry, error)
}

// Refs reads the refs of one git directory, once: make another to see changes.
type Refs struct {
	format tree.Format
	files  RefFiles
	packed []byte
	loaded bool
}

// NewRefs reads refs that are stored as files.
func NewRefs(f tree.Format, files RefFiles) *Refs { return &Refs{format: f, files: files} }

// Refs reads the checkout's refs, and notes in seen the files that it relies
// on. Only a reftable repository needs git for that.
func (r *Repo) Refs(ctx context.Context, config *Config, seen *Stamps) (*Refs, error) {
	if config.Get("extensions.refstorage") != "reftable" {
		return NewRefs(r.Format, checkoutRefs{r, seen}), nil
	}
	for _, dir := range []string{r.Dir, r.CommonDir} {
		seen.Add(filepath.Join(dir, "reftable", "tables.list"))
	}
	listed, err := listRefs(ctx, r.Top)
	return NewRefs(r.Format, listed), err
}

// Get looks up a ref by its full name.
func (r *Refs) Get(name string) (Ref, error) {
	ref := Ref{Name: name}
	for range maxSymbolic {
		if !fs.ValidPath(name) {
			return ref, nil
		}
		data, err := r.files.ReadFile(name)
		if Absent(err) {
			ref.ID, err = r.findPacked(name)
			return ref, err
		}
		if err != nil {
			return ref, err
		}
		text := strings.TrimSpace(string(data))
		if target, ok := strings.CutPrefix(text, "ref:"); ok {
			name = strings.TrimSpace(target)
			ref.Target = name
			continue
		}
		if ref.ID, err = r.format.Parse(text[:min(len(text), 2*r.format.Size())]); err != nil {
			return ref, fmt.Errorf("the ref %s is %w", name, ErrBrokenRef)
		}
		return ref, nil
	}
	return ref, fmt.Errorf("the ref %s is %w", ref.Name, ErrBrokenRef)
}

// ErrBrokenRef means that a ref's file holds no ID, or that it leads round in a circle.
var ErrBrokenRef = errors.New("broken")

// Absent reports whether err means that there is no file by that name.
func Absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.EISDIR)
}

// List returns the refs below dir, such as "refs/tags", sorted by name. Like
// git, it passes over broken ones.
func (r *Refs) List(dir string) ([]Ref, error) {
	refs, err := r.appendLoose(nil, dir)
	if err != nil {
		return nil, err
	}
	if err := r.loadPacked(); err != nil {
		return nil, err
	}
	prefix := []byte(dir + "/")
	for hex, name := range r.packedLines() {
		if bytes.HasPrefix(name, prefix) {
			id, _ := r.format.Parse(string(hex))
			refs = append(refs, Ref{Name: string(name), ID: id})
		}
	}
	slices.SortStableFunc(refs, func(a, b Ref) int { return strings.Compare(a.Name, b.Name) })
	refs = slices.CompactFunc(refs, func(a, b Ref) bool { return a.Name == b.Name })
	return slices.DeleteFunc(refs, func(ref Ref) bool { return !ref.Exists() }), nil
}

func (r *Refs) appendLoose(refs []Ref, dir string) ([]Ref, error) {
	entries, err := r.files.ReadDir(dir)
	if err != nil && !Absent(err) {
		return nil, err
	}
	for _, entry := range entries {
		switch name := dir + "/" + entry.Name(); {
		case entry.IsDir():
			if refs, err = r.appendLoose(refs, name); err != nil {
				return nil, err
			}
		case entry.Name()[0] != '.' && !strings.HasSuffix(name, ".lock"):
			ref, err := r.Get(name)
			if err != nil && !errors.Is(err, ErrBrokenRef) {
				return nil, err
			}
			refs = append(refs, ref)
		}
	}
	return refs, nil
}

func (r *Refs) loadPacked() error {
	if r.loaded {
		return nil
	}
	data, err := r.files.ReadFile("packed-refs")
	if err != nil && !Absent(err) {
		return err
	}
	r.packed, r.loaded = data, true
	return nil
}

func (r *Refs) packedLines() iter.Seq2[[]byte, []byte] {
	return func(yield func(hex, name []byte) bool) {
		width := 2 * r.format.Size()
		for line := range bytes.Lines(r.packed) {
			if len(line) > width+1 && line[0] != '#' && line[width] == ' ' &&
				!yield(line[:width], bytes.TrimSuffix(line[width+1:], []byte("\n"))) {
				return
			}
		}
	}
}

func (r *Refs) findPacked(name string) (tree.ID, error) {
	if !strings.HasPrefix(name, "refs/") {
		return tree.ID{}, nil
	}
	if err := r.loadPacked(); err != nil {
		return tree.ID{}, err
	}
	width := 2 * r.format.Size()
	at := bytes.Index(r.packed, []byte(" "+name+"\n"))
	if at < width {
		return tree.ID{}, nil
	}
	id, err := r.format.Parse(string(r.packed[at-width : at]))
	if err != nil {
		return id, fmt.Errorf("the ref %s is %w", name, ErrBrokenRef)
	}
	return id, nil
}

// checkoutRefs finds each ref in the directory where gitrepository-layout(5) puts it.
type checkoutRefs struct {
	repo *Repo
	seen *Stamps
}

func (c checkoutRefs) path(name string) string {
	if name == "packed-refs" || strings.HasPrefix(name, "refs/") && !strings.HasPrefix(name, "refs/bisect") &&
		!strings.HasPrefix(name, "refs/worktree") && !strings.HasPrefix(name, "refs/rewritten") {
		return filepath.Join(c.repo.CommonDir, name)
	}
	return filepath.Join(c.repo.Dir, name)
}

// ReadFile leaves a ref in a listed directory to that directory's stamp, since
// git replaces a ref by renaming.
func (c checkoutRefs) ReadFile(name string) ([]byte, error) {
	file := c.path(name)
	if _, listed := c.seen.files[filepath.Dir(file)]; !listed || name == "HEAD" {
		c.seen.Add(file)
	}
	if name == "HEAD" { // core.preferSymlinkRefs
		if target, err := os.Readlink(file); err == nil && strings.HasPrefix(target, "refs/") {
			return []byte("ref: " + target), nil
		}
	}
	return os.ReadFile(file)
}

func (c checkoutRefs) ReadDir(name string) ([]fs.DirEntry, error) {
	return c.seen.ReadDir(c.path(name))
}

// listedRefs holds git's own listing of refs in the shape of their files.
type listedRefs map[string][]byte

func listRefs(ctx context.Context, dir string) (listedRefs, error) {
	out, err := Output(ctx, dir, "for-each-ref", "--include-root-refs", "--format=%(objectname) %(refname) %(symref)")
	if err != nil {
		return nil, err
	}
	listed := listedRefs{}
	for line := range strings.Lines(string(out)) {
		switch fields := strings.Fields(line); {
		case len(fields) == 3:
			listed[fields[1]] = []byte("ref: " + fields[2])
		case len(fields) == 2 && path.Dir(fields[1]) == ".":
			listed[fields[1]] = []byte(fields[0])
		case len(fields) == 2:
			listed["packed-refs"] = fmt.Appendf(listed["packed-refs"], "%s %s\n", fields[0], fields[1])
		}
	}
	if listed["HEAD"] == nil { // no commit yet
		if out, err = Output(ctx, dir, "symbolic-ref", "HEAD"); err != nil {
			return nil, err
		}
		listed["HEAD"] = append([]byte("ref: "), out...)
	}
	if !bytes.HasPrefix(listed["HEAD"], []byte("ref:")) {
		listed["logs/HEAD"], err = Output(ctx, dir, "log", "--walk-reflogs", "-1", "--no-show-signature",
			"--grep-reflog=^checkout: moving from ", "--format=%H %H%x09%gs", "HEAD", "--")
	}
	return listed, err
}

func (l listedRefs) ReadFile(name string) ([]byte, error) {
	if data, ok := l[name]; ok {
		return data, nil
	}
	return nil, fs.ErrNotExist
}

func (listedRefs) ReadDir(string) ([]fs.DirEntry, error) { return nil, nil }

// LastCheckout finds in HEAD's log where the last checkout or switch went: the
// commit, and the name that the user gave it. Git status names a detached HEAD so.
func (r *Refs) LastCheckout() (id tree.ID, name string, ok bool) {
	log, _ := r.files.ReadFile("logs/HEAD") // without a log git says less, too
	at := bytes.LastIndex(log, []byte("\tcheckout: moving from "))
	if at < 0 {
		return id, "", false
	}
	ids := bytes.Fields(log[bytes.LastIndexByte(log[:at], '\n')+1 : at])
	message, _, _ := strings.Cut(string(log[at:]), "\n")
	if _, name, ok = strings.Cut(message, " to "); !ok || len(ids) < 2 {
		return id, "", false
	}
	id, err := r.format.Parse(string(ids[1]))
	return id, name, err == nil
}
