package gitdir

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sort"

	"github.com/cortexkit/ck-motor/internal/durable"
	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
)

// The layouts are those of gitformat-pack(5), version 2.
const (
	packSuffix  = ".pack"
	indexSuffix = ".idx"

	packSignature  = "PACK\x00\x00\x00\x02"
	packHeaderSize = len(packSignature) + 4

	// farOffset marks an offset that is a position in the table of 64-bit ones.
	farOffset = 1 << 31
)

var errBadPack = errors.New("a git pack is damaged")

// pack is a pack on disk, with its IDs in memory.
type pack struct {
	format tree.Format
	// name is what git would call it, and path where it is; both lack the suffix.
	name, path string
	size       int64
	ids        []byte
	// safe is set once the files are synced. repository.upkeep guards it.
	safe bool
}

// packed is where one object is in a pack.
type packed struct {
	id     tree.ID
	offset int64
	crc    uint32
}

// openPack reads the IDs of a pack, and checks that its two files belong together.
func openPack(f tree.Format, path string) (*pack, error) {
	index, err := os.ReadFile(path + indexSuffix)
	if err != nil {
		return nil, err
	}
	_, tables, err := indexLayout(f, index)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path + packSuffix)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	sum := make([]byte, f.Size())
	if info.Size() < int64(packHeaderSize+len(sum)) {
		return nil, fmt.Errorf("%w: it is cut short", errBadPack)
	}
	if _, err := file.ReadAt(sum, info.Size()-int64(len(sum))); err != nil {
		return nil, err
	}
	if !bytes.HasPrefix(index[len(index)-2*len(sum):], sum) {
		return nil, fmt.Errorf("%w: its index is another's", errBadPack)
	}
	ids := bytes.Clone(index[tables.IDs:tables.CRCs])
	return &pack{format: f, name: "pack-" + hex.EncodeToString(sum), path: path, size: info.Size(), ids: ids}, nil
}

// indexLayout checks the shape of a pack's index and returns the number of objects and where their tables are.
func indexLayout(f tree.Format, index []byte) (count int64, tables git.PackIndex, err error) {
	end := int64(len(index) - 2*f.Size())
	if end < git.PackIndexOf(0, f.Size()).IDs || !bytes.HasPrefix(index, []byte(git.PackIndexSignature)) {
		return 0, tables, fmt.Errorf("%w: its index has no header", errBadPack)
	}
	count = int64(binary.BigEndian.Uint32(index[git.PackIndexFanout(0xff):]))
	if tables = git.PackIndexOf(count, f.Size()); end < tables.FarOffsets {
		return 0, tables, fmt.Errorf("%w: its index is cut short", errBadPack)
	}
	return count, tables, nil
}

func decodePackIndex(f tree.Format, index []byte) ([]packed, error) {
	count, tables, err := indexLayout(f, index)
	if err != nil {
		return nil, err
	}
	ids, crcs, offsets := index[tables.IDs:], index[tables.CRCs:], index[tables.Offsets:]
	far := index[tables.FarOffsets : len(index)-2*f.Size()]
	objects := make([]packed, count)
	for i := range objects {
		o := &objects[i]
		copy(o.id[:f.Size()], ids[i*f.Size():])
		o.crc, o.offset = binary.BigEndian.Uint32(crcs[i*4:]), int64(binary.BigEndian.Uint32(offsets[i*4:]))
		if o.offset >= farOffset {
			at := (o.offset - farOffset) * 8
			if at+8 > int64(len(far)) {
				return nil, fmt.Errorf("%w: its index is cut short", errBadPack)
			}
			o.offset = int64(binary.BigEndian.Uint64(far[at:]))
		}
	}
	return objects, nil
}

// encodePackIndex sorts objects and returns the index of the pack with the given checksum.
func encodePackIndex(f tree.Format, objects []packed, sum []byte) []byte {
	be := binary.BigEndian
	slices.SortFunc(objects, func(a, b packed) int { return bytes.Compare(a.id[:], b.id[:]) })
	size := int(git.PackIndexOf(int64(len(objects)), f.Size()).FarOffsets) + 2*f.Size()
	out := append(make([]byte, 0, size), git.PackIndexSignature...)
	for first := range 256 {
		out = be.AppendUint32(out, uint32(sort.Search(len(objects), func(i int) bool { return int(objects[i].id[0]) > first })))
	}
	for i := range objects {
		out = append(out, objects[i].id[:f.Size()]...)
	}
	for i := range objects {
		out = be.AppendUint32(out, objects[i].crc)
	}
	var far []byte
	for i := range objects {
		offset := objects[i].offset
		if offset >= farOffset {
			offset, far = farOffset+int64(len(far)/8), be.AppendUint64(far, uint64(offset))
		}
		out = be.AppendUint32(out, uint32(offset))
	}
	return git.AppendChecksum(f, append(append(out, far...), sum...))
}

func (p *pack) has(id tree.ID) bool {
	size := p.format.Size()
	_, found := sort.Find(len(p.ids)/size, func(i int) int { return bytes.Compare(id[:size], p.ids[i*size:][:size]) })
	return found
}

// verify checks both files against their checksums.
func (p *pack) verify() error {
	for _, suffix := range []string{packSuffix, indexSuffix} {
		if err := verifyFile(p.format, p.path+suffix); err != nil {
			return err
		}
	}
	return nil
}

func verifyFile(f tree.Format, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	sum := git.NewChecksum(f)
	if _, err := io.CopyN(sum, file, info.Size()-int64(f.Size())); err != nil {
		return err
	}
	stated, err := io.ReadAll(file)
	if err == nil && !bytes.Equal(stated, sum.Sum(nil)) {
		err = fmt.Errorf("%w: wrong checksum", errBadPack)
	}
	return err
}

// sync makes the pack safe on disk, unless it is.
func (p *pack) sync() error {
	if p.safe {
		return nil
	}
	for _, suffix := range []string{packSuffix, indexSuffix} {
		file, err := os.OpenFile(p.path+suffix, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	err := durable.SyncDir(filepath.Dir(p.path))
	p.safe = err == nil
	return err
}

func removePack(path string) error {
	for _, suffix := range []string{indexSuffix, packSuffix} {
		if err := os.Remove(path + suffix); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}
