package content

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Workers is how many batches are worth handling at once.
func Workers() int { return min(runtime.GOMAXPROCS(0), 8) }

// scratch holds one batch in both forms.
type scratch struct{ packed, plain []byte }

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func borrow() *scratch       { return scratches.Get().(*scratch) }
func (b *scratch) giveBack() { scratches.Put(b) }

// read loads a record's payload into packed.
func (b *scratch) read(f io.ReaderAt, r *record) error {
	b.packed = slices.Grow(b.packed[:0], int(r.length))[:r.length]
	_, err := f.ReadAt(b.packed, r.offset)
	if errors.Is(err, io.EOF) || err == nil && crc32.ChecksumIEEE(b.packed) != r.checksum {
		return ErrMissing
	}
	return err
}

func (b *scratch) unpack(packed []byte) (err error) {
	b.plain, err = wire.Decompress(b.plain, packed)
	return err
}

// fetch unpacks a stored batch. If that is damaged it drops every damaged record, so that one more upload heals all.
func (s *Store) fetch(r *record, into *scratch) error {
	err := s.readPayload(r, into)
	if errors.Is(err, ErrMissing) {
		s.scrub(into)
	}
	if err != nil {
		return err
	}
	return into.unpack(into.packed)
}

func (s *Store) readPayload(r *record, into *scratch) error {
	f, err := os.Open(s.path(r.segment, segmentSuffix))
	if errors.Is(err, fs.ErrNotExist) {
		return ErrMissing
	} else if err != nil {
		return err
	}
	defer f.Close()
	return into.read(f, r)
}

func (s *Store) scrub(buffer *scratch) {
	s.appending.Lock()
	defer s.appending.Unlock()
	s.active = nil
	_ = os.MkdirAll(s.dir, 0o700) // someone may have deleted it; if this fails, so will the next write
	s.mu.Lock()
	defer s.mu.Unlock()
	for number, r := range s.records {
		if errors.Is(s.readPayload(r, buffer), ErrMissing) {
			delete(s.records, number)
			r.segment.condemned = true
			// Without its seal the segment is checked by the next Open, should that come before Compact.
			_ = os.Remove(s.path(r.segment, sealSuffix))
		}
	}
	s.forget(func(_ tree.ID, record uint32) bool { return s.records[record] == nil })
	s.losses++
}

// span is a range of an unpacked batch.
type span struct {
	record       *record
	offset, size uint32
}

func (p span) in(batch *scratch) ([]byte, error) {
	if int64(p.offset)+int64(p.size) > int64(len(batch.plain)) {
		return nil, ErrMissing
	}
	return batch.plain[p.offset:][:p.size], nil
}

// largeBody streams a large file in bounded memory.
type largeBody struct {
	store *Store
	spans []span
	size  int64
}

func (s *Store) locate(extents []wire.Extent) (*largeBody, bool) {
	if !s.complete(extents) {
		return nil, false
	}
	body := &largeBody{store: s, spans: make([]span, len(extents))}
	for i, e := range extents {
		p := s.blobs[e.Blob]
		body.spans[i] = span{s.records[p.record], p.offset + uint32(e.Offset), uint32(e.Length)}
		body.size += e.Length
	}
	return body, true
}

func (b *largeBody) WriteTo(w io.Writer) (int64, error) {
	// An edited file alternates between a batch of old bytes and a few batches of new ones.
	const kept = 4
	type unpacked struct {
		record *record
		*scratch
	}
	var recent []unpacked
	defer func() {
		for _, u := range recent {
			u.giveBack()
		}
	}()
	var written int64
	for _, p := range b.spans {
		at := slices.IndexFunc(recent, func(u unpacked) bool { return u.record == p.record })
		if at < 0 {
			if len(recent) < kept {
				recent = append(recent, unpacked{scratch: borrow()})
			}
			at = len(recent) - 1
			recent[at].record = p.record
			if err := b.store.fetch(p.record, recent[at].scratch); err != nil {
				return written, err
			}
		}
		hit := recent[at]
		copy(recent[1:at+1], recent[:at])
		recent[0] = hit
		data, err := p.in(hit.scratch)
		if err != nil {
			return written, err
		}
		n, err := w.Write(data)
		if written += int64(n); err != nil {
			return written, err
		}
	}
	return written, nil
}

// wanted is a blob that a caller asked for, at that index of its list.
type wanted struct {
	index int
	span
	large *largeBody
}

// Each calls fn with the content of each of the blobs, in the order of storage and from up to Workers goroutines,
// so that every batch is unpacked once. A body is valid during the call. The first error ends it.
func (s *Store) Each(ctx context.Context, ids []tree.ID, fn func(i int, size int64, body io.WriterTo) error) error {
	defer s.reading()()
	groups, err := s.plan(ids)
	if err != nil {
		return err
	}
	if len(groups) == 1 {
		return s.serve(groups[0], fn)
	}
	s.noteScattered(ids, groups)
	workers, stop := errgroup.WithContext(ctx)
	workers.SetLimit(Workers())
	for _, group := range groups {
		if stop.Err() != nil {
			break
		}
		workers.Go(func() error { return s.serve(group, fn) })
	}
	return cmp.Or(workers.Wait(), ctx.Err())
}

// plan groups blobs by batch. A large file is a group of its own.
func (s *Store) plan(ids []tree.ID) ([][]wanted, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var groups [][]wanted
	byRecord := map[uint32]int{}
	for i, id := range ids {
		if p, ok := s.blobs[id]; ok {
			at, ok := byRecord[p.record]
			if !ok {
				at, byRecord[p.record], groups = len(groups), len(groups), append(groups, nil)
			}
			groups[at] = append(groups[at], wanted{index: i, span: span{s.records[p.record], p.offset, p.size}})
			continue
		}
		r := s.large[id]
		if r == nil {
			return nil, fmt.Errorf("blob %s: %w", s.format.Hex(id), ErrMissing)
		}
		body, _ := s.locate(r.extents) // a recipe is indexed only while it is complete
		groups = append(groups, []wanted{{index: i, large: body}})
	}
	return groups, nil
}

func (s *Store) serve(group []wanted, fn func(int, int64, io.WriterTo) error) error {
	if w := group[0]; w.large != nil {
		return fn(w.index, w.large.size, w.large)
	}
	batch := borrow()
	defer batch.giveBack()
	if err := s.fetch(group[0].record, batch); err != nil {
		return err
	}
	for _, w := range group {
		data, err := w.in(batch)
		if err == nil {
			err = fn(w.index, int64(len(data)), bytes.NewReader(data))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
