package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/client/history"
	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/nameless"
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
	files, submodules, err := c.listCommit(ctx, commit)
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
	root.EmptyDirs, root.Repos = submodules, []*history.State{state}
	root.stored = func(e tree.Entry) (*Content, error) { return c.objects.open(context.WithoutCancel(ctx), e) }
	return root, nil
}

func (c *checkout) listCommit(ctx context.Context, commit tree.ID) (files *tree.Dir, submodules []string, err error) {
	index, err := c.main.git.IndexOf(ctx, commit)
	if err != nil {
		return nil, nil, err
	}
	var blobs []tree.Change
	var ids []tree.ID
	for _, e := range index.Entries {
		if e.Mode == tree.Gitlink {
			submodules = append(submodules, e.Path)
		} else {
			blobs, ids = append(blobs, tree.Change{Path: e.Path, Mode: e.Mode, ID: e.ID}), append(ids, e.ID)
		}
	}
	var sizes []git.Size
	err = c.objects.use(func(objects *git.Objects) (err error) {
		sizes, err = objects.Sizes(context.WithoutCancel(ctx), ids) // its process serves later calls too
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	for i, size := range sizes {
		if blobs[i].Size = size.Content; size.Kind != "blob" {
			return nil, nil, fmt.Errorf("the repository lacks the content of %q; check the commit out once to fetch it, or run git fsck", blobs[i].Path)
		}
	}
	files, err = tree.Patch(c.main.git.Format, nil, blobs)
	return files, submodules, err
}

// objectReader keeps a repository's objects open while they are being read.
type objectReader struct {
	repo *git.Repo

	mu      sync.Mutex
	objects *git.Objects
	idle    *time.Timer
}

func (o *objectReader) use(do func(*git.Objects) error) error {
	const linger = 5 * time.Second
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.objects == nil {
		o.objects = o.repo.Objects(nil)
		o.idle = time.AfterFunc(linger, o.stop)
	}
	defer o.idle.Reset(linger)
	return do(o.objects)
}

func (o *objectReader) stop() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.objects != nil {
		o.idle.Stop()
		o.objects.Close()
		o.objects = nil
	}
}

func (o *objectReader) open(ctx context.Context, e tree.Entry) (content *Content, err error) {
	if e.Size > 1<<20 {
		return o.openLarge(ctx, e)
	}
	err = o.use(func(objects *git.Objects) error {
		return objects.Read(ctx, []tree.ID{e.ID}, func(_ int, kind string, data []byte) error {
			if content = inMemory(slices.Clone(data)); kind == "" {
				return fmt.Errorf("the repository has lost the content of %q; run git fsck", e.Name)
			}
			return nil
		})
	})
	return content, err
}

// openLarge keeps a blob out of memory.
func (o *objectReader) openLarge(ctx context.Context, e tree.Entry) (*Content, error) {
	file, err := nameless.File(o.repo.Scratch)
	if err != nil {
		return nil, err
	}
	cmd := git.Command(ctx, o.repo.Top, "cat-file", "blob", o.repo.Format.Hex(e.ID))
	cmd.Stdout = file
	if err := cmd.Run(); err != nil {
		return nil, errors.Join(fmt.Errorf("copy %q from git to %s: %w", e.Name, filepath.Dir(file.Name()), err), file.Close())
	}
	return &Content{SectionReader: io.NewSectionReader(file, 0, e.Size), release: func() { _ = file.Close() }}, nil
}
