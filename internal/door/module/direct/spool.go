package direct

import (
	"encoding/binary"
	"fmt"
	"os"
	"sync"

	"github.com/cortexkit/ck-motor/internal/nameless"
)

const (
	// spoolMemory is how many bytes of records wait in memory before later
	// ones go to disk.
	spoolMemory = 8 << 20
	// spoolSegment is the size at which a new file is begun, so that disk is
	// given back as the reader catches up.
	spoolSegment = 64 << 20
	lengthSize   = 4
)

// spool is an unbounded queue of records whose writer never waits for its reader.
type spool struct {
	memoryLimit, segmentLimit int64
	// recycle is given each pushed record once the spool has no more use for its bytes.
	recycle func([]byte)

	mu       sync.Mutex
	changed  sync.Cond
	memory   [][]byte // older than anything in segments
	inMemory int64
	lent     []byte // what pop last took from memory
	segments []*segment
	buffer   []byte
	ended    error
}

// segment is a file without a name, so that no exit leaves it behind.
type segment struct {
	file          *os.File
	read, written int64
}

func newSpool(memoryLimit, segmentLimit int64, recycle func([]byte)) *spool {
	s := &spool{memoryLimit: memoryLimit, segmentLimit: segmentLimit, recycle: recycle}
	s.changed.L = &s.mu
	return s
}

// push adds a record, and takes over its bytes.
func (s *spool) push(record []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.changed.Signal()
	switch {
	case s.ended != nil:
		return s.ended
	case len(s.segments) == 0 && s.inMemory < s.memoryLimit:
		s.memory = append(s.memory, record)
		s.inMemory += int64(cap(record))
		return nil
	}
	defer s.recycle(record)
	if err := s.write(record); err != nil {
		return fmt.Errorf("spool output for a slow reader: %w", err)
	}
	return nil
}

func (s *spool) write(record []byte) error {
	var last *segment
	if n := len(s.segments); n > 0 && s.segments[n-1].written < s.segmentLimit {
		last = s.segments[n-1]
	} else {
		file, err := createUnnamed()
		if err != nil {
			return err
		}
		last = &segment{file: file}
		s.segments = append(s.segments, last)
	}
	if _, err := last.file.WriteAt(binary.BigEndian.AppendUint32(nil, uint32(len(record))), last.written); err != nil {
		return err
	}
	if _, err := last.file.WriteAt(record, last.written+lengthSize); err != nil {
		return err
	}
	last.written += lengthSize + int64(len(record))
	return nil
}

// createUnnamed uses the cache directory, because the temporary one is often memory.
func createUnnamed() (*os.File, error) {
	dir, err := cacheDir("spools")
	if err != nil {
		return nil, err
	}
	return nameless.File(dir)
}

// end says that no record follows. pop returns why once it has given them all.
func (s *spool) end(why error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = why
	s.changed.Signal()
}

// pop waits for the oldest record, which is valid until the next call.
func (s *spool) pop() ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lent != nil {
		s.recycle(s.lent)
		s.lent = nil
	}
	for {
		switch {
		case len(s.memory) > 0:
			s.lent = s.memory[0]
			s.memory[0], s.memory = nil, s.memory[1:]
			s.inMemory -= int64(cap(s.lent))
			return s.lent, nil
		case len(s.segments) > 0 && s.segments[0].read < s.segments[0].written:
			return s.read(s.segments[0])
		case len(s.segments) > 0:
			_ = s.segments[0].file.Close()
			s.segments = s.segments[1:]
		case s.ended != nil:
			return nil, s.ended
		default:
			s.changed.Wait()
		}
	}
}

func (s *spool) read(from *segment) ([]byte, error) {
	var prefix [lengthSize]byte
	if _, err := from.file.ReadAt(prefix[:], from.read); err != nil {
		return nil, err
	}
	length := int(binary.BigEndian.Uint32(prefix[:]))
	if cap(s.buffer) < length {
		s.buffer = make([]byte, length)
	}
	record := s.buffer[:length]
	_, err := from.file.ReadAt(record, from.read+lengthSize)
	from.read += lengthSize + int64(length)
	return record, err
}

func (s *spool) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, segment := range s.segments {
		_ = segment.file.Close()
	}
	s.segments, s.memory, s.ended = nil, nil, os.ErrClosed
}
