package upload

import (
	"context"
	"encoding/binary"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/client/history"
	"github.com/cortexkit/ck-motor/internal/client/snapshot"
	"github.com/cortexkit/ck-motor/internal/delta"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// The bounds of a belief. What falls out of it costs at most a round trip.
const (
	// maxRecent is less than the number of recent trees that a runner keeps.
	maxRecent    = 6
	maxCheckouts = 256
	// maxCandidates is how many other checkouts' trees are tried as the base of a new one.
	maxCandidates  = 8
	maxSignatures  = 16 << 20 // bytes
	spareBlobs     = 1 << 18
	forgetIdleTree = 24 * time.Hour
)

// Peer is what one runner is believed to hold. A wrong belief costs time and never makes a wrong tree, because the
// runner checks every hash and asks for what it lacks. It is safe for concurrent use.
type Peer struct {
	history *history.Peer

	mu           sync.Mutex
	repositories map[repositoryKey]*belief
}

type repositoryKey struct {
	path   string
	format tree.Format
}

// NewPeer returns a peer of which nothing is known.
func NewPeer() *Peer {
	return &Peer{history: history.NewPeer(), repositories: map[repositoryKey]*belief{}}
}

func (p *Peer) belief(root *snapshot.Root) *belief {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.repositories, func(_ repositoryKey, b *belief) bool { return time.Since(b.used) > forgetIdleTree })
	key := repositoryKey{root.Repository, root.Format}
	if p.repositories[key] == nil {
		p.repositories[key] = &belief{first: make(chan struct{}, 1), blobs: map[uint64]struct{}{}}
	}
	p.repositories[key].used = time.Now()
	return p.repositories[key]
}

// belief is what the runner is believed to hold of one repository.
type belief struct {
	// used is guarded by the peer's lock.
	used time.Time
	// first is held through an upload that starts with no belief.
	first chan struct{}

	mu sync.Mutex
	// checkouts holds the last tree of each path, the latest first.
	checkouts []checkout
	recent    []tree.ID
	blobs     map[uint64]struct{}
	// complete says that the runner held nothing when this began, so it has only what blobs says.
	complete   bool
	signatures []wire.Signature
}

type checkout struct {
	path   string
	tree   *tree.Dir
	layout uint64
}

func prefix(id tree.ID) uint64 { return binary.LittleEndian.Uint64(id[:]) }

// queue makes uploads that know nothing of the runner go one at a time, so that the others learn from the first and do
// not all send the same files.
func (b *belief) queue(ctx context.Context) (done func(), err error) {
	if b.known() {
		return func() {}, nil
	}
	select {
	case b.first <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if b.known() {
		<-b.first
		return func() {}, nil
	}
	return func() { <-b.first }, nil
}

func (b *belief) known() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.checkouts) > 0
}

// base chooses the tree to describe a root by, or nil, and tells whether the runner has the layout with that sum.
func (b *belief) base(root *snapshot.Root, layout uint64) (base *tree.Dir, hasLayout bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	hasLayout = slices.ContainsFunc(b.checkouts, func(c checkout) bool { return c.layout == layout })
	if slices.Contains(b.recent, root.Tree.ID) {
		return root.Tree, hasLayout
	}
	if i := slices.IndexFunc(b.checkouts, func(c checkout) bool { return c.path == root.Path }); i >= 0 {
		return b.checkouts[i].tree, hasLayout
	}
	least := -1
	for _, c := range b.checkouts[:min(len(b.checkouts), maxCandidates)] {
		count := 0
		for range tree.Diff(c.tree, root.Tree) {
			if count++; count == least {
				break
			}
		}
		if least < 0 || count < least {
			base, least = c.tree, count
		}
	}
	return base, hasLayout
}

// unsent returns the files whose content the runner is not believed to have, and whether that is sure.
func (b *belief) unsent(changes []tree.Change) (files []tree.Change, sure bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, c := range changes {
		if _, sent := b.blobs[prefix(c.ID)]; c.Mode != 0 && !sent {
			files = append(files, c)
		}
	}
	return files, b.complete
}

// learn takes in the runner's word on what it has: that tree, or with bare nothing at all.
func (b *belief) learn(base *tree.Dir, bare bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.recent, b.complete = nil, bare; bare {
		b.checkouts, b.signatures, b.blobs = nil, nil, map[uint64]struct{}{}
		return
	}
	b.addBlobs(nil, base)
}

func (b *belief) addBlobs(from, to *tree.Dir) {
	for c := range tree.Diff(from, to) {
		b.blobs[prefix(c.ID)] = struct{}{}
	}
}

// confirm notes that the runner has accepted a root, which was described to it by base, or by nothing.
func (b *belief) confirm(root *snapshot.Root, base *tree.Dir, layout uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if int64(len(b.blobs)) > 4*root.Tree.Count+spareBlobs {
		b.blobs, b.complete, base = map[uint64]struct{}{}, false, nil
	}
	b.addBlobs(base, root.Tree)
	b.recent = toFront(b.recent, root.Tree.ID, maxRecent, func(id tree.ID) bool { return id == root.Tree.ID })
	b.checkouts = toFront(b.checkouts, checkout{root.Path, root.Tree, layout}, maxCheckouts, func(c checkout) bool { return c.path == root.Path })
}

func toFront[T any](list []T, item T, limit int, replaced func(T) bool) []T {
	list = slices.Insert(slices.DeleteFunc(list, replaced), 0, item)
	return slices.Delete(list, min(len(list), limit), len(list))
}

// signature returns that of the version of a large file that was last sent as a delta.
func (b *belief) signature(path string) (wire.Signature, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.IndexFunc(b.signatures, func(s wire.Signature) bool { return s.Path == path }); i >= 0 {
		return b.signatures[i], true
	}
	return wire.Signature{}, false
}

func (b *belief) remember(file tree.Change, signature delta.Signature) {
	b.mu.Lock()
	defer b.mu.Unlock()
	latest := wire.Signature{Path: file.Path, Blob: file.ID, Signature: signature}
	b.signatures = toFront(b.signatures, latest, maxCheckouts, func(s wire.Signature) bool { return s.Path == file.Path })
	size := 0
	b.signatures = slices.DeleteFunc(b.signatures, func(s wire.Signature) bool {
		size += len(s.Chunks)
		return size > maxSignatures
	})
}
