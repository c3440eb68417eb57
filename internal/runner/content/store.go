// Package content stores the bytes of one repository's files on a runner, by git object ID.
//
// Blobs stay in the compressed batches that they arrived in, appended to a few large files. A large file is a list
// of ranges of smaller blobs, so its versions share what they have in common. An ID is always computed here, from
// the bytes. The store is a cache, so nothing waits for the disk: whatever a crash tore is found by its checksum
// and dropped, and the client sends it again.
package content

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"sort"
	"sync"

	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// ErrMissing says that the store does not hold a blob, or that it held a damaged copy and has dropped it.
var ErrMissing = errors.New("the runner's copy of a file is missing or damaged")

// Store is safe for concurrent use. It keeps no file open between calls.
type Store struct {
	dir    string
	format tree.Format

	// appending orders writes to the active segment. It is taken before mu.
	appending sync.Mutex
	active    *segment
	// lastSegment is the highest segment number in use.
	lastSegment int

	mu       sync.RWMutex
	blobs    map[tree.ID]place
	large    map[tree.ID]*recipe
	records  map[uint32]*record
	segments []*segment
	// lastRecord numbers the records in the order in which they were added.
	lastRecord uint32
	// holds counts the holders by the first record that they protect.
	holds map[uint32]int
	// readers counts the reads in progress. A segment that was compacted stays in doomed until there are none.
	readers int
	doomed  []*segment
	losses  uint64
	// scattered holds the blobs that the last sparse read found in many batches.
	scattered []tree.ID
}

// place is where a blob is in an unpacked batch. It holds no pointer, so the garbage collector skips the index.
type place struct{ record, offset, size uint32 }

// recipe is a large file. Its extents name only blobs that are in batches.
type recipe struct {
	record  uint32
	extents []wire.Extent
	// ends holds the offset in the file at which each extent ends.
	ends []int64
}

func newRecipe(record uint32, extents []wire.Extent) *recipe {
	r := &recipe{record: record, extents: extents, ends: make([]int64, len(extents))}
	var end int64
	for i, e := range extents {
		end += e.Length
		r.ends[i] = end
	}
	return r
}

func (r *recipe) size() int64 {
	if len(r.ends) == 0 {
		return 0
	}
	return r.ends[len(r.ends)-1]
}

// Open loads the store in dir, which it makes if need be. Only one Store may use a directory.
func Open(dir string, format tree.Format) (*Store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	s := &Store{
		dir: dir, format: format,
		blobs: map[tree.ID]place{}, large: map[tree.ID]*recipe{}, records: map[uint32]*record{}, holds: map[uint32]int{},
	}
	if err := s.load(); err != nil {
		return nil, fmt.Errorf("loading the content store: %w", err)
	}
	return s, nil
}

// Has reports whether the store holds a blob.
func (s *Store) Has(id tree.ID) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	_, small := s.blobs[id]
	return small || s.large[id] != nil
}

// Empty reports whether the store holds nothing.
func (s *Store) Empty() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.blobs) == 0
}

// Losses grows whenever damage is found. While it stays the same, only Retain has removed blobs.
func (s *Store) Losses() uint64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.losses
}

// Put stores the blobs of a compressed batch. If seen is not nil it is shown each of them, valid during the call.
func (s *Store) Put(packed []byte, seen func(id tree.ID, data []byte)) error {
	buffer := borrow()
	defer buffer.giveBack()
	if err := buffer.unpack(packed); err != nil {
		return fmt.Errorf("unpacking a batch of files: %w", err)
	}
	var items []item
	err := wire.SplitBatch(buffer.plain, func(offset int, blob []byte) {
		id := s.format.Sum("blob", blob)
		items = append(items, item{id, uint32(offset), uint32(len(blob))})
		if seen != nil {
			seen(id, blob)
		}
	})
	if err != nil {
		return err
	}
	return s.putBatch(items, packed)
}

func (s *Store) putBatch(items []item, packed []byte) error {
	return s.append(kindBatch, items, packed, func(r *record) { s.addBatch(r, items) })
}

// addBatch indexes a batch. The newest copy of a blob wins, which is what lets a Hold protect it.
func (s *Store) addBatch(r *record, items []item) {
	for _, it := range items {
		s.blobs[it.id] = place{r.number, it.offset, it.size}
		r.weight += int64(it.size) + 1
	}
}

// Compose stores a large file that is made of ranges of stored blobs. It returns ErrMissing if one of those is not
// there, or if together they do not hash to id.
func (s *Store) Compose(id tree.ID, parts []wire.Extent) error {
	defer s.reading()()
	s.mu.RLock()
	extents, ok := s.flatten(parts)
	body, located := s.locate(extents)
	s.mu.RUnlock()
	if !ok || !located {
		return ErrMissing
	}
	hash := s.format.NewHash("blob", body.size)
	if _, err := body.WriteTo(hash); err != nil {
		return err
	}
	if hash.ID() != id {
		return ErrMissing
	}
	return s.putRecipe(id, extents)
}

func (s *Store) putRecipe(id tree.ID, extents []wire.Extent) error {
	payload, err := wire.Marshal(extents)
	if err != nil {
		return err
	}
	return s.append(kindRecipe, []item{{id: id}}, payload, func(r *record) {
		r.weight = 1
		if s.complete(extents) {
			s.large[id] = newRecipe(r.number, extents)
		}
	})
}

// flatten replaces ranges of large files with ranges of the blobs that those are made of.
func (s *Store) flatten(parts []wire.Extent) (extents []wire.Extent, ok bool) {
	for _, part := range parts {
		if part.Offset < 0 || part.Length <= 0 || part.Length > math.MaxInt64-part.Offset {
			return nil, false
		}
		base := s.large[part.Blob]
		if base == nil {
			extents = wire.AppendExtent(extents, part)
			continue
		}
		at, end := part.Offset, part.Offset+part.Length
		if end > base.size() {
			return nil, false
		}
		for i := sort.Search(len(base.ends), func(i int) bool { return base.ends[i] > at }); at < end; i++ {
			e := base.extents[i]
			e.Offset += e.Length - (base.ends[i] - at)
			e.Length = min(base.ends[i], end) - at
			extents, at = wire.AppendExtent(extents, e), at+e.Length
		}
	}
	return extents, true
}

// complete reports whether every extent lies within a stored blob.
func (s *Store) complete(extents []wire.Extent) bool {
	return !slices.ContainsFunc(extents, func(e wire.Extent) bool {
		p, ok := s.blobs[e.Blob]
		return !ok || e.Offset < 0 || e.Length < 0 || e.Length > int64(p.size)-e.Offset
	})
}

// forget drops the blobs for which gone is true, and the large files that cannot be made without them.
func (s *Store) forget(gone func(id tree.ID, record uint32) bool) {
	for id, p := range s.blobs {
		if gone(id, p.record) {
			delete(s.blobs, id)
		}
	}
	for id, r := range s.large {
		if gone(id, r.record) || !s.complete(r.extents) {
			delete(s.large, id)
		}
	}
}
