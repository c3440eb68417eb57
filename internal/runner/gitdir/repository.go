package gitdir

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/durable"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// repository holds the objects of one caller's repository and its submodules,
// in dir/FORMAT/pack. While it is loaded it only ever gains objects.
type repository struct {
	store    *Store
	key, dir string

	// Guarded by store.mu.
	pins          int
	used, stamped time.Time
	timer         *time.Timer
	// untidy says that packs are to be joined once nothing is pinned.
	untidy bool

	// upkeep is held while loading, saving or removing.
	upkeep  sync.Mutex
	removed bool

	mu sync.Mutex
	// epoch is 0 until the repository is loaded.
	epoch uint64
	// packs, largest first, and held are replaced and never modified.
	packs     []*pack
	held      map[string]wire.GitHeld
	checkouts map[checkoutKey]*checkout
	// whole has the trees that are known to be held with all that is below them.
	whole map[tree.ID]bool

	// storing is held, shared, by each upload that is accepted but whose objects are still being written,
	// and while joined packs are removed.
	storing sync.RWMutex
}

// settle waits until what clients have been told is held is so.
func (r *repository) settle() {
	r.storing.Lock()
	defer r.storing.Unlock()
}

// disown makes clients ask again what is held.
func (r *repository) disown() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.epoch = newEpoch()
}

func newEpoch() uint64 { return rand.Uint64() | 1 }

func (r *repository) isWhole(id tree.ID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.whole[id]
}

// maxWhole bounds the memory of repository.whole, which only saves time.
const maxWhole = 1 << 16

func (r *repository) addWhole(ids []tree.ID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.whole == nil || len(r.whole) > maxWhole {
		r.whole = map[tree.ID]bool{}
	}
	for _, id := range ids {
		r.whole[id] = true
	}
}

type checkoutKey struct{ client, path string }

// manifest lists the packs that are safe on disk, and what they amount to.
type manifest struct {
	Packs []string
	Held  map[string]wire.GitHeld
}

const manifestName = "manifest"

func (r *repository) packDir(f tree.Format) string { return filepath.Join(r.dir, f.String(), "pack") }

// load reads the repository unless that is done. A pack that the manifest does
// not list may be torn, or may be in use by a job that outlived the runner, so
// it stays if it is whole.
func (r *repository) load() error {
	if r.holding().Epoch != 0 {
		return nil
	}
	r.upkeep.Lock()
	defer r.upkeep.Unlock()
	if r.holding().Epoch != 0 {
		return nil
	}
	var saved manifest
	if data, err := os.ReadFile(filepath.Join(r.dir, manifestName)); err != nil || wire.Unmarshal(data, &saved) != nil {
		saved = manifest{}
	}
	var packs []*pack
	listed := 0
	for _, f := range []tree.Format{tree.SHA1, tree.SHA256} {
		entries, err := os.ReadDir(r.packDir(f))
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
		for _, entry := range entries {
			name, ok := strings.CutSuffix(entry.Name(), packSuffix)
			if !ok {
				continue
			}
			path := filepath.Join(r.packDir(f), name)
			safe := slices.Contains(saved.Packs, name)
			p, err := openPack(f, path)
			if err == nil && !safe {
				err = p.verify()
			}
			if err != nil {
				if !errors.Is(err, errBadPack) && !errors.Is(err, os.ErrNotExist) {
					return err
				}
				if err := removePack(path); err != nil {
					return err
				}
				continue
			}
			if p.safe = safe; safe {
				listed++
			}
			packs = append(packs, p)
		}
	}
	if listed != len(saved.Packs) {
		saved.Held = nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.epoch, r.held, r.checkouts = newEpoch(), saved.Held, map[checkoutKey]*checkout{}
	r.setPacks(packs)
	return nil
}

func (r *repository) setPacks(packs []*pack) {
	slices.SortFunc(packs, func(a, b *pack) int { return int(b.size - a.size) })
	r.packs = packs
}

func (r *repository) holding() wire.GitHolding {
	r.mu.Lock()
	defer r.mu.Unlock()
	return wire.GitHolding{Epoch: r.epoch, Held: r.held}
}

func (r *repository) currentPacks() []*pack {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.packs
}

// adopt moves a pack from the temporary directory to where git finds it, or removes it.
func (r *repository) adopt(p *pack) (err error) {
	defer func(temp string) {
		if err != nil {
			_ = removePack(temp) // the next Open clears the directory
		}
	}(p.path)
	if err := os.MkdirAll(r.packDir(p.format), 0o700); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	path := filepath.Join(r.packDir(p.format), p.name)
	if slices.ContainsFunc(r.packs, func(other *pack) bool { return other.path == path }) {
		return removePack(p.path)
	}
	if err := fault.At("git-pack:before"); err != nil {
		return err
	}
	// Git finds a pack by its index, so that comes second.
	for _, suffix := range []string{packSuffix, indexSuffix} {
		if err := os.Rename(p.path+suffix, path+suffix); err != nil {
			return err
		}
	}
	p.path = path
	r.setPacks(append(slices.Clone(r.packs), p))
	return fault.At("git-pack:after")
}

// record notes a checkout's new state, once all of its objects are adopted.
func (r *repository) record(key checkoutKey, c *checkout, gains map[string]wire.GitGain) {
	r.mu.Lock()
	defer r.mu.Unlock()
	held := map[string]wire.GitHeld{}
	maps.Copy(held, r.held)
	for path, gain := range gains {
		held[path] = held[path].With(gain)
	}
	r.held, r.checkouts[key] = held, c
}

func (r *repository) checkout(key checkoutKey) *checkout {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.checkouts[key]
}

// state finds a state in any of the repository's checkouts.
func (r *repository) state(serial uint64) *state {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.checkouts {
		for _, s := range c.states {
			if s.serial == serial {
				return s
			}
		}
	}
	return nil
}

func (r *repository) forget(key checkoutKey) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.checkouts, key)
}

// save puts the new packs and then the manifest on disk. With tidy it first
// joins small packs, if it may.
func (r *repository) save(tidy bool) error {
	r.upkeep.Lock()
	defer r.upkeep.Unlock()
	if r.removed {
		return nil
	}
	var joined []*pack
	var tidyErr error
	if tidy && r.mayJoin() {
		if joined, tidyErr = r.consolidate(); tidyErr != nil {
			tidyErr = fmt.Errorf("join packs: %w", tidyErr)
		}
	}
	r.mu.Lock()
	packs := slices.DeleteFunc(slices.Clone(r.packs), func(p *pack) bool { return slices.Contains(joined, p) })
	saved := manifest{Held: r.held}
	r.mu.Unlock()
	for _, p := range packs {
		if err := p.sync(); err != nil {
			return err
		}
		saved.Packs = append(saved.Packs, p.name)
	}
	data, err := wire.Marshal(saved)
	if err != nil {
		return err
	}
	if err := durable.WriteFile(filepath.Join(r.dir, manifestName), data); err != nil {
		return err
	}
	if len(joined) == 0 {
		return tidyErr
	}
	// A job may have come meanwhile. One that comes from here on waits in settle.
	r.storing.RLock()
	defer r.storing.RUnlock()
	if !r.mayJoin() {
		return tidyErr
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.packs = slices.DeleteFunc(slices.Clone(r.packs), func(p *pack) bool { return slices.Contains(joined, p) })
	for _, p := range joined {
		tidyErr = errors.Join(tidyErr, removePack(p.path))
	}
	return tidyErr
}

// remove deletes a repository that the store has forgotten.
func (r *repository) remove() error {
	r.upkeep.Lock()
	defer r.upkeep.Unlock()
	r.removed = true
	trash := filepath.Join(r.store.temp(), filepath.Base(r.dir))
	if err := os.Rename(r.dir, trash); err != nil {
		return err
	}
	return os.RemoveAll(trash)
}
