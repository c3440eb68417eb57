package tree

import (
	"bytes"
	"errors"
	"strconv"
)

// AppendObject appends the content of the git tree object that holds entries,
// which must be in git's order.
func AppendObject(out []byte, f Format, entries []Entry) []byte {
	for i := range entries {
		e := &entries[i]
		out = append(append(out, modeText(e.Mode)...), e.Name...)
		out = append(append(out, 0), e.ID[:f.Size()]...)
	}
	return out
}

func modeText(m Mode) string {
	switch m {
	case File:
		return "100644 "
	case Directory:
		return "40000 "
	default:
		return strconv.FormatUint(uint64(m), 8) + " "
	}
}

// hashEntries hashes a tree object in pieces, so that a huge directory needs
// no huge buffer.
func hashEntries(f Format, entries []Entry) ID {
	const piece = 64
	size := len(entries) * (1 + f.Size())
	for i := range entries {
		size += len(modeText(entries[i].Mode)) + len(entries[i].Name)
	}
	h := f.NewHash("tree", int64(size))
	buffer := make([]byte, 0, min(size, piece*64))
	for ; len(entries) > 0; entries = entries[min(piece, len(entries)):] {
		buffer = AppendObject(buffer[:0], f, entries[:min(piece, len(entries))])
		_, _ = h.Write(buffer)
	}
	return h.ID()
}

// DecodeObject parses the content of a git tree object. The object has neither
// sizes nor subtrees, so Size and Dir are zero. Names are not checked, and
// modes are made canonical as git makes them.
func DecodeObject(f Format, content []byte) ([]Entry, error) {
	var entries []Entry
	for len(content) > 0 {
		head, rest, _ := bytes.Cut(content, []byte{0})
		octal, name, _ := bytes.Cut(head, []byte{' '})
		mode, err := strconv.ParseUint(string(octal), 8, 32)
		if err != nil || len(name) == 0 || len(rest) < f.Size() {
			return nil, errors.New("malformed tree object")
		}
		e := Entry{Name: string(name), Mode: canonicalMode(Mode(mode))}
		copy(e.ID[:], rest[:f.Size()])
		entries, content = append(entries, e), rest[f.Size():]
	}
	return entries, nil
}

func canonicalMode(m Mode) Mode {
	const typeBits = 0o170000
	switch kind := m & typeBits; {
	case kind == Link || kind == Directory:
		return kind
	case kind != File&typeBits:
		return Gitlink
	case m&0o100 != 0:
		return Exec
	}
	return File
}
