package history

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// maxRoots bounds how many checkouts a Peer remembers. One that it forgot sends its state whole.
const maxRoots = 64

// Peer is what one runner is believed to hold. A wrong belief costs a round
// trip and nothing else. Any goroutine may use it.
type Peer struct {
	mu sync.Mutex
	// holdings is by Root.Repository. The maps in its values are never modified.
	holdings map[string]wire.GitHolding
	// roots is by Root.Path.
	roots map[string]*sentRoot
}

// sentRoot is a root's git state as a runner has it. It is immutable once the Peer has it.
type sentRoot struct {
	repository string
	epoch      uint64
	digest     wire.GitDigest
	// repos is by State.Path.
	repos map[string]*sentRepo
	when  time.Time
}

// sentRepo is what a later update of a repository is a difference from.
type sentRepo struct {
	serial     uint64
	digest     wire.GitDigest
	files      []wire.GitFile
	refs       []wire.GitRef
	exceptions []wire.GitEntry
	index      *git.Index
}

// NewPeer returns a belief in nothing.
func NewPeer() *Peer {
	return &Peer{holdings: map[string]wire.GitHolding{}, roots: map[string]*sentRoot{}}
}

// Root is one root of a snapshot.
type Root struct {
	// Path is the checkout's, Repository its common git directory.
	Path, Repository string
	Tree             *tree.Dir
	// Repos is the root's own repository, then its submodules.
	Repos []*State
	// Accepted, unless zero, is a commit of Repos[0] that an earlier process saw the runner accept.
	Accepted tree.ID
}

// Exchange brings the git state of one snapshot to a runner. It is for one goroutine.
type Exchange struct {
	peer  *Peer
	roots []exchangeRoot
}

type exchangeRoot struct {
	Root
	digest wire.GitDigest
	// told is the runner's own account, which overrides every belief.
	told *wire.GitHolding
	// sent and gains are set once the updates are written.
	sent  *sentRoot
	gains map[string]wire.GitGain
}

// Begin starts the exchange for a snapshot.
func (p *Peer) Begin(roots []Root) *Exchange {
	x := &Exchange{peer: p}
	for _, root := range roots {
		sum := sha256.New()
		for _, state := range root.Repos {
			sum.Write(state.digest[:])
		}
		x.roots = append(x.roots, exchangeRoot{Root: root, digest: wire.GitDigest(sum.Sum(nil))})
	}
	return x
}

// belief is what the runner is taken to have of one root's repository.
type belief struct {
	wire.GitHolding
	// own is the root's last state, and kin the latest of any worktree. Either may be nil.
	own, kin *sentRoot
}

// held is what the runner is taken to have of one of a root's repositories. With no word from the runner it is a guess,
// which the runner checks: the accepted commit, and all else that the state names but a new HEAD.
func (b belief) held(root *exchangeRoot, state *State) wire.GitHeld {
	switch {
	case b.Epoch != 0:
		return b.Held[state.Path]
	case state != root.Repos[0]:
		return wire.GitHeld{Named: state.tips}
	}
	others := slices.DeleteFunc(slices.Clone(state.tips), func(id tree.ID) bool { return id == state.head || id == root.Accepted })
	return wire.GitHeld{Tips: []tree.ID{root.Accepted}, Named: others}
}

func (p *Peer) belief(root *exchangeRoot) belief {
	if root.told != nil {
		return belief{GitHolding: *root.told}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	b := belief{GitHolding: p.holdings[root.Repository]}
	usable := func(r *sentRoot) bool { return r != nil && r.repository == root.Repository && r.epoch == b.Epoch }
	if own := p.roots[root.Path]; usable(own) {
		b.own, b.kin = own, own
		return b
	}
	for _, other := range p.roots {
		if usable(other) && (b.kin == nil || other.when.After(b.kin.when)) {
			b.kin = other
		}
	}
	return b
}

// Offer queues on conn the offer, and whatever the runner is believed to lack
// that this exchange has not sent yet. It does not flush.
func (x *Exchange) Offer(ctx context.Context, conn *wire.Conn) error {
	var offer wire.GitOffer
	beliefs := make([]belief, len(x.roots))
	for i := range x.roots {
		root := &x.roots[i]
		b := x.peer.belief(root)
		item := wire.GitRoot{Path: root.Path, Repository: root.Repository, Digest: root.digest, Epoch: b.Epoch}
		informed := b.Epoch != 0 || root.Accepted != tree.ID{}
		if root.sent == nil && informed && (b.own == nil || b.own.digest != root.digest) {
			for _, state := range root.Repos {
				item.Repos = append(item.Repos, wire.GitRepo{Path: state.Path, Format: state.repo.Format, Digest: state.digest})
			}
		}
		beliefs[i], offer.Roots = b, append(offer.Roots, item)
	}
	if err := conn.Write(offer); err != nil {
		return err
	}
	for i, item := range offer.Roots {
		if item.Repos != nil {
			if err := x.update(ctx, conn, i, beliefs[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// update sends each repository of a root whose state the runner lacks.
func (x *Exchange) update(ctx context.Context, conn *wire.Conn, i int, b belief) error {
	root := &x.roots[i]
	sent := &sentRoot{repository: root.Repository, epoch: b.Epoch, digest: root.digest, repos: map[string]*sentRepo{}, when: time.Now()}
	gains := map[string]wire.GitGain{}
	var writing sync.Mutex
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for j, state := range root.Repos {
		base := &sentRepo{index: &git.Index{}}
		if b.kin != nil && b.kin.repos[state.Path] != nil {
			base = b.kin.repos[state.Path]
		}
		if b.own != nil && base.digest == state.digest {
			sent.repos[state.Path] = base
			continue
		}
		next := &sentRepo{serial: rand.Uint64() | 1, digest: state.digest, files: state.files, refs: state.refs, index: state.index}
		sent.repos[state.Path] = next
		group.Go(func() error {
			own, _ := root.Tree.Lookup(state.Path)
			next.exceptions = state.exceptions(own.Dir)
			update := wire.GitUpdate{
				Root: i, Repo: j, Serial: next.serial, Base: base.serial, Head: state.Head,
				Files: wire.DiffGit(base.files, next.files),
				Refs:  wire.DiffGit(base.refs, next.refs),
				Index: wire.DiffGit(base.exceptions, next.exceptions),
			}
			held := b.held(root, state)
			if b.Epoch == 0 {
				update.Assumes = slices.Concat(held.Tips, held.Named)
			}
			pack, err := state.supply(ctx, &update, own.Dir, held, staged(next.exceptions, base.index))
			if err != nil {
				return &CaptureError{repositoryError(state.repo, err)}
			}
			writing.Lock()
			defer writing.Unlock()
			gains[state.Path] = update.Gain
			return writeUpdate(ctx, conn, update, pack)
		})
	}
	if err := group.Wait(); errors.Is(err, errLongShot) {
		return nil // The runner will say what it holds.
	} else if err != nil {
		return err
	}
	root.sent, root.gains = sent, gains
	return nil
}

// CaptureError is a failure to read the caller's repository, as opposed to one of the link.
type CaptureError struct{ Err error }

func (e *CaptureError) Error() string { return e.Err.Error() }
func (e *CaptureError) Unwrap() error { return e.Err }

// Answer takes in a frame of wire.KindGitNeed and offers again. It does not flush.
func (x *Exchange) Answer(ctx context.Context, conn *wire.Conn, frame wire.Frame) error {
	if err := x.hear(frame, func(root *exchangeRoot) { root.sent = nil }); err != nil {
		return err
	}
	return x.Offer(ctx, conn)
}

// Learn takes in a frame of wire.KindGitNeed that came with the runner's acceptance of a guess. Call Confirm next.
func (x *Exchange) Learn(frame wire.Frame) error {
	return x.hear(frame, func(root *exchangeRoot) {
		if root.sent != nil {
			root.sent.epoch = root.told.Epoch
		}
	})
}

// hear makes the runner's word the belief, and calls told for each root that it is about.
func (x *Exchange) hear(frame wire.Frame, told func(*exchangeRoot)) error {
	var need wire.GitNeed
	if err := frame.Decode(&need); err != nil {
		return err
	}
	for _, holding := range need.Holdings {
		if holding.Root < 0 || holding.Root >= len(x.roots) {
			return fmt.Errorf("the runner asked for the git state of root %d of %d", holding.Root, len(x.roots))
		}
		root := &x.roots[holding.Root]
		root.told = &holding
		told(root)
		x.peer.mu.Lock()
		x.peer.holdings[root.Repository] = holding
		delete(x.peer.roots, root.Path)
		x.peer.mu.Unlock()
	}
	return nil
}

// Confirm records that the runner has accepted all that was offered.
func (x *Exchange) Confirm() {
	p := x.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, root := range x.roots {
		holding := p.holdings[root.Repository]
		if root.sent == nil || root.sent.epoch != holding.Epoch || holding.Epoch == 0 {
			continue
		}
		held := map[string]wire.GitHeld{}
		maps.Copy(held, holding.Held)
		for path, gain := range root.gains {
			held[path] = held[path].With(gain)
		}
		holding.Held = held
		p.holdings[root.Repository], p.roots[root.Path] = holding, root.sent
		if len(p.roots) > maxRoots {
			p.forgetOldest()
		}
	}
}

func (p *Peer) forgetOldest() {
	oldest := ""
	for path, root := range p.roots {
		if oldest == "" || root.when.Before(p.roots[oldest].when) {
			oldest = path
		}
	}
	delete(p.roots, oldest)
}
