package content

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Hold keeps whatever is added from now on until release is called, whether or not a tree names it.
func (s *Store) Hold() (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	from := s.lastRecord + 1
	s.holds[from]++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.holds[from]--; s.holds[from] == 0 {
			delete(s.holds, from)
		}
	}
}

// reading keeps every segment's file in place until done is called.
func (s *Store) reading() (done func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readers++
	return func() {
		var doomed []*segment
		s.mu.Lock()
		if s.readers--; s.readers == 0 {
			doomed, s.doomed = s.doomed, nil
		}
		s.mu.Unlock()
		for _, seg := range doomed {
			// A file that stays is loaded by the next Open, and collected again.
			if err := os.Remove(s.path(seg, sealSuffix)); err == nil || errors.Is(err, fs.ErrNotExist) {
				_ = os.Remove(s.path(seg, segmentSuffix))
			}
		}
	}
}

// Retain picks the segments of which at least the given share is waste, and drops from them every blob that is
// neither in one of the trees nor under a Hold. It touches no file; Compact then frees the space.
func (s *Store) Retain(trees []*tree.Dir, waste float64) {
	live := map[tree.ID]bool{}
	for _, d := range trees {
		markLive(d, live)
	}
	s.appending.Lock()
	defer s.appending.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	held := s.lastRecord + 1
	for from := range s.holds {
		held = min(held, from)
	}
	used := map[uint32]int64{}
	for id, r := range s.large {
		if live[id] || r.record >= held {
			used[r.record] = 1
			for _, e := range r.extents {
				live[e.Blob] = true
			}
		}
	}
	for id, p := range s.blobs {
		if live[id] || p.record >= held {
			used[p.record] += int64(p.size) + 1
		}
	}
	useful := map[*segment]float64{}
	for number, weight := range used {
		r := s.records[number]
		useful[r.segment] += float64(r.stored) * float64(weight) / float64(r.weight)
	}
	for _, seg := range s.segments {
		if useful[seg] <= (1-waste)*float64(seg.size) {
			seg.condemned = true
		}
	}
	if s.active != nil && s.active.condemned {
		s.active = nil
	}
	s.forget(func(id tree.ID, record uint32) bool {
		return !live[id] && record < held && s.records[record].segment.condemned
	})
}

func markLive(d *tree.Dir, live map[tree.ID]bool) {
	if live[d.ID] {
		return
	}
	live[d.ID] = true
	for i := range d.Entries {
		if e := &d.Entries[i]; e.Dir != nil {
			markLive(e.Dir, live)
		} else {
			live[e.ID] = true
		}
	}
}

// Compact moves what is left in the segments that Retain picked, one at a time, and deletes them. Reads and writes
// go on meanwhile. Calls to Compact and Retain must not overlap.
func (s *Store) Compact() error {
	for {
		s.mu.RLock()
		var victim *segment
		if at := slices.IndexFunc(s.segments, func(seg *segment) bool { return seg.condemned }); at >= 0 {
			victim = s.segments[at]
		}
		s.mu.RUnlock()
		if victim == nil {
			return nil
		}
		if err := s.evacuate(victim); err != nil {
			return err
		}
	}
}

func (s *Store) evacuate(seg *segment) error {
	defer s.reading()()
	type survivor struct {
		id tree.ID
		span
	}
	var survivors []survivor
	recipes := map[tree.ID][]wire.Extent{}
	s.mu.RLock()
	for id, p := range s.blobs {
		if r := s.records[p.record]; r.segment == seg {
			survivors = append(survivors, survivor{id, span{r, p.offset, p.size}})
		}
	}
	for id, r := range s.large {
		if s.records[r.record].segment == seg {
			recipes[id] = r.extents
		}
	}
	s.mu.RUnlock()
	slices.SortFunc(survivors, func(a, b survivor) int {
		return cmp.Or(cmp.Compare(a.record.number, b.record.number), cmp.Compare(a.offset, b.offset))
	})

	batch, out := borrow(), repacker{store: s}
	defer batch.giveBack()
	for i, v := range survivors {
		if i == 0 || v.record != survivors[i-1].record {
			if err := s.fetch(v.record, batch); err != nil {
				return err
			}
		}
		data, err := v.in(batch)
		if err == nil {
			err = out.add(v.id, data)
		}
		if err != nil {
			return err
		}
	}
	if err := out.flush(); err != nil {
		return err
	}
	for id, extents := range recipes {
		if err := s.putRecipe(id, extents); err != nil {
			return err
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for number, r := range s.records {
		if r.segment == seg {
			delete(s.records, number)
		}
	}
	s.segments = slices.DeleteFunc(s.segments, func(other *segment) bool { return other == seg })
	s.doomed = append(s.doomed, seg)
	return nil
}

// repacker stores blobs again, side by side in new batches.
type repacker struct {
	store *Store
	plain []byte
	items []item
}

func (p *repacker) add(id tree.ID, data []byte) error {
	var room []byte
	p.plain, room = wire.GrowBatch(p.plain, len(data))
	copy(room, data)
	p.items = append(p.items, item{id, uint32(len(p.plain) - len(data)), uint32(len(data))})
	if len(p.plain) < wire.BatchSize {
		return nil
	}
	return p.flush()
}

func (p *repacker) flush() error {
	if len(p.items) == 0 {
		return nil
	}
	err := p.store.putBatch(p.items, wire.Compress(nil, wire.Quick, p.plain))
	p.plain, p.items = p.plain[:0], p.items[:0]
	return err
}
