package content

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cortexkit/ck-motor/internal/durable"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// A segment is a file of records. A record is a header, an index of its blobs, and a payload:
//
//	kind u8, index length u32, payload length u32, payload checksum u32, checksum of all that and the index u32
//	per blob: ID, offset u32, size u32
//	a batch as it arrived, or a recipe's extents
const (
	headerSize  = 17
	segmentSize = 64 << 20

	kindBatch  = 1
	kindRecipe = 2

	segmentSuffix = ".pack"
	// sealSuffix names an empty file which says that its segment is on disk in full and will not grow.
	sealSuffix = ".sealed"
)

type segment struct {
	number int
	size   int64
	sealed bool
	// condemned marks a segment that Retain has chosen for Compact.
	condemned bool
}

type record struct {
	number  uint32
	segment *segment
	// offset, length and checksum are the payload's.
	offset           int64
	length, checksum uint32
	// stored is the whole record's length, and weight the unpacked size of all that it was written with.
	stored, weight int64
}

// item is one entry of a record's index.
type item struct {
	id           tree.ID
	offset, size uint32
}

func (s *Store) path(seg *segment, suffix string) string {
	return filepath.Join(s.dir, fmt.Sprintf("%08d%s", seg.number, suffix))
}

// append writes a record, and calls index with the store locked.
func (s *Store) append(kind byte, items []item, payload []byte, index func(*record)) error {
	if len(payload) > wire.MaxFrame {
		return fmt.Errorf("a record of %d bytes is too large to store", len(payload))
	}
	head := make([]byte, headerSize, headerSize+len(items)*(s.format.Size()+8))
	for _, it := range items {
		head = append(head, it.id[:s.format.Size()]...)
		head = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(head, it.offset), it.size)
	}
	r := &record{length: uint32(len(payload)), checksum: crc32.ChecksumIEEE(payload), stored: int64(len(head) + len(payload))}
	head[0] = kind
	binary.LittleEndian.PutUint32(head[1:], uint32(len(head)-headerSize))
	binary.LittleEndian.PutUint32(head[5:], r.length)
	binary.LittleEndian.PutUint32(head[9:], r.checksum)
	binary.LittleEndian.PutUint32(head[13:], headChecksum(head[:headerSize], head[headerSize:]))

	s.appending.Lock()
	defer s.appending.Unlock()
	if s.active == nil || s.active.size >= segmentSize {
		s.lastSegment++
		s.active = &segment{number: s.lastSegment}
		s.mu.Lock()
		s.segments = append(s.segments, s.active)
		s.mu.Unlock()
	}
	r.segment, r.offset = s.active, s.active.size+int64(len(head))
	if err := writeAt(s.path(s.active, segmentSuffix), s.active.size, head, payload); err != nil {
		return fmt.Errorf("storing files: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.active.size += r.stored
	s.addRecord(r)
	index(r)
	return nil
}

func headChecksum(header, index []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(header[:headerSize-4]), crc32.IEEETable, index)
}

// writeAt leaves the file as it was if it fails, so a full disk tears no record.
func writeAt(path string, offset int64, head, payload []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(head, offset); err == nil {
		err = fault.At("content:append")
	}
	if err == nil {
		_, err = f.WriteAt(payload, offset+int64(len(head)))
	}
	if err != nil {
		_ = f.Truncate(offset) // the next record overwrites what is left anyway
	}
	return errors.Join(err, f.Close())
}

func (s *Store) addRecord(r *record) {
	s.lastRecord++
	r.number = s.lastRecord
	s.records[r.number] = r
}

func (s *Store) load() error {
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		digits, isSegment := strings.CutSuffix(entry.Name(), segmentSuffix)
		number, err := strconv.Atoi(digits)
		if !isSegment || err != nil {
			continue
		}
		seg := &segment{number: number}
		_, err = os.Lstat(s.path(seg, sealSuffix))
		seg.sealed = err == nil
		if err := s.loadSegment(seg); err != nil {
			return err
		}
		s.segments, s.lastSegment, s.active = append(s.segments, seg), max(s.lastSegment, number), seg
	}
	if s.active != nil && s.active.sealed {
		s.active = nil
	}
	for id, r := range s.large {
		if !s.complete(r.extents) {
			delete(s.large, id)
		}
	}
	return nil
}

// loadSegment indexes a segment, and cuts it off at the first record that is not whole.
func (s *Store) loadSegment(seg *segment) error {
	f, err := os.OpenFile(s.path(seg, segmentSuffix), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	buffer := borrow()
	defer buffer.giveBack()
	for seg.size < info.Size() {
		switch err := s.loadRecord(f, seg, info.Size(), buffer); {
		case errors.Is(err, ErrMissing):
			return f.Truncate(seg.size)
		case err != nil:
			return err
		}
	}
	return nil
}

func (s *Store) loadRecord(f io.ReaderAt, seg *segment, fileSize int64, buffer *scratch) error {
	var header [headerSize]byte
	if seg.size+headerSize > fileSize {
		return ErrMissing
	}
	if _, err := f.ReadAt(header[:], seg.size); err != nil {
		return err
	}
	field := func(at int) uint32 { return binary.LittleEndian.Uint32(header[at:]) }
	indexSize, itemSize := int64(field(1)), s.format.Size()+8
	r := &record{segment: seg, offset: seg.size + headerSize + indexSize, length: field(5), checksum: field(9)}
	r.stored = headerSize + indexSize + int64(r.length)
	if seg.size+r.stored > fileSize || indexSize%int64(itemSize) != 0 {
		return ErrMissing
	}
	index := make([]byte, indexSize)
	if _, err := f.ReadAt(index, seg.size+headerSize); err != nil {
		return err
	}
	if headChecksum(header[:], index) != field(13) {
		return ErrMissing
	}
	items := make([]item, 0, len(index)/itemSize)
	for entry := range slices.Chunk(index, itemSize) {
		numbers := entry[s.format.Size():]
		it := item{offset: binary.LittleEndian.Uint32(numbers), size: binary.LittleEndian.Uint32(numbers[4:])}
		copy(it.id[:], entry[:s.format.Size()])
		items = append(items, it)
	}
	if header[0] == kindRecipe || !seg.sealed {
		if err := buffer.read(f, r); err != nil {
			return err
		}
	}
	var extents []wire.Extent
	switch {
	case header[0] == kindBatch:
		s.addRecord(r)
		s.addBatch(r, items)
	case header[0] == kindRecipe && len(items) == 1 && wire.Unmarshal(buffer.packed, &extents) == nil:
		s.addRecord(r)
		r.weight = 1
		s.large[items[0].id] = newRecipe(r.number, extents)
	default:
		return ErrMissing
	}
	seg.size += r.stored
	return nil
}

// Seal puts the full segments on disk, so that the next Open need not check their bytes.
func (s *Store) Seal() error {
	defer s.reading()()
	s.appending.Lock()
	s.mu.RLock()
	full := slices.DeleteFunc(slices.Clone(s.segments), func(seg *segment) bool {
		return seg.sealed || seg.condemned || seg == s.active || seg.size == 0
	})
	s.mu.RUnlock()
	s.appending.Unlock()
	for _, seg := range full {
		f, err := os.OpenFile(s.path(seg, segmentSuffix), os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		if err := errors.Join(f.Sync(), f.Close()); err != nil {
			return err
		}
		if err := durable.WriteFile(s.path(seg, sealSuffix), nil); err != nil {
			return err
		}
		s.mu.Lock()
		seg.sealed = true
		s.mu.Unlock()
	}
	return nil
}
