package tree

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"os"
	"path/filepath"

	"github.com/cortexkit/ck-motor/internal/durable"
	"github.com/cortexkit/ck-motor/internal/tree/disk"
)

// The cache file pairs stamps with hashes, and is believed only where a file
// still has its stamp. It is cacheMagic, the object format, the root's list
// and a CRC-32. A list is its items, in order, and a NUL. An item is its name, a
// NUL and its kind; then a list for a directory, or else flags, stamp and ID.
const cacheMagic = "motor stat cache 1\n"

const stampSize = 4 * 8

func (t *Tracker) readCache() *node {
	data, _ := os.ReadFile(t.options.CacheFile) // without it, files are hashed again
	if root := decodeCache(t.options.Format, data); root != nil {
		return root
	}
	return &node{dirty: true}
}

func (t *Tracker) writeCache(data []byte) {
	err := os.MkdirAll(filepath.Dir(t.options.CacheFile), 0o700)
	if err == nil {
		err = durable.WriteFile(t.options.CacheFile, data)
	}
	if err != nil {
		t.pool.log.Warn("cannot save file hashes, so a restart will compute them again", "error", err)
	}
}

func encodeCache(f Format, root *node) []byte {
	size := 0
	root.walk(func(n *node) { size += len(n.items) * (24 + stampSize + f.Size()) })
	data := append(append(make([]byte, 0, size), cacheMagic...), byte(f))
	data = appendItems(data, f, root)
	return binary.LittleEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
}

func appendItems(data []byte, f Format, n *node) []byte {
	for i := range n.items {
		it := &n.items[i]
		if it.child == nil && it.flags&hashed == 0 {
			continue
		}
		data = append(data, it.name...)
		if it.child != nil {
			data = appendItems(append(data, 0, byte(disk.Directory)), f, it.child)
			continue
		}
		data = append(data, 0, byte(it.kind), byte(it.flags&unsettled))
		for _, number := range [...]uint64{uint64(it.stamp.Size), uint64(it.stamp.Modified), uint64(it.stamp.Changed), it.stamp.Inode} {
			data = binary.LittleEndian.AppendUint64(data, number)
		}
		data = append(data, it.id[:f.Size()]...)
	}
	return append(data, 0)
}

// decodeCache returns nil unless data is a whole cache for format f.
func decodeCache(f Format, data []byte) *node {
	end := len(data) - crc32.Size
	if end < 0 || crc32.ChecksumIEEE(data[:end]) != binary.LittleEndian.Uint32(data[end:]) {
		return nil
	}
	body, ok := bytes.CutPrefix(data[:end], append([]byte(cacheMagic), byte(f)))
	decoder, root := cacheDecoder{format: f, rest: body}, &node{dirty: true}
	if !ok || !decoder.list(root, 0) || len(decoder.rest) > 0 {
		return nil
	}
	return root
}

type cacheDecoder struct {
	format Format
	rest   []byte
	// stack gathers the lists being read, so that each is allocated once.
	stack []item
}

func (d *cacheDecoder) list(n *node, depth int) bool {
	start := len(d.stack)
	for previous := ""; ; {
		name, rest, ok := bytes.Cut(d.rest, []byte{0})
		if ok && len(name) == 0 {
			n.items = append(n.items, d.stack[start:]...)
			d.rest, d.stack = rest, d.stack[:start]
			return true
		}
		it := item{name: string(name), flags: due}
		if len(rest) == 0 || it.name <= previous || CheckName(it.name) != nil || depth >= maxDepth {
			return false
		}
		it.kind, d.rest, previous = disk.Kind(rest[0]), rest[1:], it.name
		if it.kind == disk.Directory {
			it.child = &node{parent: n, path: Join(n.path, it.name), dirty: true}
			ok = d.list(it.child, depth+1)
		} else {
			ok = d.file(&it)
		}
		if !ok {
			return false
		}
		d.stack = append(d.stack, it)
	}
}

func (d *cacheDecoder) file(it *item) bool {
	size := 1 + stampSize + d.format.Size()
	if len(d.rest) < size {
		return false
	}
	number := func(i int) uint64 { return binary.LittleEndian.Uint64(d.rest[1+8*i:]) }
	it.flags |= hashed | itemFlags(d.rest[0])&unsettled
	it.stamp = disk.Stamp{Size: int64(number(0)), Modified: int64(number(1)), Changed: int64(number(2)), Inode: number(3)}
	copy(it.id[:], d.rest[1+stampSize:size])
	d.rest = d.rest[size:]
	return true
}
