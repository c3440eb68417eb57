package git

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/cortexkit/ck-motor/internal/tree"
)

// Span is the history that Tips reach and Known do not.
type Span struct {
	Tips, Known []tree.ID
	// Gaps says that trees and blobs may be missing, as in a partial clone.
	Gaps bool
}

// Walk calls each with the objects of a span, those of the newest commit first, until it returns false. It reads every
// tree of the commits at the span's edge, and is then several times quicker than Read and Sizes.
func (o *Objects) Walk(ctx context.Context, span Span, each func(Named, Size) bool) error {
	args := []string{"rev-list", "--objects", "--in-commit-order", "--ignore-missing"}
	if span.Gaps {
		args = append(args, "--missing=allow-any")
	}
	var complaint bytes.Buffer
	lister := o.command(ctx, append(args, "--stdin")...)
	lister.Stdin, lister.Stderr = o.revisions(span), &complaint
	lister.Env = append(lister.Env, "GIT_FLUSH=0")
	sizer := o.command(ctx, "cat-file", "--buffer", "--batch-check=%(objectname) "+sizeFormat+" %(rest)")
	list, err := lister.StdoutPipe()
	if err == nil {
		err = lister.Start()
	}
	if err != nil {
		return &Error{Verb: "rev-list", Err: err}
	}
	sizer.Stdin = list
	sized, err := startBatch(sizer)
	whole := false
	if err == nil {
		if whole, err = o.readWalk(sized.out, each); whole {
			err = sized.cmd.Wait()
		}
		if sized.stop(); err != nil {
			err = sized.failed(err)
		}
	}
	if err != nil || !whole {
		_ = lister.Process.Kill() // it only reads
		_ = lister.Wait()
	} else if failure := lister.Wait(); failure != nil {
		err = &Error{Verb: "rev-list", Message: strings.TrimSpace(complaint.String()), Err: failure}
	}
	return cmp.Or(ctx.Err(), err)
}

// readWalk reports whether it read to the end.
func (o *Objects) readWalk(lines *bufio.Reader, each func(Named, Size) bool) (whole bool, err error) {
	for {
		line, err := lines.ReadString('\n')
		if errors.Is(err, io.EOF) {
			return true, nil
		} else if err != nil {
			return false, err
		}
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 6)
		if len(fields) < 6 {
			return false, fmt.Errorf("it answered %q", line)
		}
		id, badID := o.format.Parse(fields[0])
		size, badSize := o.parseSize(fields[1:])
		if err := errors.Join(badID, badSize); err != nil || !each(Named{ID: id, Path: fields[5]}, size) {
			return false, err
		}
	}
}

func (o *Objects) revisions(span Span) io.Reader {
	return bytes.NewReader(append(o.lines("", span.Tips), o.lines("^", span.Known)...))
}

// Commit is a commit and its tree.
type Commit struct{ ID, Tree tree.ID }

// Commits lists, newest first, the commits of a span, and its boundary: those of
// their parents that are known. Tags are followed;
// trees, blobs and IDs that the repository lacks are passed over.
func (o *Objects) Commits(ctx context.Context, span Span) (commits, boundary []Commit, err error) {
	if commits, boundary, ok := o.line(span); ok {
		return commits, boundary, nil
	}
	cmd := o.command(ctx, "rev-list", "--ignore-missing", "--boundary", "--format=%T", "--stdin")
	out, err := run(cmd, "rev-list", o.revisions(span))
	if err != nil {
		return nil, nil, err
	}
	var commit Commit
	list := &commits
	for line := range bytes.Lines(out) {
		text, isHead := strings.CutPrefix(strings.TrimSpace(string(line)), "commit ")
		if isHead {
			list = &commits
			if text[0] == '-' {
				text, list = text[1:], &boundary
			}
			commit.ID, err = o.format.Parse(text)
		} else {
			commit.Tree, err = o.format.Parse(text)
			*list = append(*list, commit)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("git rev-list: %w", err)
		}
	}
	return commits, boundary, nil
}

// line is Commits for the usual span, which needs no git: one tip, and a few commits without a merge that lead from it
// to a known one or, if none is known, to the start of history.
func (o *Objects) line(span Span) (commits, boundary []Commit, ok bool) {
	if len(slices.Compact(slices.Clone(span.Tips))) != 1 {
		return nil, nil, false
	}
	var oldest int64
	for id := span.Tips[0]; len(commits) < maxUnaided; {
		kind, content, ok := o.store.read(id)
		root, err := Referent(o.format, content)
		switch {
		case !ok || kind != "commit" || err != nil:
			return nil, nil, false
		case slices.Contains(span.Known, id) && commits == nil:
			return nil, nil, true
		case slices.Contains(span.Known, id):
			// Whatever else is known may reach some of the line, unless it is a commit older than all of it.
			return commits, []Commit{{id, root}}, !slices.ContainsFunc(span.Known, func(other tree.ID) bool {
				if other == id {
					return false
				}
				kind, content, ok := o.store.read(other)
				return !ok || kind != "commit" || commitTime(content) >= oldest
			})
		}
		commits, oldest = append(commits, Commit{id, root}), commitTime(content)
		// The parents' lines follow the tree's.
		_, content, _ = bytes.Cut(content, []byte("\n"))
		if !bytes.HasPrefix(content, []byte("parent ")) || slices.Contains(o.shallow, id) {
			return commits, nil, len(span.Known) == 0
		}
		id, err = Referent(o.format, content)
		if _, content, _ = bytes.Cut(content, []byte("\n")); err != nil || bytes.HasPrefix(content, []byte("parent ")) {
			break
		}
	}
	return nil, nil, false
}

// commitTime is in seconds, and 0 if it cannot be read.
func commitTime(commit []byte) int64 {
	_, rest, _ := bytes.Cut(commit, []byte("\ncommitter "))
	_, rest, _ = bytes.Cut(rest, []byte("> "))
	rest, _, _ = bytes.Cut(rest, []byte(" "))
	seconds, _ := strconv.ParseInt(string(rest), 10, 64)
	return seconds
}

// Sides lists the commits that only left reaches, and those that only right does.
func (o *Objects) Sides(ctx context.Context, left, right tree.ID) (onlyLeft, onlyRight []tree.ID, err error) {
	if commits, _, ok := o.line(Span{Tips: []tree.ID{right}, Known: []tree.ID{left}}); ok {
		for _, commit := range commits {
			onlyRight = append(onlyRight, commit.ID)
		}
		return nil, onlyRight, nil
	}
	out, err := run(o.command(ctx, "rev-list", "--left-right", o.format.Hex(left)+"..."+o.format.Hex(right)), "rev-list", nil)
	if err != nil {
		return nil, nil, err
	}
	for line := range strings.FieldsSeq(string(out)) {
		id, err := o.format.Parse(line[1:])
		switch {
		case err != nil:
			return nil, nil, fmt.Errorf("git rev-list: %w", err)
		case line[0] == '<':
			onlyLeft = append(onlyLeft, id)
		default:
			onlyRight = append(onlyRight, id)
		}
	}
	return onlyLeft, onlyRight, nil
}
