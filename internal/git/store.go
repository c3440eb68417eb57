package git

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/zlib"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/cortexkit/ck-motor/internal/tree"
)

// The layouts are those of gitformat-loose(5) and gitformat-pack(5).
const (
	typeOffsetDelta = 6

	// maxStored and maxChain bound what is read here: an object's size, and the deltas that lead to it.
	maxStored = 1 << 20
	maxChain  = 64
)

// store reads small objects straight from an objects directory, in a hundredth of the time that starting git takes.
// It returns only what hashes to the ID asked for. That it finds nothing proves nothing: the object may be large,
// borrowed, on its way to another pack, or stored in a way that only git reads. It is for one goroutine.
type store struct {
	format tree.Format
	dir    string
	// packs gives the packs' paths without a suffix, as they were at the first call.
	packs func() []string

	in      *bufio.Reader
	inflate io.Reader
}

func newStore(f tree.Format, dir string) *store {
	return &store{format: f, dir: dir, in: bufio.NewReader(nil), packs: sync.OnceValue(func() (packs []string) {
		entries, _ := os.ReadDir(filepath.Join(dir, "pack"))
		for _, entry := range entries {
			if name, ok := strings.CutSuffix(entry.Name(), ".idx"); ok {
				packs = append(packs, filepath.Join(dir, "pack", name))
			}
		}
		return packs
	})}
}

func (s *store) read(id tree.ID) (kind string, content []byte, ok bool) {
	if kind, content = s.loose(id); kind == "" {
		kind, content = s.packed(id)
	}
	return kind, content, kind != "" && s.format.Sum(kind, content) == id
}

func (s *store) loose(id tree.ID) (kind string, content []byte) {
	hex := s.format.Hex(id)
	file, err := os.Open(filepath.Join(s.dir, hex[:2], hex[2:]))
	if err != nil {
		return "", nil
	}
	defer file.Close()
	head, content, _ := bytes.Cut(s.inflated(file), []byte{0})
	kind, _, _ = strings.Cut(string(head), " ")
	return kind, content
}

// inflated returns the start of a zlib stream: all of it, unless it is too long or damaged.
func (s *store) inflated(from io.Reader) []byte {
	var err error
	if s.in.Reset(from); s.inflate == nil {
		s.inflate, err = zlib.NewReader(s.in)
	} else {
		err = s.inflate.(zlib.Resetter).Reset(s.in, nil)
	}
	if err != nil {
		return nil
	}
	data, _ := io.ReadAll(io.LimitReader(s.inflate, maxStored))
	return data
}

func (s *store) packed(id tree.ID) (kind string, content []byte) {
	for _, path := range s.packs() {
		index, err := os.Open(path + ".idx")
		if err != nil {
			continue
		}
		offset, found := findInIndex(index, id[:s.format.Size()])
		if index.Close(); !found {
			continue
		}
		if pack, err := os.Open(path + ".pack"); err == nil {
			kind, content = s.entry(pack, offset, maxChain)
			pack.Close()
			break
		}
	}
	return kind, content
}

// findInIndex returns where an object is in its pack, if that is in the first 2 GiB.
func findInIndex(index io.ReaderAt, id []byte) (offset int64, found bool) {
	buf := make([]byte, len(id))
	at := func(offset int64, n int) []byte {
		_, _ = index.ReadAt(buf[:n], offset) // what follows from a failure has the wrong hash
		return buf[:n]
	}
	number := func(offset int64) int64 { return int64(binary.BigEndian.Uint32(at(offset, 4))) }
	low, high := int64(0), number(PackIndexFanout(id[0]))
	if id[0] > 0 {
		low = number(PackIndexFanout(id[0] - 1))
	}
	tables, size := PackIndexOf(number(PackIndexFanout(0xff)), len(id)), int64(len(id))
	i, found := sort.Find(int(high-low), func(i int) int { return bytes.Compare(id, at(tables.IDs+(low+int64(i))*size, len(id))) })
	if !found {
		return 0, false
	}
	offset = number(tables.Offsets + 4*(low+int64(i)))
	return offset, offset <= math.MaxInt32
}

// entry reads the object at an offset of a pack, through at most so many deltas.
func (s *store) entry(pack io.ReaderAt, offset int64, deltas int) (kind string, content []byte) {
	start := make([]byte, 20)
	_, _ = pack.ReadAt(start, offset) // a checksum of that length ends every pack
	_, distance, length := SplitPackEntry(start)
	if length == 0 || deltas < 0 {
		return "", nil
	}
	content = s.inflated(io.NewSectionReader(pack, offset+int64(length), math.MaxInt32))
	if distance == 0 {
		return [8]string{1: "commit", 2: "tree", 3: "blob", 4: "tag"}[start[0]>>4&7], content
	}
	kind, base := s.entry(pack, offset-distance, deltas-1)
	return kind, applyDelta(base, content)
}

// SplitPackEntry parses the start of a pack entry: the bytes of its type and size, how
// far back its base is if it says so, and the length of both; 0 if it is malformed.
func SplitPackEntry(entry []byte) (header []byte, distance int64, length int) {
	length = 1 + slices.IndexFunc(entry, func(b byte) bool { return b&0x80 == 0 })
	if length == 0 || entry[0]>>4&7 != typeOffsetDelta {
		return entry[:length], 0, length
	}
	distance, n := Offset(entry[length:])
	if distance == 0 {
		return nil, 0, 0
	}
	return entry[:length], distance, length + n
}

// applyDelta stops short if the delta is malformed or makes too much.
func applyDelta(base, delta []byte) (out []byte) {
	for range 2 { // the sizes of the base and of the result
		_, n := binary.Uvarint(delta)
		delta = delta[max(n, 0):]
	}
	for len(delta) > 0 && len(out) < maxStored {
		op := int(delta[0])
		if delta = delta[1:]; op < 0x80 {
			n := min(op, len(delta))
			out, delta = append(out, delta[:n]...), delta[n:]
			continue
		}
		// Each low bit says that one byte of the offset, or then of the size, is there.
		var fields uint64
		for i := range 7 {
			if op>>i&1 != 0 && len(delta) > 0 {
				fields, delta = fields|uint64(delta[0])<<(8*i), delta[1:]
			}
		}
		from, size := fields&math.MaxUint32, cmp.Or(fields>>32, 0x10000)
		if from+size > uint64(len(base)) {
			break
		}
		out = append(out, base[from:from+size]...)
	}
	return out
}

// Packed is the size of a repository's own packs.
type Packed struct {
	// Objects is an estimate from above.
	Objects, Bytes int64
	// Borrows says that the repository also has the objects of others, which are not counted.
	Borrows bool
}

// Packed leaves out what it cannot read.
func (r *Repo) Packed() (p Packed) {
	dir := filepath.Join(r.CommonDir, "objects")
	for _, path := range newStore(r.Format, dir).packs() {
		p.Objects += statOrZero(path+".idx").Size / int64(r.Format.Size()+4)
		p.Bytes += statOrZero(path + ".pack").Size
	}
	p.Borrows = statOrZero(filepath.Join(dir, "info", "alternates")).Size > 0
	return p
}

// LooseBytes is the disk space that the objects outside packs take.
func (r *Repo) LooseBytes(ctx context.Context) (int64, error) {
	out, err := Output(ctx, r.Top, "count-objects")
	var count, kibibytes int64
	if err == nil {
		_, err = fmt.Sscanf(string(out), "%d objects, %d kilobytes", &count, &kibibytes)
	}
	return kibibytes << 10, err
}
