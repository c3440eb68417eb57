package wire

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/tree"
)

// The frames that bring the caller's git state to a runner. Each round of an
// upload has one GitOffer, then for each repository that changed a GitUpdate
// and perhaps a pack. All but the offer and the need are streams of bytes, cut
// into frames of one kind and ended by an empty one.
const (
	KindGitOffer Kind = 80 + iota
	KindGitNeed
	KindGitUpdate    // a GitUpdate, marshalled
	KindGitPackIndex // the index of the pack that follows
	KindGitPack      // a git pack, for the repository of the last update
)

// IsGit reports whether a frame is one of those above.
func IsGit(kind Kind) bool { return kind >= KindGitOffer && kind <= KindGitPack }

// GitDigest identifies the git state of a repository, or of a root with its submodules.
type GitDigest [16]byte

// GitOffer names the git state of each root of a snapshot.
type GitOffer struct {
	Roots []GitRoot `cbor:"1,keyasint"`
}

func (GitOffer) Kind() Kind { return KindGitOffer }

// GitRoot is one root in a GitOffer.
type GitRoot struct {
	Path string `cbor:"1,keyasint"`
	// Repository is what the worktrees of one repository have in common.
	Repository string    `cbor:"2,keyasint"`
	Digest     GitDigest `cbor:"3,keyasint"`
	// Epoch is from the GitHolding that the client relies on; 0 if it has none.
	Epoch uint64 `cbor:"4,keyasint,omitempty"`
	// Repos is left out if the runner is believed to know Digest.
	Repos []GitRepo `cbor:"5,keyasint,omitempty"`
}

// GitRepo is a root's own repository, or a submodule's.
type GitRepo struct {
	// Path leads from the root to the submodule.
	Path   string
	Format tree.Format
	Digest GitDigest
}

// GitNeed says that the client's belief about some roots was wrong or missing. If no Need follows it, the client's
// guess was good enough, and this is for its next upload.
type GitNeed struct{ Holdings []GitHolding }

func (GitNeed) Kind() Kind { return KindGitNeed }

// GitHolding is what a runner holds for the repository of one root.
type GitHolding struct {
	Root int
	// Epoch changes whenever the runner may have lost something of the repository.
	Epoch uint64
	// Held is by GitRepo.Path.
	Held map[string]GitHeld
}

// GitHeld sums up the objects that a runner holds of one repository.
type GitHeld struct {
	// Tips are commits held with all their ancestors, newest first.
	Tips []tree.ID `cbor:",omitempty"`
	// Named are the tags and other objects that refs name, held with all that they reach.
	Named []tree.ID `cbor:",omitempty"`
	// Shallow are the commits whose parents are not held after all.
	Shallow []tree.ID `cbor:",omitempty"`
	// Partial means that held commits may lack trees and blobs, but for those in Whole.
	Partial bool      `cbor:",omitempty"`
	Whole   []tree.ID `cbor:",omitempty"`
	// Short is the least budget that would have let more through; 0 if the budget held nothing back.
	Short int64 `cbor:",omitempty"`
}

// GitGain is what an update adds to a GitHeld.
type GitGain struct {
	GitHeld
	// Passed are old tips that the new ones reach.
	Passed []tree.ID `cbor:",omitempty"`
	// Afresh means that the update relied on nothing held.
	Afresh bool `cbor:",omitempty"`
}

// Forgetting a tip or a whole commit only makes some objects travel again.
const (
	maxGitTips  = 128
	maxGitWhole = 4
)

// Covers reports whether h is known to have each of ids with all that it reaches.
func (h GitHeld) Covers(ids []tree.ID) bool {
	return !h.Partial && h.Short == 0 && len(h.Shallow) == 0 && len(unite(nil, ids, slices.Concat(h.Tips, h.Named))) == 0
}

// With returns h after a gain. Both sides keep their books with it.
func (h GitHeld) With(gain GitGain) GitHeld {
	if gain.Afresh {
		h = GitHeld{}
	}
	short := cmp.Or(min(h.Short, gain.Short), h.Short, gain.Short)
	tips := unite(gain.Tips, h.Tips, gain.Passed)
	whole := unite(gain.Whole, h.Whole, nil)
	return GitHeld{
		Tips: tips[:min(len(tips), maxGitTips)], Whole: whole[:min(len(whole), maxGitWhole)],
		Named: unite(gain.Named, h.Named, nil), Shallow: unite(gain.Shallow, h.Shallow, nil),
		Partial: h.Partial || gain.Partial, Short: short,
	}
}

// unite returns fresh, followed by those of old that are in neither fresh nor drop.
func unite(fresh, old, drop []tree.ID) []tree.ID {
	if len(fresh)+len(drop) == 0 {
		return old
	}
	skip := map[tree.ID]bool{}
	for _, id := range slices.Concat(fresh, drop) {
		skip[id] = true
	}
	return slices.Concat(fresh, slices.DeleteFunc(slices.Clone(old), func(id tree.ID) bool { return skip[id] }))
}

// GitUpdate gives one repository of the offer its new state and objects.
type GitUpdate struct {
	Root, Repo int
	// Serial names the lists that this update makes. The state's digest cannot, since
	// one index is a different list for each snapshot. Base is the Serial of the update,
	// for any worktree of the repository, to whose lists the changes apply; 0 for none.
	Serial, Base uint64

	Head  tree.ID
	Files GitChanges[GitFile]
	Refs  GitChanges[GitRef]
	Index GitChanges[GitEntry]

	// Assumes, in an offer with no epoch, lists what the update takes to be held with all that it reaches.
	Assumes []tree.ID `cbor:",omitempty"`

	Gain GitGain
	// Reuse lists the paths, from the repository's top, of files and directories of the
	// snapshot that the runner is to make objects of. It does the same unasked for the
	// files that the index takes from the snapshot.
	Reuse []string `cbor:",omitempty"`
	// Objects are sent here if they are few and small; else a pack follows.
	Objects []GitObject `cbor:",omitempty"`
	// Bases lists, as Reuse does, the files that the pack may hold deltas of.
	Bases []string `cbor:",omitempty"`
}

// GitObject is an object's kind, such as "commit", and content.
type GitObject struct {
	Kind    string
	Content []byte
}

// GitFile is a file of the job's .git, by its slashed name there.
type GitFile struct{ Name, Content string }

func (f GitFile) Compare(other GitFile) int { return strings.Compare(f.Name, other.Name) }

// GitCleanFilter is the GitFile that stands in for the caller's filter programs.
// It consults GitCleanList, where the runner writes the GitEntry.Clean and ID of
// each entry that has both, in hex, a pair a line.
const (
	GitCleanFilter = "info/clean-filter"
	GitCleanList   = "info/clean-files"
)

// GitRef is a ref below refs/ that is not symbolic.
type GitRef struct {
	Name string  `cbor:"1,keyasint"`
	ID   tree.ID `cbor:"2,keyasint"`
}

func (r GitRef) Compare(other GitRef) int { return strings.Compare(r.Name, other.Name) }

// GitEntry is a place where the index is not simply the snapshot's files. It
// replaces the file at Path, or if Path ends in a slash all that is below.
type GitEntry struct {
	Path  string `cbor:"1,keyasint"`
	Stage uint8  `cbor:"2,keyasint,omitempty"`
	// Mode is 0 if the index has nothing here.
	Mode  tree.Mode `cbor:"3,keyasint,omitempty"`
	Flags uint8     `cbor:"4,keyasint,omitempty"`
	ID    tree.ID   `cbor:"5,keyasint,omitzero"`
	// Clean, if set, is the ID of bytes on disk that the caller's filters turn into ID.
	Clean tree.ID `cbor:"6,keyasint,omitzero"`
}

func (e GitEntry) Compare(other GitEntry) int {
	return cmp.Or(strings.Compare(e.Path, other.Path), cmp.Compare(e.Stage, other.Stage))
}

// GitRecord is an item of a list that is sorted by a key.
type GitRecord[T any] interface {
	comparable
	// Compare orders two records by their keys.
	Compare(T) int
}

// GitChanges is the difference between two sorted lists.
type GitChanges[T GitRecord[T]] struct {
	// Set holds new and changed records, in order.
	Set []T `cbor:"1,keyasint,omitempty"`
	// Gone holds the positions of old records whose keys are no more, in order.
	Gone []int `cbor:"2,keyasint,omitempty"`
}

// DiffGit finds the changes that turn from into to.
func DiffGit[T GitRecord[T]](from, to []T) (c GitChanges[T]) {
	i := 0
	for _, record := range to {
		for ; i < len(from) && from[i].Compare(record) < 0; i++ {
			c.Gone = append(c.Gone, i)
		}
		if i == len(from) || from[i] != record {
			c.Set = append(c.Set, record)
		}
		if i < len(from) && from[i].Compare(record) == 0 {
			i++
		}
	}
	for ; i < len(from); i++ {
		c.Gone = append(c.Gone, i)
	}
	return c
}

// Apply is the inverse of DiffGit. It does not modify from, and may return it.
func (c GitChanges[T]) Apply(from []T) []T {
	if len(c.Set)+len(c.Gone) == 0 {
		return from
	}
	to := make([]T, 0, len(from)+len(c.Set))
	for i, record := range from {
		for len(c.Set) > 0 && c.Set[0].Compare(record) < 0 {
			to, c.Set = append(to, c.Set[0]), c.Set[1:]
		}
		if len(c.Gone) > 0 && c.Gone[0] == i {
			c.Gone = c.Gone[1:]
		} else if len(c.Set) == 0 || c.Set[0].Compare(record) != 0 {
			to = append(to, record)
		}
	}
	return append(to, c.Set...)
}
