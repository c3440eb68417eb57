package gitdir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Blobs gives the content of a snapshot's files, as content.Store does.
type Blobs interface {
	// Each calls fn for each of ids, in any order and perhaps from several goroutines.
	Each(ctx context.Context, ids []tree.ID, fn func(i int, size int64, body io.WriterTo) error) error
}

// Source is one root of a snapshot that has arrived whole.
type Source struct {
	Tree  *tree.Dir
	Blobs Blobs
}

// backgroundBytes is the size from which a pack is written while the workspace is.
const backgroundBytes = 8 << 20

// Finish stores the upload's objects, taking from the snapshot those that it
// holds. Call it once, when nothing is lacking, with a source for each root. Much content
// is stored in the background, and a failure of that is reported by Mirror.Install.
func (r *Reception) Finish(ctx context.Context, sources []Source) (*Pinned, error) {
	if len(sources) != len(r.roots) || r.file != nil || r.Lacks() {
		return nil, errOutOfTurn
	}
	for i, in := range r.roots {
		if len(in.offered) > 0 {
			if err := in.finish(ctx, sources[i]); err != nil {
				return nil, err
			}
		}
	}
	pinned := &Pinned{roots: r.roots}
	r.roots = nil
	return pinned, nil
}

func (in *incoming) finish(ctx context.Context, source Source) error {
	made := []*newObjects{tree.SHA1: {format: tree.SHA1}, tree.SHA256: {format: tree.SHA256}}
	for _, c := range in.changes {
		own, _ := source.Tree.Lookup(c.state.Path)
		c.state.dir = own.Dir
		if err := made[c.state.Format].gather(in.repo, c); err != nil {
			return in.failed(err)
		}
	}
	if made[tree.SHA1].bytes+made[tree.SHA256].bytes < backgroundBytes {
		return in.store(ctx, made, source.Blobs)
	}
	done := make(chan error, 1)
	in.stored = sync.OnceValue(func() error { return <-done })
	in.repo.storing.RLock()
	go func() {
		defer in.repo.storing.RUnlock()
		// The job is accepted before this ends, and outlives its caller.
		err := in.store(context.WithoutCancel(ctx), made, source.Blobs)
		if err != nil {
			in.repo.disown()
		}
		done <- err
	}()
	return nil
}

func (in *incoming) wait() error {
	if in.stored == nil {
		return nil
	}
	return in.stored()
}

func (in *incoming) failed(err error) error {
	return fmt.Errorf("store the git objects of %s: %w", in.key.path, err)
}

func (in *incoming) store(ctx context.Context, made []*newObjects, blobs Blobs) error {
	for _, o := range made {
		packs, err := o.write(ctx, blobs)
		for _, p := range packs {
			err = errors.Join(err, in.repo.adopt(p))
		}
		if err != nil {
			return in.failed(err)
		}
		in.repo.addWhole(o.whole)
	}
	gains := map[string]wire.GitGain{}
	for _, c := range in.changes {
		gains[c.state.Path] = c.gain
	}
	in.repo.record(in.key, in.checkout, gains)
	in.discard()
	in.repo.store.saveSoon(in.repo)
	return nil
}
