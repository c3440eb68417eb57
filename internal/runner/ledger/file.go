package ledger

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"
)

const (
	// frameHead is a record's length and checksum.
	frameHead = 8
	// reserveStep is how much zeroed space is kept past the last record. A record that lands in it changes no metadata,
	// which makes its sync cheaper, and it can still be written when the disk is full.
	reserveStep = 1 << 20
)

// file is an append-only sequence of checksummed records, followed by zeros.
type file struct {
	*os.File
	end, size int64
}

// span is where a record's bytes are.
type span struct{ offset, length int64 }

func (f *file) append(record []byte) (span, error) {
	framed := binary.BigEndian.AppendUint32(make([]byte, 0, frameHead+len(record)), uint32(len(record)))
	framed = binary.BigEndian.AppendUint32(framed, crc32.ChecksumIEEE(record))
	if _, err := f.WriteAt(append(framed, record...), f.end); err != nil {
		return span{}, err
	}
	at := span{f.end + frameHead, int64(len(record))}
	f.end = at.offset + at.length
	f.size = max(f.size, f.end)
	return at, nil
}

// reserve tops up the zeroed space once half of it is used.
func (f *file) reserve() error {
	if f.size-f.end >= reserveStep/2 {
		return nil
	}
	n, err := f.WriteAt(make([]byte, reserveStep), f.size)
	f.size += int64(n)
	return err
}

func (f *file) read(at span) ([]byte, error) {
	record := make([]byte, at.length)
	_, err := f.ReadAt(record, at.offset)
	return record, err
}

// scan visits each whole record, finds the end, and reports whether anything but zeros follows it.
func (f *file) scan(visit func(record []byte, at span) error) (damaged bool, err error) {
	info, err := f.Stat()
	if err != nil {
		return false, err
	}
	f.size = info.Size()
	in := bufio.NewReaderSize(io.NewSectionReader(f, 0, f.size), 1<<16)
	for f.size-f.end >= frameHead {
		var head [frameHead]byte
		if _, err := io.ReadFull(in, head[:]); err != nil {
			return false, err
		}
		at := span{f.end + frameHead, int64(binary.BigEndian.Uint32(head[:]))}
		if at.length == 0 || at.length > f.size-at.offset {
			break
		}
		record := make([]byte, at.length)
		if _, err := io.ReadFull(in, record); err != nil {
			return false, err
		}
		if crc32.ChecksumIEEE(record) != binary.BigEndian.Uint32(head[4:]) || visit(record, at) != nil {
			break
		}
		f.end = at.offset + at.length
	}
	rest, err := f.read(span{f.end, f.size - f.end})
	if err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	return len(bytes.TrimLeft(rest, "\x00")) > 0, nil
}
