// Package delta describes a large file, or a tree, to a side that holds a similar one, in about as many bytes as
// the two differ. Its checksums are short: whoever rebuilds something must check the result against its object ID.
package delta

import (
	"encoding/binary"
	"errors"
	"io"
	"math/bits"

	"github.com/cespare/xxhash/v2"
	"github.com/restic/chunker"
)

// MinSize is the size from which a file is worth a delta.
const MinSize = 256 << 10

const (
	// polynomial is irreducible and of degree 53. Both sides must use the same one.
	polynomial       = chunker.Pol(0x3DA3358B4DC173)
	minBits, maxBits = 11, 18
	chunkRecord      = 12 // checksum, length
)

// Signature lists the chunks of a file. Chunks end where the content says, so an insert moves no later boundary.
type Signature struct {
	// Bits sets the chunks' size: at least 1<<Bits bytes, and twice that on average.
	Bits   uint8
	Chunks []byte
}

// Nothing is the signature of an empty base, for a file of the given size. Chunks grow with the square root of the
// size, which balances the signature against the bytes that an edit drags along.
func Nothing(size int64) Signature {
	return Signature{Bits: uint8(min(max(bits.Len64(uint64(size))/2, minBits), maxBits))}
}

// Sign computes the signature of a file of the given size.
func Sign(size int64, body io.WriterTo) (Signature, error) {
	s := newSplitter(Nothing(size).Bits, func(chunk, []byte) error { return nil })
	if _, err := body.WriteTo(s); err != nil {
		return Signature{}, err
	}
	return s.finish()
}

// Editor is told, in order, how to make a file out of a base.
type Editor interface {
	// Copy takes a range of the base.
	Copy(offset, length int64) error
	// Insert takes new bytes, which are valid only during the call.
	Insert(data []byte) error
}

// Compare reads a file, describes it to the editor in terms of the base, and returns the file's own signature.
func Compare(base Signature, file io.Reader, to Editor) (Signature, error) {
	if base.Bits < minBits || base.Bits > maxBits || len(base.Chunks)%chunkRecord != 0 {
		return Signature{}, errors.New("malformed file signature")
	}
	count := len(base.Chunks) / chunkRecord
	offsets := make([]int64, count+1)
	index := make(map[chunk]int, count)
	for i := range count {
		c := base.chunk(i)
		offsets[i+1] = offsets[i] + int64(c.length)
		if _, seen := index[c]; !seen {
			index[c] = i
		}
	}
	next := 0
	s := newSplitter(base.Bits, func(c chunk, data []byte) error {
		// Among equal chunks, the one that continues the last copy lets the editor merge the two.
		if next >= count || base.chunk(next) != c {
			at, found := index[c]
			if !found {
				return to.Insert(data)
			}
			next = at
		}
		next++
		return to.Copy(offsets[next-1], int64(c.length))
	})
	if _, err := io.CopyBuffer(s, file, make([]byte, MinSize)); err != nil {
		return Signature{}, err
	}
	return s.finish()
}

type chunk struct {
	sum    uint64
	length uint32
}

func (s Signature) chunk(i int) chunk {
	record := s.Chunks[i*chunkRecord:]
	return chunk{binary.LittleEndian.Uint64(record), binary.LittleEndian.Uint32(record[8:])}
}

// splitter cuts what is written to it into chunks.
type splitter struct {
	cutter    *chunker.BaseChunker
	emit      func(chunk, []byte) error
	pending   []byte
	signature Signature
}

func newSplitter(size uint8, emit func(chunk, []byte) error) *splitter {
	cutter := chunker.NewBase(polynomial, chunker.WithBaseAverageBits(int(size)), chunker.WithBaseBoundaries(1<<size, 8<<size))
	return &splitter{cutter: cutter, emit: emit, signature: Signature{Bits: size}}
}

func (s *splitter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		cut := s.cutter.NextSplitPoint(rest)
		if cut < 0 {
			s.pending = append(s.pending, rest...)
			break
		}
		data := rest[:cut]
		if len(s.pending) > 0 {
			data = append(s.pending, data...)
			s.pending = data[:0]
		}
		if err := s.add(data); err != nil {
			return 0, err
		}
		rest = rest[cut:]
	}
	return len(p), nil
}

func (s *splitter) add(data []byte) error {
	c := chunk{xxhash.Sum64(data), uint32(len(data))}
	s.signature.Chunks = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(s.signature.Chunks, c.sum), c.length)
	return s.emit(c, data)
}

func (s *splitter) finish() (Signature, error) {
	var err error
	if len(s.pending) > 0 {
		err = s.add(s.pending)
	}
	return s.signature, err
}
