// Package upload gets a snapshot onto a runner. It sends the changes from a tree that the runner is believed to have,
// together with their content, so that a warm run needs no answer before it starts.
package upload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cortexkit/ck-motor/internal/client/history"
	"github.com/cortexkit/ck-motor/internal/client/snapshot"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/delta"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	// maxCaptures is how many snapshots of a checkout that keeps changing are tried.
	maxCaptures = 3
	// maxUnasked is the most content that is sent on the mere chance that the runner lacks it. Past that, a round trip
	// to ask costs less than being wrong.
	maxUnasked = 4 << 20
	// askSize is the size from which an edited file is worth a round trip for the signature of its old version.
	askSize = 1 << 20
	// lastWords is how long a runner is given to say why it has stopped reading.
	lastWords = 5 * time.Second
)

// Options describe one upload.
type Options struct {
	Snapshot *snapshot.Snapshot
	// Recapture takes the snapshot again, after a file has changed under the upload.
	Recapture func(context.Context) (*snapshot.Snapshot, error)
	// Accepted, if set, gives the commit on which a runner last accepted a root, or zero. It stands in for the Peer's
	// belief about history while there is none.
	Accepted func(*snapshot.Root) tree.ID
	// Progress, if set, is told now and then how many bytes of files have been read and sent. Calls do not overlap.
	Progress func(sent, total int64)
	// Stream, if set, opens a further stream to the same runner, for a large upload.
	Stream func(context.Context) (*wire.Conn, error)
	// ForceMismatch makes the runner refuse the job for its tree hash.
	ForceMismatch bool
}

// Result is how an upload ended.
type Result struct {
	// Snapshot is the one that was sent last.
	Snapshot *snapshot.Snapshot
	// Bytes counts what was sent, after compression.
	Bytes int64
	// Next is the runner's first frame that is not about the upload.
	Next wire.Frame
}

// Send follows a Submit that is queued on conn. An error that is a *contract.Refusal means that the upload was broken
// off here before it was complete; after any other the runner may have accepted the job. To interrupt it, close conn.
func Send(ctx context.Context, conn *wire.Conn, peer *Peer, opts Options) (Result, error) {
	u := &upload{conn: conn, peer: peer, opts: opts, captures: 1}
	u.take(opts.Snapshot)
	done, err := u.roots[0].belief.queue(ctx)
	if err != nil {
		return Result{Snapshot: u.snapshot}, err
	}
	defer done()
	u.plan()
	before := conn.Written()
	next, err := u.run(ctx)
	if err == nil && next.Kind != wire.KindFinished && next.Kind != wire.KindFailure {
		if u.gitNeed != nil {
			_ = u.history.Learn(*u.gitNeed) // Without it the next upload asks.
		}
		u.history.Confirm()
		for _, root := range u.roots {
			root.belief.confirm(root.Root, root.learnt, root.layoutSum)
		}
	}
	return Result{Snapshot: u.snapshot, Bytes: conn.Written() - before + u.bulk, Next: next}, err
}

type upload struct {
	conn     *wire.Conn
	peer     *Peer
	opts     Options
	snapshot *snapshot.Snapshot
	roots    []*root
	captures int
	// bulk counts the bytes that went by other streams than conn.
	bulk    int64
	history *history.Exchange
	// gitNeed is the runner's word on history, until the next round answers it or the job is accepted.
	gitNeed *wire.Frame
}

// root is the state of one checkout's upload, which says what its next round holds.
type root struct {
	*snapshot.Root
	belief    *belief
	layout    *wire.Layout
	layoutSum uint64
	hasLayout bool
	// base is the tree that the runner is thought to have, or nil. learnt is one whose blobs the belief has.
	base, learnt *tree.Dir
	// asked says that the runner has the tree, and lacks just these files. It can patch those that it has signed.
	asked      bool
	missing    []tree.Change
	signatures map[string]wire.Signature
	// again says that the runner may have content from this upload that the belief does not know of.
	again bool
}

func (u *upload) take(s *snapshot.Snapshot) {
	earlier := u.roots
	u.snapshot, u.roots = s, nil
	var repos []history.Root
	for _, r := range s.Roots {
		repo := history.Root{Path: r.Path, Repository: r.Repository, Tree: r.Tree, Repos: r.Repos}
		if u.opts.Accepted != nil {
			repo.Accepted = u.opts.Accepted(r)
		}
		repos = append(repos, repo)
		layout := &wire.Layout{Ignore: r.Ignore, EmptyDirs: r.EmptyDirs}
		next := &root{Root: r, belief: u.peer.belief(r), layout: layout, layoutSum: layout.Sum()}
		if i := slices.IndexFunc(earlier, func(old *root) bool { return old.Path == r.Path && old.belief == next.belief }); i >= 0 {
			next.base, next.learnt, next.again = earlier[i].base, earlier[i].learnt, true
		}
		u.roots = append(u.roots, next)
	}
	u.history = u.peer.history.Begin(repos)
}

func (u *upload) plan() {
	for _, r := range u.roots {
		r.base, r.hasLayout = r.belief.base(r.Root, r.layoutSum)
		r.learnt = r.base
	}
}

type reply struct {
	frame wire.Frame
	err   error
}

func (u *upload) run(ctx context.Context) (wire.Frame, error) {
	for {
		// The runner may refuse the job at any time, and stop reading. That must not leave a write blocked.
		replies, writing := make(chan reply, 1), make(chan struct{})
		go func() {
			frame, err := u.conn.Read()
			select {
			case <-writing:
			default:
				if err != nil || frame.Kind == wire.KindFinished || frame.Kind == wire.KindFailure {
					_ = u.conn.Close() // the write that this breaks reports it
				}
			}
			replies <- reply{frame, err}
		}()
		writeErr := u.writeRound(ctx)
		close(writing)
		if _, local := errors.AsType[*contract.Refusal](writeErr); local || ctx.Err() != nil {
			_ = u.conn.Close()
			<-replies
			return wire.Frame{}, errors.Join(writeErr, context.Cause(ctx))
		}
		// After a failed write the runner's last words, if any, say more than the error does.
		var got reply
		if writeErr == nil {
			got = <-replies
		} else {
			giveUp := time.AfterFunc(lastWords, func() { _ = u.conn.Close() })
			got = <-replies
			giveUp.Stop()
		}
		if got.err != nil {
			return wire.Frame{}, errors.Join(writeErr, got.err)
		}
		if got.frame.Kind == wire.KindGitNeed {
			u.gitNeed = &wire.Frame{Kind: got.frame.Kind, Body: slices.Clone(got.frame.Body)}
			if got.frame, got.err = u.conn.Read(); got.err != nil {
				return wire.Frame{}, got.err
			}
		}
		if got.frame.Kind != wire.KindNeed {
			return got.frame, nil
		}
		if err := u.readNeed(got.frame); err != nil {
			return wire.Frame{}, err
		}
	}
}

// writeRound writes one whole round, from a new snapshot if a file turns out to have changed.
func (u *upload) writeRound(ctx context.Context) error {
	for {
		err := u.writeOffer(ctx)
		if err == nil {
			return u.conn.Send(wire.Sent{})
		}
		if !errors.Is(err, snapshot.ErrChanged) {
			return err
		}
		if u.captures++; u.captures > maxCaptures || u.opts.Recapture == nil {
			return &contract.Refusal{
				Reason: contract.SnapshotFailed,
				Detail: fmt.Sprintf("checkout changed during capture: %v; stop what writes to it, or have git ignore it", err),
			}
		}
		s, err := u.opts.Recapture(ctx)
		if err != nil {
			return contract.AsRefusal(err, contract.SnapshotFailed)
		}
		u.take(s)
	}
}

func (u *upload) writeOffer(ctx context.Context) error {
	offer := wire.Offer{ForceMismatch: u.opts.ForceMismatch}
	listings := make([][]tree.Change, len(u.roots))
	for i, r := range u.roots {
		o := wire.RootOffer{Path: r.Path, Repository: r.Repository, Format: r.Format, Tree: r.Tree.ID, LayoutSum: r.layoutSum}
		if !r.hasLayout {
			o.Layout, r.hasLayout = r.layout, true
		}
		switch {
		case r.asked:
			o.Base = &r.Tree.ID
		case r.base == nil:
			o.Sketch = delta.Sketch(r.Tree)
		default:
			listings[i] = slices.Collect(tree.Diff(r.base, r.Tree))
			o.Base, o.Changes = &r.base.ID, len(listings[i])
		}
		offer.Roots = append(offer.Roots, o)
	}
	if err := u.conn.Write(offer); err != nil {
		return err
	}
	out := &sender{lanes: newLanes(u.conn, u.opts.Stream, offer), progress: u.opts.Progress}
	for i, r := range u.roots {
		if err := u.conn.WriteListing(r.Format, listings[i]); err != nil {
			return err
		}
		out.add(i, r, r.choose(listings[i]))
	}
	defer func() { u.bulk += out.bulk }()
	if len(out.parcels) <= 1 {
		if err := out.run(ctx); err != nil {
			return err
		}
		return u.writeHistory(ctx)
	}
	// git packs the history while the files go. A file that has changed must not cut a pack short.
	var packing errgroup.Group
	packing.Go(func() error { return u.writeHistory(ctx) })
	err := out.run(ctx)
	return cmp.Or(packing.Wait(), err)
}

func (u *upload) writeHistory(ctx context.Context) (err error) {
	if need := u.gitNeed; need != nil {
		u.gitNeed, err = nil, u.history.Answer(ctx, u.conn, *need)
	} else {
		err = u.history.Offer(ctx, u.conn)
	}
	if _, local := errors.AsType[*history.CaptureError](err); local {
		return contract.AsRefusal(err, contract.SnapshotFailed)
	}
	return err
}

// choose picks the content that goes with a listing.
func (r *root) choose(listing []tree.Change) []tree.Change {
	if r.asked {
		return r.missing
	}
	files, sure := r.belief.unsent(listing)
	r.signatures = map[string]wire.Signature{}
	var size int64
	files = slices.DeleteFunc(files, func(c tree.Change) bool {
		if c.Size >= delta.MinSize {
			if signature, ok := r.belief.signature(c.Path); ok {
				r.signatures[c.Path] = signature
				return false
			}
			if old, _ := r.base.Lookup(c.Path); old.Size >= delta.MinSize/2 {
				if c.Size >= askSize {
					return true // the runner will ask for it, with a signature
				}
				// It goes whole, and leaves a signature for the next edit.
				r.signatures[c.Path] = wire.Signature{Signature: delta.Nothing(c.Size)}
			}
		}
		size += c.Size
		return false
	})
	if size > maxUnasked && (!sure || r.again) {
		return nil
	}
	return files
}

func (u *upload) readNeed(frame wire.Frame) error {
	var need wire.Need
	if err := frame.Decode(&need); err != nil {
		return err
	}
	if len(need.Roots) != len(u.roots) {
		return fmt.Errorf("the runner answered for %d checkouts of %d", len(need.Roots), len(u.roots))
	}
	for i, r := range u.roots {
		n := need.Roots[i]
		listing, err := u.conn.ReadListing(r.Format, n.Listing)
		if err != nil {
			return err
		}
		r.hasLayout, r.asked, r.missing = !n.Layout, n.Base == nil, nil
		if !r.asked {
			r.rebase(*n.Base, listing, n.Bare)
			continue
		}
		for _, c := range listing {
			e, _ := r.Tree.Lookup(c.Path)
			if !e.Mode.IsBlob() {
				return fmt.Errorf("the runner asked for %q, which is not in the snapshot", c.Path)
			}
			r.missing = append(r.missing, tree.Change{Path: c.Path, Mode: e.Mode, ID: e.ID, Size: e.Size})
		}
	}
	for i, r := range u.roots {
		r.signatures = map[string]wire.Signature{}
		for range need.Roots[i].Signatures {
			signature, err := wire.Expect[wire.Signature](u.conn)
			if err != nil {
				return err
			}
			r.signatures[signature.Path] = signature
		}
	}
	return nil
}

// rebase takes the tree that the runner has described as the base. The empty tree, which every runner has, stands in
// if a short checksum has misled the description.
func (r *root) rebase(id tree.ID, listing []tree.Change, bare bool) {
	base, err := delta.Rebuild(r.Format, r.Tree, listing)
	if err != nil || base.ID != id || bare {
		base = tree.NewDir(r.Format, nil)
	}
	r.belief.learn(base, bare)
	r.base, r.learnt = base, base
}
