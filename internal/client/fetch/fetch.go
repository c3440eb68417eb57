// Package fetch brings a job's files back into the caller's checkout. It writes nothing in a git directory, outside
// the checkout or through a link, deletes nothing, and never replaces what the user has changed since the job was sent.
package fetch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Target is the checkout that a job came from.
type Target struct {
	Dir string
	// GitDirs are its git directories, which may be inside it under any name.
	GitDirs []string
	// Submitted is when the job was sent. An ignored file that has changed since then is the user's.
	Submitted time.Time
	// ReturnedOnly leaves out the files that the job changed but was not asked to return.
	ReturnedOnly bool
}

// Result says what became of each of a job's files. Paths start at Dir.
type Result struct {
	Dir     string
	Written []tree.Change
	// Same holds the files that were here already as the job left them.
	Same    []string
	Skipped []Skipped
}

// Skipped is a file that was not brought back.
type Skipped struct {
	Path, Why string
	// Deleted marks a file that the job deleted and that is still here.
	Deleted bool
}

// obstacle is a reason to skip one file and go on with the others.
type obstacle string

func (o obstacle) Error() string { return string(o) }

// Receive reads the answer to a wire.Fetch, and writes the files. The Result is valid after an error too.
// Each file is replaced in one step, and only after its bytes have been checked.
func Receive(conn *wire.Conn, to Target) (Result, error) {
	result := Result{Dir: to.Dir}
	kept, err := wire.Expect[wire.Kept](conn)
	if err != nil || len(kept.Files) == 0 {
		return result, err
	}
	root, err := os.OpenRoot(to.Dir)
	if err != nil {
		return result, err
	}
	defer root.Close()
	c := &checkout{root: root, format: kept.Format, submitted: to.Submitted, unasked: to.ReturnedOnly}
	for _, dir := range to.GitDirs {
		info, err := os.Stat(dir)
		if err != nil {
			return result, err
		}
		c.gitDirs = append(c.gitDirs, info)
	}

	var pick wire.Pick
	var found []local
	for i, file := range kept.Files {
		if to.ReturnedOnly && !file.Returned {
			continue
		}
		content, ahead := kept.Ahead[i]
		switch here, same, err := c.judge(file); {
		case err != nil:
			result.Skipped = append(result.Skipped, Skipped{file.Change.Path, err.Error(), file.Change.Mode == 0})
		case !same && ahead:
			result.note(file.Change, c.write(file, here, bytes.NewReader(content)))
		case !same:
			pick.Files, found = append(pick.Files, i), append(found, here)
		case file.Change.Mode != 0:
			result.Same = append(result.Same, file.Change.Path)
		}
	}
	if err := conn.Send(pick); err != nil {
		return result, err
	}
	for n, i := range pick.Files {
		file := kept.Files[i].Change
		in := &body{conn: conn, left: file.Size}
		err := c.write(kept.Files[i], found[n], in)
		if _, broken := io.Copy(io.Discard, in); broken != nil {
			return result, fmt.Errorf("fetching %q: %w", file.Path, broken)
		}
		result.note(file, err)
	}
	return result, nil
}

// note records how the writing of a file ended.
func (r *Result) note(file tree.Change, err error) {
	if err != nil {
		r.Skipped = append(r.Skipped, Skipped{Path: file.Path, Why: err.Error()})
	} else {
		r.Written = append(r.Written, file)
	}
}

// body reads one file's frames. Its first error stays.
type body struct {
	conn    *wire.Conn
	left    int64
	pending []byte
	err     error
}

func (b *body) Read(p []byte) (int, error) {
	for len(b.pending) == 0 {
		if b.err != nil {
			return 0, b.err
		}
		if b.left <= 0 {
			return 0, io.EOF
		}
		b.err = b.next()
	}
	n := copy(p, b.pending)
	b.pending = b.pending[n:]
	return n, nil
}

func (b *body) next() error {
	frame, err := b.conn.Read()
	switch {
	case errors.Is(err, io.EOF):
		return io.ErrUnexpectedEOF
	case err != nil:
		return err
	case frame.Kind != wire.KindData:
		return errors.Join(errors.New("the runner stopped sending"), frame.Decode(&wire.Done{}))
	case int64(len(frame.Body)) > b.left:
		return errors.New("the runner sent more than the file holds")
	}
	b.pending, b.left = frame.Body, b.left-int64(len(frame.Body))
	return nil
}
