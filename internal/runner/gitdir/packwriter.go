package gitdir

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"hash/adler32"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
)

// The types of a pack's entries.
const (
	typeCommit = 1
	typeTree   = 2
	typeBlob   = 3
	typeTag    = 4
)

func entryType(kind string) (byte, error) {
	switch kind {
	case "commit":
		return typeCommit, nil
	case "tree":
		return typeTree, nil
	case "blob":
		return typeBlob, nil
	case "tag":
		return typeTag, nil
	}
	return 0, fmt.Errorf("git has no object of kind %q", kind)
}

// packWriter writes a pack and its index. Any goroutine may add to it.
type packWriter struct {
	format tree.Format
	path   string
	// buffers holds a *bytes.Buffer for each goroutine that is encoding an entry.
	buffers sync.Pool

	mu      sync.Mutex
	file    *os.File
	out     *bufio.Writer
	sum     hash.Hash
	offset  int64
	crc     uint32
	objects []packed
}

// tempPack is a fresh path for a pack.
func (s *Store) tempPack() string { return filepath.Join(s.temp(), rand.Text()) }

func createFile(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
}

// newPackWriter starts a pack of count objects. Call finish or abandon.
func newPackWriter(f tree.Format, path string, count int) (*packWriter, error) {
	file, err := createFile(path + packSuffix)
	if err != nil {
		return nil, err
	}
	w := &packWriter{format: f, path: path, file: file, sum: git.NewChecksum(f), objects: make([]packed, 0, count)}
	w.out = bufio.NewWriterSize(io.MultiWriter(file, w.sum), min(count*(4<<10), 256<<10))
	w.buffers.New = func() any { return new(bytes.Buffer) }
	_, _ = w.Write(binary.BigEndian.AppendUint32([]byte(packSignature), uint32(count))) // finish reports the error
	return w, nil
}

// Write appends to the entry being written; only the function given to entry may call it.
func (w *packWriter) Write(p []byte) (int, error) {
	w.offset += int64(len(p))
	w.crc = crc32.Update(w.crc, crc32.IEEETable, p)
	return w.out.Write(p)
}

// entry adds the object whose entry write puts into the pack at offset.
func (w *packWriter) entry(id tree.ID, write func(out io.Writer, offset int64) error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	offset := w.offset
	w.crc = 0
	err := write(w, offset)
	w.objects = append(w.objects, packed{id, offset, w.crc})
	return err
}

// maxBuffered is the largest object that is encoded before its turn to be written.
const maxBuffered = 1 << 20

// add adds an object without compressing it, which would cost more time than all the rest of a first run.
func (w *packWriter) add(id tree.ID, typ byte, size int64, body io.WriterTo) error {
	if size > maxBuffered {
		return w.entry(id, func(out io.Writer, _ int64) error { return writeStored(out, typ, size, body) })
	}
	buffer := w.buffers.Get().(*bytes.Buffer)
	defer w.buffers.Put(buffer)
	buffer.Reset()
	if err := writeStored(buffer, typ, size, body); err != nil {
		return err
	}
	return w.entry(id, func(out io.Writer, _ int64) error {
		_, err := buffer.WriteTo(out)
		return err
	})
}

// finish completes the pack, or removes it if that fails.
func (w *packWriter) finish() (p *pack, err error) {
	if err = w.out.Flush(); err == nil {
		sum := w.sum.Sum(nil)
		_, err = w.file.Write(sum)
		err = errors.Join(err, w.file.Close(), os.WriteFile(w.path+indexSuffix, encodePackIndex(w.format, w.objects, sum), 0o600))
	}
	if err == nil {
		p, err = openPack(w.format, w.path)
	}
	if err != nil {
		w.abandon()
	}
	return p, err
}

func (w *packWriter) abandon() {
	w.file.Close()
	_ = removePack(w.path) // the next Open clears the directory
}

// writeStored writes a pack entry whose zlib stream is made of stored blocks.
func writeStored(out io.Writer, typ byte, size int64, body io.WriterTo) error {
	header := []byte{typ<<4 | byte(size&0x0f)}
	for rest := size >> 4; rest > 0; rest >>= 7 {
		header[len(header)-1] |= 0x80
		header = append(header, byte(rest&0x7f))
	}
	if _, err := out.Write(append(header, 0x78, 0x01)); err != nil {
		return err
	}
	blocks := storedBlocks{out: out, sum: adler32.New()}
	if n, err := body.WriteTo(&blocks); err != nil {
		return err
	} else if n != size {
		return fmt.Errorf("an object of %d bytes has %d", size, n)
	}
	const lastBlock = "\x01\x00\x00\xff\xff"
	_, err := out.Write(blocks.sum.Sum([]byte(lastBlock)))
	return err
}

// storedBlocks frames what is written to it as deflate blocks that are not compressed (RFC 1951).
type storedBlocks struct {
	out    io.Writer
	sum    hash.Hash32
	header [5]byte
}

func (s *storedBlocks) Write(p []byte) (int, error) {
	s.sum.Write(p)
	for rest := p; len(rest) > 0; {
		n := min(len(rest), 0xffff)
		binary.LittleEndian.PutUint16(s.header[1:], uint16(n))
		binary.LittleEndian.PutUint16(s.header[3:], ^uint16(n))
		if _, err := s.out.Write(s.header[:]); err != nil {
			return 0, err
		}
		if _, err := s.out.Write(rest[:n]); err != nil {
			return 0, err
		}
		rest = rest[n:]
	}
	return len(p), nil
}
