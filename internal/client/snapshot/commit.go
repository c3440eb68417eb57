package snapshot

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/client/history"
	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/tree/ignore"
)

// captureCommit captures a revision as it is stored: no filter is run, and
// submodules are empty.
func (c *checkout) captureCommit(ctx context.Context, ask request) (*Root, error) {
	repo := c.main.git
	out, err := git.Output(ctx, c.top, "rev-parse", "--verify", "--end-of-options", ask.commit+"^{commit}")
	if err != nil {
		return nil, fmt.Errorf("%q is not a commit of %s (%w); fetch it or name another", ask.commit, c.top, err)
	}
	commit, err := repo.Format.Parse(strings.TrimSpace(string(out)))
	if err != nil {
		return nil, fmt.Errorf("%q is not one commit: %w", ask.commit, err)
	}
	listing, err := git.Output(ctx, c.top, "ls-tree", "-r", "-l", "-z", repo.Format.Hex(commit))
	if err != nil {
		return nil, fmt.Errorf("cannot list the files of %s (%w); in a partial clone, check it out once to fetch them", ask.commit, err)
	}
	files, submodules, err := parseListing(repo.Format, string(listing))
	if err != nil {
		return nil, fmt.Errorf("commit %s: %w", ask.commit, err)
	}
	if err := c.main.updateSource(ctx); err != nil {
		return nil, err
	}
	// A tracker of its own leaves the checkout's warm.
	state, err := history.NewTracker(repo, "").Capture(ctx, history.Input{Tree: files, Budget: int64(ask.settings.HistoryBudget), Commit: commit})
	if err != nil {
		return nil, err
	}
	root := c.newRoot(files, []ignore.Source{c.main.source})
	root.EmptyDirs, root.Repos, root.stored = submodules, []*history.State{state}, c.objects.open
	return root, nil
}

// parseListing reads the output of git ls-tree -r -l -z.
func parseListing(format tree.Format, listing string) (files *tree.Dir, submodules []string, err error) {
	var changes []tree.Change
	for line := range strings.FieldsFuncSeq(listing, func(r rune) bool { return r == 0 }) {
		head, path, _ := strings.Cut(line, "\t")
		fields := strings.Fields(head)
		if len(fields) != 4 {
			return nil, nil, fmt.Errorf("git ls-tree printed %q", line)
		}
		if fields[1] == "commit" {
			if err := tree.CheckPath(path); err != nil {
				return nil, nil, err
			}
			submodules = append(submodules, path)
			continue
		}
		mode, modeErr := strconv.ParseUint(fields[0], 8, 32)
		id, idErr := format.Parse(fields[2])
		size, sizeErr := strconv.ParseInt(fields[3], 10, 64)
		if errors.Join(modeErr, idErr, sizeErr) != nil {
			return nil, nil, fmt.Errorf("the repository lacks the content of %q; check the commit out once, or run git fsck", path)
		}
		changes = append(changes, tree.Change{Path: path, Mode: tree.Mode(mode), ID: id, Size: size})
	}
	files, err = tree.Patch(format, nil, changes)
	return files, submodules, err
}

// objectReader reads blobs through one git process, which leaves when idle.
type objectReader struct {
	repo *git.Repo

	mu       sync.Mutex
	cmd      *exec.Cmd
	requests io.WriteCloser
	replies  *bufio.Reader
	idle     *time.Timer
}

func (o *objectReader) open(e tree.Entry) (*Content, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	content, err := o.read(e)
	if err != nil {
		o.stopLocked()
		return nil, fmt.Errorf("read %s from git: %w", e.Name, err)
	}
	o.idle.Reset(5 * time.Second)
	return content, nil
}

func (o *objectReader) start() (err error) {
	cmd := git.Command(context.Background(), o.repo.Top, "cat-file", "--batch")
	if o.requests, err = cmd.StdinPipe(); err != nil {
		return err
	}
	replies, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	o.cmd, o.replies, o.idle = cmd, bufio.NewReader(replies), time.AfterFunc(time.Minute, o.stop)
	return nil
}

func (o *objectReader) read(e tree.Entry) (*Content, error) {
	if o.cmd == nil {
		if err := o.start(); err != nil {
			return nil, err
		}
	}
	name := o.repo.Format.Hex(e.ID)
	if _, err := io.WriteString(o.requests, name+"\n"); err != nil {
		return nil, err
	}
	header, err := o.replies.ReadString('\n')
	if err != nil {
		return nil, err
	}
	if header != fmt.Sprintf("%s blob %d\n", name, e.Size) {
		return nil, fmt.Errorf("it answered %q; run git fsck", header)
	}
	content, err := hold(o.replies, e.Size)
	if err != nil {
		return nil, err
	}
	_, _ = o.replies.Discard(1) // a newline; if it is missing, the next read fails
	return content, nil
}

// hold takes size bytes from r, and keeps them on disk if they are many.
func hold(r io.Reader, size int64) (*Content, error) {
	if size <= 1<<20 {
		data := make([]byte, size)
		_, err := io.ReadFull(r, data)
		return inMemory(data), err
	}
	file, err := namelessFile("")
	if err != nil {
		return nil, err
	}
	if _, err := io.CopyN(file, r, size); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Content{SectionReader: io.NewSectionReader(file, 0, size), release: func() { _ = file.Close() }}, nil
}

func (o *objectReader) stop() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.stopLocked()
}

func (o *objectReader) stopLocked() {
	if o.cmd != nil {
		o.idle.Stop()
		_ = o.cmd.Process.Kill() // it only reads, and may be in mid-reply
		_ = o.cmd.Wait()
		o.cmd = nil
	}
}
