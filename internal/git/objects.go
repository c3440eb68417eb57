package git

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/cortexkit/ck-motor/internal/tree"
)

// Objects reads a repository's objects: a few small ones from their files, and the rest through git, in a scratch
// repository that borrows them. There git has no remote to fetch from, no grafts, no replace refs and no
// setting of the user's, and what it writes is not in the user's .git. It is for one goroutine at a time.
type Objects struct {
	format  tree.Format
	store   *store
	shallow []tree.ID
	// scratch is made in parent at first use. reader and sizer start at first use too.
	parent, scratch string
	reader, sizer   *batch
}

// Objects opens the repository's objects. History ends at the shallow commits.
func (r *Repo) Objects(shallow []tree.ID) *Objects {
	return &Objects{format: r.Format, store: newStore(r.Format, filepath.Join(r.CommonDir, "objects")), shallow: shallow, parent: r.Scratch}
}

// makeScratch makes the scratch repository, unless that is done.
func (o *Objects) makeScratch() error {
	if o.scratch != "" {
		return nil
	}
	scratch, err := os.MkdirTemp(o.parent, "ck-motor-git-")
	if err != nil {
		return err
	}
	write := func(name string, data []byte) error { return os.WriteFile(filepath.Join(scratch, name), data, 0o600) }
	err = errors.Join(os.Mkdir(filepath.Join(scratch, "objects"), 0o700), os.Mkdir(filepath.Join(scratch, "refs"), 0o700),
		write("HEAD", []byte("ref: refs/heads/none\n")), write("config", []byte(FormatConfig(o.format))))
	if err == nil && len(o.shallow) > 0 {
		err = write("shallow", o.lines("", o.shallow))
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(scratch))
	}
	o.scratch = scratch
	return nil
}

// FormatConfig is the part of a config file that states a repository's format.
func FormatConfig(f tree.Format) string {
	if f == tree.SHA1 {
		return "[core]\n\trepositoryformatversion = 0\n"
	}
	return "[core]\n\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = " + f.String() + "\n"
}

// QuotePath quotes a path as git reads it in a list of alternates.
func QuotePath(path string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(path) + `"`
}

// Close ends the processes and removes the scratch repository.
func (o *Objects) Close() {
	o.reader.stop()
	o.sizer.stop()
	_ = os.RemoveAll(o.scratch) // whoever owns Repo.Scratch clears what is left
}

// command prepares git to run in the scratch repository. If that cannot be made, starting the command says why.
func (o *Objects) command(ctx context.Context, args ...string) *exec.Cmd {
	err := o.makeScratch()
	cmd := Command(ctx, o.scratch, args...)
	cmd.Err = cmp.Or(cmd.Err, err)
	cmd.Env = append(cmd.Env, "GIT_DIR=.", "GIT_ALTERNATE_OBJECT_DIRECTORIES="+QuotePath(o.store.dir),
		"GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_COUNT=0", "GIT_CONFIG_PARAMETERS=")
	return cmd
}

func (o *Objects) lines(prefix string, ids []tree.ID) (out []byte) {
	for _, id := range ids {
		out = append(append(append(out, prefix...), o.format.Hex(id)...), '\n')
	}
	return out
}

// maxUnaided is the most objects that one call reads without git, which is quicker for many since it remembers bases.
const maxUnaided = 16

// Read calls each with the kind and content of every object, in order. The kind
// is "" if the repository lacks the object. The content is valid during the call.
func (o *Objects) Read(ctx context.Context, ids []tree.ID, each func(i int, kind string, content []byte) error) error {
	done := 0
	for ; done < len(ids) && len(ids) <= maxUnaided && o.reader == nil; done++ {
		kind, content, ok := o.store.read(ids[done])
		if !ok {
			break
		}
		if err := each(done, kind, content); err != nil {
			return err
		}
	}
	var content []byte
	return o.ask(ctx, &o.reader, "--batch=%(objecttype) %(objectsize)", ids[done:], func(i int, fields []string) error {
		if i += done; fields == nil {
			return each(i, "", nil)
		}
		size, err := strconv.Atoi(fields[1])
		if err != nil {
			return err
		}
		if cap(content) <= size {
			content = make([]byte, 2*size+1)
		}
		if _, err := io.ReadFull(o.reader.out, content[:size+1]); err != nil {
			return o.reader.failed(err)
		}
		return each(i, fields[0], content[:size])
	})
}

// Size describes how an object is stored.
type Size struct {
	// Kind is "" if the repository lacks the object.
	Kind string
	// Content is the object's length, Stored what it takes on disk.
	Content, Stored int64
	// Base is the object that this one is stored as a delta of, if any.
	Base tree.ID
}

// Sizes describes each object.
func (o *Objects) Sizes(ctx context.Context, ids []tree.ID) ([]Size, error) {
	sizes := make([]Size, len(ids))
	return sizes, o.ask(ctx, &o.sizer, "--batch-check="+sizeFormat, ids, func(i int, fields []string) (err error) {
		if fields != nil {
			sizes[i], err = o.parseSize(fields)
		}
		return err
	})
}

const sizeFormat = "%(objecttype) %(objectsize) %(objectsize:disk) %(deltabase)"

func (o *Objects) parseSize(fields []string) (Size, error) {
	s := Size{Kind: fields[0]}
	var errs [3]error
	s.Content, errs[0] = strconv.ParseInt(fields[1], 10, 64)
	s.Stored, errs[1] = strconv.ParseInt(fields[2], 10, 64)
	s.Base, errs[2] = o.format.Parse(fields[3])
	return s, errors.Join(errs[:]...)
}

// ask puts ids to a cat-file process and calls each with the fields of every
// answer's first line, or nil for a missing object.
func (o *Objects) ask(ctx context.Context, slot **batch, format string, ids []tree.ID, each func(i int, fields []string) error) (err error) {
	if len(ids) == 0 {
		return nil
	}
	if *slot == nil {
		if *slot, err = startBatch(o.command(ctx, "cat-file", format)); err != nil {
			return err
		}
	}
	b := *slot
	written := make(chan struct{})
	go func() {
		defer close(written)
		_, _ = b.in.Write(o.lines("", ids)) // if git has died, reading says so
	}()
	defer func() {
		if err != nil {
			b.stop()
			*slot = nil
		}
		<-written
	}()
	for i := range ids {
		line, err := b.out.ReadString('\n')
		if err != nil {
			return b.failed(err)
		}
		fields := strings.Fields(line)
		if strings.HasSuffix(line, " missing\n") {
			fields = nil
		} else if len(fields) != strings.Count(format, "%") {
			return fmt.Errorf("git cat-file answered %q", line)
		}
		if err := each(i, fields); err != nil {
			return err
		}
	}
	return nil
}

// batch is a running git cat-file.
type batch struct {
	cmd    *exec.Cmd
	in     io.Writer
	out    *bufio.Reader
	stderr bytes.Buffer
}

// startBatch gives cmd a pipe as its input, unless it has one.
func startBatch(cmd *exec.Cmd) (*batch, error) {
	b := &batch{cmd: cmd}
	cmd.Stderr = &b.stderr
	if cmd.Stdin == nil {
		var err error
		if b.in, err = cmd.StdinPipe(); err != nil {
			return nil, err
		}
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, &Error{Verb: "cat-file", Err: err}
	}
	b.out = bufio.NewReaderSize(out, 64<<10)
	return b, nil
}

func (b *batch) stop() {
	if b != nil && b.cmd.ProcessState == nil {
		_ = b.cmd.Process.Kill() // it only reads
		_ = b.cmd.Wait()
	}
}

func (b *batch) failed(err error) error {
	b.stop()
	return &Error{Verb: "cat-file", Message: strings.TrimSpace(b.stderr.String()), Err: err}
}

// Referent returns the object that a tag names, or a commit's tree.
func Referent(f tree.Format, content []byte) (tree.ID, error) {
	line, _, _ := bytes.Cut(content, []byte("\n"))
	_, hex, _ := bytes.Cut(line, []byte(" "))
	return f.Parse(string(hex))
}
