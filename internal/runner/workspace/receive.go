package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/delta"
	"github.com/cortexkit/ck-motor/internal/runner/content"
	"github.com/cortexkit/ck-motor/internal/runner/gitdir"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	// maxOffers is well past what a client needs that retakes its snapshot and is wrong about the runner every time.
	maxOffers = 24
	// inlineBatch is the size up to which storing a batch is quicker than handing it to another goroutine.
	inlineBatch = 16 << 10
)

// Pinned is a snapshot that the runner holds in full. It stays so until Release, and so does its workspace.
type Pinned struct {
	// TreeHash is the ID of the workspace's tree, and Head the caller's commit or "".
	TreeHash, Head string
	// Bytes is how much the client sent.
	Bytes int64

	store   *Store
	slot    *slot
	roots   []*pinnedRoot
	history *gitdir.Pinned
	// stock holds the files of a first upload until Acquire takes it. used and fresh tell what Acquire did.
	stock       *stock
	used, fresh bool
}

// pinnedRoot is one checkout of an offer.
type pinnedRoot struct {
	path       string
	repository *repository
	// tree and base are pinned. tree is nil if the offer's base is not held; base is then the one to suggest.
	tree, base *tree.Dir
	declared   tree.ID
	layout     *wire.Layout
	sketch     []byte
	// bare says that the repository had no content when the offer came.
	bare bool
}

// Release lets go of the snapshot. Call it once, after the answer: it may collect garbage.
func (p *Pinned) Release() {
	if p.history != nil {
		p.history.Release()
	}
	p.store.dropStock(p.stock)
	for _, root := range p.roots {
		if err := root.repository.content.Regroup(); err != nil {
			p.store.opts.Log.Warn("cannot regroup content", "error", err)
		}
		if root.repository.overgrown() && p.store.cleaning.TryLock() {
			p.store.collect(root.repository, false)
			p.store.cleaning.Unlock()
		}
	}
	p.store.releaseRoots(p.roots)
	p.store.leaveSlot(p.slot)
	// Only now can the runner be idle.
	if p.used {
		p.store.restockSoon(p.roots[0], p.fresh)
	}
}

func (s *Store) releaseRoots(roots []*pinnedRoot) {
	for _, root := range roots {
		root.repository.unpin(root.tree)
		root.repository.unpin(root.base)
		s.leaveRepository(root.repository)
	}
}

// reception is one upload.
type reception struct {
	*Pinned
	conn   *wire.Conn
	git    *gitdir.Reception
	intake *intake
	offers int
	// holds keep the pieces of large files, which no tree names until their recipe has come.
	holds   []func()
	storing errgroup.Group
	// noDelta holds the files for which a signature has been sent, so that a delta which fails is not asked for again.
	noDelta map[tree.ID]bool
}

// Receive reads an upload from conn, and writes to it only if it lacks something. It does not touch the workspace,
// which may be busy. To interrupt it, close conn.
func (s *Store) Receive(ctx context.Context, conn *wire.Conn, key Key) (*Pinned, error) {
	r := &reception{Pinned: &Pinned{store: s, slot: s.useSlot(key)}, conn: conn, noDelta: map[tree.ID]bool{}}
	s.stockroom.interrupt()
	r.git = s.history.Receive(key.Client)
	defer r.git.Close()
	r.storing.SetLimit(content.Workers())
	err := r.run(ctx)
	err = errors.Join(r.storing.Wait(), err)
	if r.intake != nil {
		r.intake.writer.close()
	}
	for _, release := range r.holds {
		release()
	}
	if err == nil {
		err = r.pinHistory(ctx)
	}
	if err != nil {
		r.Release()
		return nil, s.explain(err, contract.TransferInterrupted)
	}
	r.TreeHash = r.roots[0].repository.format.Hex(r.roots[0].tree.ID)
	return r.Pinned, nil
}

func (r *reception) pinHistory(ctx context.Context) (err error) {
	sources := make([]gitdir.Source, len(r.roots))
	for i, root := range r.roots {
		sources[i] = gitdir.Source{Tree: root.tree, Blobs: root.repository.content}
	}
	if r.history, err = r.git.Finish(ctx, sources); err != nil {
		return rejectHistory(err)
	}
	r.Head = r.history.Head()
	return nil
}

func rejectHistory(err error) error {
	if err == nil || diskFull(err) || errors.Is(err, content.ErrMissing) {
		return err
	}
	return contract.AsRefusal(err, contract.BundleRejected)
}

func (r *reception) run(ctx context.Context) error {
	for {
		frame, err := r.conn.Read()
		if err != nil {
			return fmt.Errorf("the upload broke off: %w", err)
		}
		r.Bytes += int64(len(frame.Body))
		switch {
		case frame.Kind == wire.KindOffer || r.roots == nil:
			err = r.takeOffer(frame)
		case frame.Kind == wire.KindBatch:
			err = r.takeBatch(frame)
		case frame.Kind == wire.KindRecipe:
			err = r.takeRecipe(frame)
		case wire.IsGit(frame.Kind):
			err = rejectHistory(r.git.Handle(frame))
		default:
			if err := errors.Join(frame.Decode(&wire.Sent{}), r.storing.Wait()); err != nil {
				return err
			}
			if asked, err := r.askForMore(ctx); err != nil || !asked {
				return err
			}
		}
		if err != nil {
			return err
		}
	}
}

func (r *reception) takeOffer(frame wire.Frame) error {
	var offer wire.Offer
	if err := errors.Join(frame.Decode(&offer), r.storing.Wait()); err != nil {
		return err
	}
	if r.offers++; r.offers > maxOffers {
		return fmt.Errorf("the upload is not complete after %d rounds", maxOffers)
	}
	if err := checkOffer(offer); err != nil {
		return err
	}
	// The last round's trees are this one's bases.
	defer r.store.releaseRoots(r.roots)
	r.roots = nil
	var incoming uint64
	for _, o := range offer.Roots {
		repo, err := r.store.useRepository(repositoryName(r.slot.key.Client, o.Repository, o.Format))
		if err != nil {
			return err
		}
		root := &pinnedRoot{path: o.Path, repository: repo, declared: o.Tree, sketch: o.Sketch, bare: repo.content.Empty()}
		r.roots, r.holds = append(r.roots, root), append(r.holds, repo.content.Hold())
		changes, err := r.conn.ReadListing(o.Format, o.Changes)
		if err != nil {
			return err
		}
		if err := r.takeRoot(root, o, changes); err != nil {
			return err
		}
		for _, c := range changes {
			incoming += uint64(c.Size)
		}
	}
	if old, _ := r.store.manifestOf(r.slot); old == nil && r.roots[0].tree != nil {
		incoming += uint64(r.roots[0].tree.Bytes)
	}
	if offer.ForceMismatch {
		r.roots[0].declared = tree.ID{}
	}
	if r.stock != nil && r.stock.repository != r.roots[0].repository {
		return errors.New("the checkout's repository changed during the upload")
	}
	if err := r.store.makeRoom(incoming); err != nil {
		return err
	}
	return r.openIntake()
}

// openIntake starts writing a repository's first workspace while its files arrive.
func (r *reception) openIntake() (err error) {
	root := r.roots[0]
	if old, _ := r.store.manifestOf(r.slot); old != nil || r.intake != nil || !root.bare || root.tree == nil {
		return nil
	}
	if r.intake, err = r.store.newIntake(root); err == nil {
		r.stock = r.intake.stock
	}
	return err
}

func checkOffer(offer wire.Offer) error {
	if len(offer.Roots) == 0 || len(offer.Roots) > wire.MaxRoots {
		return refuse(contract.SnapshotFailed, "a snapshot holds 1 to %d checkouts, not %d; name fewer siblings", wire.MaxRoots, len(offer.Roots))
	}
	for i, o := range offer.Roots {
		twice := slices.ContainsFunc(offer.Roots[:i], func(other wire.RootOffer) bool { return other.Path == o.Path })
		if twice || !path.IsAbs(o.Path) || path.Clean(o.Path) != o.Path || o.Path == "/" || strings.Contains(o.Path, "\x00") {
			return refuse(contract.WorkspaceKeyRejected, "%q cannot be the path of a checkout on the runner", o.Path)
		}
		if o.Format != tree.SHA1 && o.Format != tree.SHA256 {
			return fmt.Errorf("unknown object format %d", o.Format)
		}
		if o.Layout != nil {
			for _, dir := range o.Layout.EmptyDirs {
				if err := tree.CheckPath(dir); err != nil {
					return refuse(contract.BundleRejected, "%v", err)
				}
			}
		}
	}
	return nil
}

func (r *reception) takeRoot(root *pinnedRoot, o wire.RootOffer, changes []tree.Change) (err error) {
	repo := root.repository
	if root.layout, err = repo.layout(o.LayoutSum, o.Layout); err != nil {
		return err
	}
	if o.Base != nil {
		root.base = repo.pin(*o.Base)
	}
	based := root.base != nil
	if !based {
		old, _ := r.store.manifestOf(r.slot)
		own, _ := old.mirror(mainMirror)
		root.base = repo.pinLatest(own.Tree)
	}
	if root.tree = repo.pin(o.Tree); root.tree != nil || !based {
		return nil
	}
	d, err := tree.Patch(repo.format, root.base, changes)
	if err != nil {
		return refuse(contract.BundleRejected, "%v", err)
	}
	if d.ID != o.Tree {
		return refuse(contract.TreeHashMismatch, "the files sent make tree %s, not %s", repo.format.Hex(d.ID), repo.format.Hex(o.Tree))
	}
	if err := checkNames(d); err != nil {
		return err
	}
	if err := repo.add(root.base, d, changes); err != nil {
		return err
	}
	root.tree = d
	return nil
}

func (r *reception) takeBatch(frame wire.Frame) error {
	i, packed, err := wire.ParseBatch(frame.Body, len(r.roots))
	if err != nil {
		return err
	}
	store := r.roots[i].repository.content
	var seen func(tree.ID, []byte)
	if r.intake != nil && r.intake.repository == r.roots[i].repository {
		seen = r.intake.take
	}
	if len(packed) <= inlineBatch {
		return store.Put(packed, seen)
	}
	packed = slices.Clone(packed)
	r.storing.Go(func() error { return store.Put(packed, seen) })
	return nil
}

func (r *reception) takeRecipe(frame wire.Frame) error {
	var recipe wire.Recipe
	if err := errors.Join(frame.Decode(&recipe), r.storing.Wait()); err != nil {
		return err
	}
	if recipe.Root < 0 || recipe.Root >= len(r.roots) {
		return fmt.Errorf("a file was sent for checkout %d of %d", recipe.Root, len(r.roots))
	}
	store := r.roots[recipe.Root].repository.content
	r.storing.Go(func() error {
		// A file that cannot be made is still missing at the end of the round, and is asked for then.
		if err := store.Compose(recipe.ID, recipe.Extents); !errors.Is(err, content.ErrMissing) {
			return err
		}
		return nil
	})
	return nil
}

// askForMore sends a Need, unless nothing is lacking.
func (r *reception) askForMore(ctx context.Context) (asked bool, err error) {
	need := wire.Need{Roots: make([]wire.RootNeed, len(r.roots))}
	listings := make([][]tree.Change, len(r.roots))
	var signatures []wire.Signature
	for i, root := range r.roots {
		n := &need.Roots[i]
		if root.tree == nil {
			n.Base, n.Bare = &root.base.ID, root.bare
			listings[i] = delta.Describe(root.base, root.sketch)
		} else {
			listings[i] = root.repository.missing(root.base, root.tree)
			signed := r.sign(ctx, root, listings[i])
			n.Signatures, signatures = len(signed), append(signatures, signed...)
		}
		n.Listing, n.Layout = len(listings[i]), root.layout == nil
		asked = asked || *n != wire.RootNeed{}
	}
	if gitNeed := r.git.Need(); gitNeed != nil {
		err = r.conn.Write(gitNeed)
	}
	if !asked && !r.git.Lacks() {
		return false, err
	}
	err = errors.Join(err, r.conn.Write(need))
	for i, listing := range listings {
		err = errors.Join(err, r.conn.WriteListing(r.roots[i].repository.format, listing))
	}
	for _, signature := range signatures {
		err = errors.Join(err, r.conn.Write(signature))
	}
	return true, errors.Join(err, r.conn.Flush())
}

// sign describes the older versions of the large files that are missing. One that cannot be read is left out.
func (r *reception) sign(ctx context.Context, root *pinnedRoot, missing []tree.Change) []wire.Signature {
	store := root.repository.content
	var signatures []wire.Signature
	var ids []tree.ID
	for _, c := range missing {
		if c.Size < delta.MinSize || r.noDelta[c.ID] {
			continue
		}
		if old := root.repository.olderVersion(c.Path, root.base); old != (tree.ID{}) {
			r.noDelta[c.ID] = true
			signatures, ids = append(signatures, wire.Signature{Path: c.Path, Blob: old}), append(ids, old)
		}
	}
	err := store.Each(ctx, ids, func(i int, size int64, body io.WriterTo) (err error) {
		signatures[i].Signature, err = delta.Sign(size, body)
		return err
	})
	if err != nil {
		return nil
	}
	return signatures
}
