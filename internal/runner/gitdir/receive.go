package gitdir

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Reception takes in the git frames of one upload. It is for one goroutine.
type Reception struct {
	store  *Store
	client string
	roots  []*incoming
	// update gathers the bytes of a wire.GitUpdate.
	update []byte
	// last is the latest update, to which a pack belongs; nil if it was of no use.
	last *change
	// file is the part of a pack that is arriving.
	file *os.File
}

// incoming is one root of the offer.
type incoming struct {
	key  checkoutKey
	repo *repository
	// checkout is nil if the client's belief is wrong. A state that has yet to come is nil.
	checkout *checkout
	// offered is empty if the runner had the whole checkout.
	offered []wire.GitRepo
	changes []*change
	// guessed says that the client has not been told what is held, so its updates say what they assume.
	guessed bool
	// stored, if not nil, waits until the changes are in the repository.
	stored func() error
}

// change is a new state with what came for it.
type change struct {
	state *state
	// before is the snapshot that the last state came with, or nil.
	before  *tree.Dir
	gain    wire.GitGain
	reuse   []string
	bases   []string
	objects []wire.GitObject
	// pack is the path of its pack, if one came.
	pack string
}

var errOutOfTurn = errors.New("the client sent git state out of turn")

// Receive starts to take in an upload. Close the result.
func (s *Store) Receive(client string) *Reception { return &Reception{store: s, client: client} }

// Handle takes a frame for which wire.IsGit holds.
func (r *Reception) Handle(frame wire.Frame) error {
	switch frame.Kind {
	case wire.KindGitOffer:
		var offer wire.GitOffer
		if err := frame.Decode(&offer); err != nil {
			return err
		}
		return r.offer(offer)
	case wire.KindGitUpdate:
		if r.update = append(r.update, frame.Body...); len(frame.Body) > 0 {
			return nil
		}
		var update wire.GitUpdate
		if err := wire.Unmarshal(r.update, &update); err != nil {
			return err
		}
		r.update = nil
		return r.apply(update)
	case wire.KindGitPackIndex:
		return r.spool(indexSuffix, frame.Body)
	case wire.KindGitPack:
		return r.spool(packSuffix, frame.Body)
	}
	return errOutOfTurn
}

// offer starts a round. What came for a root in an earlier round stays only if
// the root is offered again as something that the runner knows.
func (r *Reception) offer(offer wire.GitOffer) error {
	r.closeFile()
	earlier := r.roots
	r.roots, r.last, r.update = nil, nil, nil
	defer drop(earlier)
	for i, root := range offer.Roots {
		repo, err := r.store.pin(r.client, root.Repository)
		if err != nil {
			return err
		}
		in := &incoming{key: checkoutKey{r.client, root.Path}, repo: repo, guessed: root.Epoch == 0}
		r.roots = append(r.roots, in)
		repo.settle()
		known := repo.checkout(in.key)
		switch {
		case root.Epoch != repo.holding().Epoch && !in.guessed:
		case len(root.Repos) > 0:
			in.offered, in.checkout = root.Repos, &checkout{digest: root.Digest}
			for _, offered := range root.Repos {
				if offered.Format > tree.SHA256 || offered.Path != "" && tree.CheckPath(offered.Path) != nil {
					return fmt.Errorf("the client offered a repository at %q in format %d", offered.Path, offered.Format)
				}
				in.checkout.states = append(in.checkout.states, known.state(offered.Path, offered.Digest))
			}
		case i < len(earlier) && earlier[i].key == in.key && earlier[i].repo == repo &&
			earlier[i].complete() && earlier[i].checkout.digest == root.Digest:
			*in, earlier[i].changes = *earlier[i], nil
		case known != nil && known.digest == root.Digest:
			in.checkout = known
		}
	}
	return nil
}

func (in *incoming) complete() bool {
	return in.checkout != nil && !slices.Contains(in.checkout.states, nil)
}

func (r *Reception) apply(update wire.GitUpdate) error {
	if r.file != nil || update.Root < 0 || update.Root >= len(r.roots) {
		return errOutOfTurn
	}
	r.last = nil
	in := r.roots[update.Root]
	if in.checkout == nil {
		return nil
	}
	if update.Repo < 0 || update.Repo >= len(in.offered) {
		return errOutOfTurn
	}
	offered, base := in.offered[update.Repo], &state{}
	if in.guessed && !in.repo.holding().Held[offered.Path].Covers(update.Assumes) {
		in.checkout = nil
		return nil
	}
	if update.Base != 0 {
		if base = in.repo.state(update.Base); base == nil {
			in.checkout = nil
			return nil
		}
	}
	next := &state{
		GitRepo: offered, serial: update.Serial, partial: update.Gain.Partial, head: update.Head, files: update.Files.Apply(base.files),
		refs: update.Refs.Apply(base.refs), exceptions: update.Index.Apply(base.exceptions),
	}
	r.last = &change{state: next, before: base.dir, gain: update.Gain, reuse: update.Reuse, bases: update.Bases, objects: update.Objects}
	in.checkout.states[update.Repo], in.changes = next, append(in.changes, r.last)
	return nil
}

// spool appends to one file of the last update's pack, or with no data ends it.
func (r *Reception) spool(suffix string, data []byte) (err error) {
	if r.last == nil {
		return nil
	}
	if r.last.pack == "" {
		r.last.pack = r.store.tempPack()
	}
	if r.file == nil {
		if err := fault.At("git-receive"); err != nil {
			return err
		}
		if r.file, err = createFile(r.last.pack + suffix); err != nil {
			return err
		}
	}
	if len(data) == 0 {
		err, r.file = r.file.Close(), nil
		return err
	}
	_, err = r.file.Write(data)
	return err
}

// Lacks reports whether another round is needed.
func (r *Reception) Lacks() bool {
	return slices.ContainsFunc(r.roots, func(in *incoming) bool { return !in.complete() })
}

// Need is what to tell the client at the end of a round, or nil if it knows what is held and nothing is lacking.
func (r *Reception) Need() *wire.GitNeed {
	var need wire.GitNeed
	for i, in := range r.roots {
		if in.guessed || !in.complete() {
			holding := in.repo.holding()
			holding.Root = i
			need.Holdings = append(need.Holdings, holding)
		}
	}
	if need.Holdings == nil {
		return nil
	}
	return &need
}

// Close drops whatever Finish has not taken.
func (r *Reception) Close() {
	r.closeFile()
	drop(r.roots)
	r.roots = nil
}

func (r *Reception) closeFile() {
	if r.file != nil {
		r.file.Close()
		r.file = nil
	}
}

func drop(roots []*incoming) {
	for _, in := range roots {
		_ = in.wait() // whoever needed the objects has been told
		in.discard()
		in.repo.store.unpin(in.repo)
	}
}

// discard removes the packs that came and were not adopted.
func (in *incoming) discard() {
	for _, c := range in.changes {
		if c.pack != "" {
			_ = removePack(c.pack) // the next Open clears the directory
		}
	}
	in.changes = nil
}
