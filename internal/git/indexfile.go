package git

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"iter"
	"math/bits"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/tree"
)

// The layout is that of gitformat-index(5).
const (
	indexHeaderSize = 12
	entryStatSize   = 40

	bitAssumeValid  = 0x8000
	bitExtended     = 0x4000
	stageShift      = 12
	nameLengthMask  = 0x0fff
	bitSkipWorktree = 0x4000
	bitIntentToAdd  = 0x2000

	// maxExpansion bounds how much version 4's shared prefixes may inflate a file.
	maxExpansion = 64
)

var errBadIndex = errors.New("the index is damaged")

// NewChecksum starts the checksum that ends an index or a pack.
func NewChecksum(f tree.Format) hash.Hash {
	if f == tree.SHA256 {
		return sha256.New()
	}
	return sha1.New()
}

// AppendChecksum ends a file with the checksum of its bytes.
func AppendChecksum(f tree.Format, data []byte) []byte {
	sum := NewChecksum(f)
	sum.Write(data)
	return sum.Sum(data)
}

// decodeIndex returns the entries of one index file and, if it is the top half
// of a split index, its link extension.
func decodeIndex(f tree.Format, data []byte) (entries []Entry, link []byte, err error) {
	be, size := binary.BigEndian, f.Size()
	if len(data) < indexHeaderSize+size || string(data[:4]) != "DIRC" {
		return nil, nil, fmt.Errorf("%w: bad signature", errBadIndex)
	}
	version, count := be.Uint32(data[4:]), int(be.Uint32(data[8:]))
	if version < 2 || version > 4 {
		return nil, nil, fmt.Errorf("index version %d is unknown to motor", version)
	}
	rest := data[indexHeaderSize : len(data)-size]
	fixed := entryStatSize + size + 2
	if count > len(rest)/fixed {
		return nil, nil, fmt.Errorf("%w: it is cut short", errBadIndex)
	}
	// The paths share one allocation.
	var names strings.Builder
	names.Grow(len(rest) - count*fixed)
	previous := ""
	entries = make([]Entry, count)
	for i := range entries {
		if len(rest) < fixed+2 {
			return nil, nil, fmt.Errorf("%w: it is cut short", errBadIndex)
		}
		e := &entries[i]
		e.Stat = Stat{be.Uint32(rest), be.Uint32(rest[4:]), be.Uint32(rest[8:]), be.Uint32(rest[12:]), be.Uint32(rest[20:]), be.Uint32(rest[36:])}
		e.Mode = tree.Mode(be.Uint32(rest[24:]))
		copy(e.ID[:], rest[entryStatSize:entryStatSize+size])
		word, extended, at := be.Uint16(rest[fixed-2:]), uint16(0), fixed
		if word&bitExtended != 0 {
			extended, at = be.Uint16(rest[at:]), at+2
		}
		e.Stage, e.Flags = uint8(word>>stageShift&3), decodeFlags(word, extended)
		start := names.Len()
		if version == 4 {
			strip, n := Offset(rest[at:])
			if n == 0 || strip > int64(len(previous)) || start > maxExpansion*len(data) {
				return nil, nil, fmt.Errorf("%w: bad path after %q", errBadIndex, previous)
			}
			names.WriteString(previous[:len(previous)-int(strip)])
			at += n
		}
		length := bytes.IndexByte(rest[at:], 0)
		end := at + length + 1
		if version != 4 {
			end = (end + 7) &^ 7
		}
		if length < 0 || end > len(rest) {
			return nil, nil, fmt.Errorf("%w: it is cut short", errBadIndex)
		}
		names.Write(rest[at : at+length])
		e.Path = names.String()[start:]
		previous, rest = e.Path, rest[end:]
	}
	link, err = decodeExtensions(rest)
	return entries, link, err
}

func decodeFlags(word, extended uint16) (flags Flags) {
	if word&bitAssumeValid != 0 {
		flags |= AssumeUnchanged
	}
	if extended&bitSkipWorktree != 0 {
		flags |= SkipWorktree
	}
	if extended&bitIntentToAdd != 0 {
		flags |= IntentToAdd
	}
	return flags
}

func decodeExtensions(rest []byte) (link []byte, err error) {
	for len(rest) > 0 {
		if len(rest) < 8 || int(binary.BigEndian.Uint32(rest[4:])) > len(rest)-8 {
			return nil, fmt.Errorf("%w: it is cut short", errBadIndex)
		}
		name, body := string(rest[:4]), rest[8:8+int(binary.BigEndian.Uint32(rest[4:]))]
		switch optional := name[0] >= 'A' && name[0] <= 'Z'; {
		case name == "link":
			link = body
		case name != "sdir" && !optional:
			return nil, fmt.Errorf("the index extension %q is unknown to motor", name)
		}
		rest = rest[8+len(body):]
	}
	return link, nil
}

// Offset decodes the number with which git spells a distance, in an index of
// version 4 and in a pack. n is its length in bytes, or 0 if it is malformed.
func Offset(data []byte) (value int64, n int) {
	for i, b := range data[:min(len(data), 8)] {
		value = value<<7 | int64(b&0x7f)
		if b&0x80 == 0 {
			return value, i + 1
		}
		value++
	}
	return 0, 0
}

// joinSplit applies the top half of a split index to the shared half that it names.
func joinSplit(f tree.Format, top []Entry, link []byte, read func(string) ([]byte, error)) ([]Entry, error) {
	var id tree.ID
	if copy(id[:f.Size()], link) < f.Size() {
		return nil, fmt.Errorf("%w: bad link to its shared half", errBadIndex)
	}
	if id == (tree.ID{}) {
		return top, nil
	}
	data, err := read("sharedindex." + f.Hex(id))
	if err != nil {
		return nil, err
	}
	shared, _, err := decodeIndex(f, data)
	if err != nil {
		return nil, err
	}
	var deleted, replaced []int
	if bitmaps := link[f.Size():]; len(bitmaps) > 0 {
		var ok bool
		if deleted, bitmaps, ok = decodeBitmap(bitmaps, len(shared)); ok {
			replaced, _, ok = decodeBitmap(bitmaps, len(shared))
		}
		if !ok || len(replaced) > len(top) {
			return nil, fmt.Errorf("%w: bad link to its shared half", errBadIndex)
		}
	}
	for i, at := range replaced {
		top[i].Path = shared[at].Path
		shared[at] = top[i]
	}
	for _, at := range deleted {
		shared[at].Path = ""
	}
	// An added entry takes the place of a shared one of the same path and stage.
	all := slices.Concat(top[len(replaced):], slices.DeleteFunc(shared, func(e Entry) bool { return e.Path == "" }))
	slices.SortStableFunc(all, Entry.Compare)
	return slices.CompactFunc(all, func(a, b Entry) bool { return a.Compare(b) == 0 }), nil
}

// decodeBitmap lists the set bits of an EWAH bitmap, which must be below limit.
func decodeBitmap(data []byte, limit int) (set []int, rest []byte, ok bool) {
	be := binary.BigEndian
	if len(data) < 12 || int(be.Uint32(data[4:])) > (len(data)-12)/8 {
		return nil, nil, false
	}
	end := 8 + 8*int(be.Uint32(data[4:]))
	at := 0
	for words := data[8:end]; len(words) > 0; {
		marker := be.Uint64(words)
		run, literals := 64*int(uint32(marker>>1)), int(marker>>33)
		words = words[8:]
		if literals > len(words)/8 || at+run > limit+64 {
			return nil, nil, false
		}
		if marker&1 != 0 {
			for i := range run {
				set = append(set, at+i)
			}
		}
		for at += run; literals > 0; literals-- {
			for word := be.Uint64(words); word != 0; word &= word - 1 {
				set = append(set, at+bits.TrailingZeros64(word))
			}
			words, at = words[8:], at+64
		}
	}
	return set, data[end+4:], len(set) == 0 || set[len(set)-1] < limit
}

// EncodeIndex returns the file that holds entries, which must be sorted, and of which there
// are about count. uid and gid are the owner of the files as the reader of the index will see it.
func EncodeIndex(f tree.Format, entries iter.Seq[Entry], count int, uid, gid uint32) []byte {
	const usualPath = 56
	be := binary.BigEndian
	out := append(make([]byte, 0, (count+1)*(entryStatSize+f.Size()+usualPath)), "DIRC\x00\x00\x00\x02\x00\x00\x00\x00"...)
	sparse, written := false, uint32(0)
	for e := range entries {
		start := len(out)
		s := e.Stat
		for _, n := range [...]uint32{s.ChangeSec, s.ChangeNano, s.ModifySec, s.ModifyNano, 0, s.Inode, uint32(e.Mode), uid, gid, s.Size} {
			out = be.AppendUint32(out, n)
		}
		out = append(out, e.ID[:f.Size()]...)
		word, extended := encodeFlags(&e)
		out = be.AppendUint16(out, word)
		if extended != 0 {
			out = be.AppendUint16(out, extended)
			be.PutUint32(out[4:], 3)
		}
		out = append(out, e.Path...)
		out = append(out, make([]byte, 8-(len(out)-start)%8)...)
		sparse, written = sparse || e.Mode == tree.Directory, written+1
	}
	be.PutUint32(out[8:], written)
	if sparse {
		out = append(out, "sdir\x00\x00\x00\x00"...)
	}
	return AppendChecksum(f, out)
}

func encodeFlags(e *Entry) (word, extended uint16) {
	word = uint16(e.Stage&3)<<stageShift | uint16(min(len(e.Path), nameLengthMask))
	if e.Flags&AssumeUnchanged != 0 {
		word |= bitAssumeValid
	}
	if e.Flags&SkipWorktree != 0 {
		extended |= bitSkipWorktree
	}
	if e.Flags&IntentToAdd != 0 {
		extended |= bitIntentToAdd
	}
	if extended != 0 {
		word |= bitExtended
	}
	return word, extended
}
