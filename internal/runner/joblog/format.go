// Package joblog keeps one job's output and status in its directory, and reads them back by sequence number.
//
// The supervisor owns the Writer. The runner mirrors its Progress in a Live log, whose Readers read the files directly.
// Output lies in segments, so that the oldest can be deleted; what a full disk refuses travels through memory instead.
// Whatever is lost, a Reader says so on the next chunk that it returns.
package joblog

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
)

const (
	// Kept is how much of a job's latest output is kept.
	Kept = 256 << 20
	// MaxChunk bounds one chunk of output.
	MaxChunk = 256 << 10

	// A record is a checksum of all that follows it, a length whose top bit marks stderr, and the bytes.
	headerSize = 8
	stderrBit  = 1 << 31

	segmentName = "output.%d.%d"
)

// limits are the sizes that tests shrink.
type limits struct {
	kept, segment uint64
	// window is how far a job may run ahead of its slowest reader.
	window uint64
}

func defaultLimits() limits { return limits{kept: Kept, segment: 8 << 20, window: 4 << 20} }

// unsavedLimit is more than a job can be ahead of a reader, even with the window widened.
func (l limits) unsavedLimit() uint64 { return 4 * l.window }

// position is where a chunk begins: its number, and the size of all records before it.
type position struct {
	Seq, Offset uint64
}

func (p position) after(size int) position { return position{p.Seq + 1, p.Offset + uint64(size)} }

// path names the segment that begins at p.
func (p position) path(dir string) string {
	return filepath.Join(dir, fmt.Sprintf(segmentName, p.Seq, p.Offset))
}

// listSegments returns where each segment in dir begins, in order.
func listSegments(dir string) ([]position, error) {
	entries, err := os.ReadDir(dir)
	var segments []position
	for _, entry := range entries {
		var p position
		if _, err := fmt.Sscanf(entry.Name(), segmentName, &p.Seq, &p.Offset); err == nil {
			segments = append(segments, p)
		}
	}
	slices.SortFunc(segments, func(a, b position) int { return cmp.Compare(a.Seq, b.Seq) })
	return segments, err
}

// record is a header and the bytes that follow it.
type record []byte

// stamp fills in the header.
func (r record) stamp(stderr bool) {
	length := uint32(len(r) - headerSize)
	if stderr {
		length |= stderrBit
	}
	binary.BigEndian.PutUint32(r[4:], length)
	binary.BigEndian.PutUint32(r, crc32.ChecksumIEEE(r[4:]))
}

// size is that of the whole record, by its header.
func (r record) size() int { return headerSize + int(binary.BigEndian.Uint32(r[4:])&^stderrBit) }

func (r record) stderr() bool { return binary.BigEndian.Uint32(r[4:])&stderrBit != 0 }

// intact is false for a record that a crash tore or left as zeros.
func (r record) intact() bool { return binary.BigEndian.Uint32(r) == crc32.ChecksumIEEE(r[4:]) }

// unsaved is a record that the disk refused.
type unsaved struct {
	At     position
	Record record
}

// trimUnsaved drops the records that begin more than limit bytes before end.
func trimUnsaved(records []unsaved, end, limit uint64) []unsaved {
	for len(records) > 0 && records[0].At.Offset+limit < end {
		records[0] = unsaved{}
		records = records[1:]
	}
	return records
}

// unsavedFrom returns the records numbered seq and up.
func unsavedFrom(records []unsaved, seq uint64) []unsaved {
	i, _ := slices.BinarySearchFunc(records, seq, func(u unsaved, seq uint64) int { return cmp.Compare(u.At.Seq, seq) })
	return records[i:]
}

// Progress is what a Writer tells a Live log: how far it has come, and what is not on disk.
type Progress struct {
	Next    position  `cbor:"1,keyasint"`
	Unsaved []unsaved `cbor:"2,keyasint,omitempty"`
}
