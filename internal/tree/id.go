// Package tree holds a directory as a Merkle tree of git object IDs, and keeps
// such a tree in step with a directory on disk. The client uses it to learn
// what is in a checkout, and the runner to learn what a job changed.
//
// Paths are relative to the tree's root, separated by slashes, and may hold
// any bytes. The root itself is "".
package tree

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"strconv"
)

// ID is a git object ID. A SHA-1 ID is padded with zeros.
type ID [sha256.Size]byte

// Format is a repository's object format.
type Format uint8

// The formats that git has.
const (
	SHA1 Format = iota
	SHA256
)

// String gives git's name for the format.
func (f Format) String() string {
	if f == SHA256 {
		return "sha256"
	}
	return "sha1"
}

// Size is the number of bytes of an ID that the format uses.
func (f Format) Size() int {
	if f == SHA256 {
		return sha256.Size
	}
	return sha1.Size
}

// Hex spells id as git does.
func (f Format) Hex(id ID) string { return hex.EncodeToString(id[:f.Size()]) }

// Parse is the inverse of Hex.
func (f Format) Parse(text string) (ID, error) {
	var id ID
	if len(text) == 2*f.Size() {
		if _, err := hex.Decode(id[:], []byte(text)); err == nil {
			return id, nil
		}
	}
	return ID{}, fmt.Errorf("%q is not a %s object ID", text, f)
}

// Hash computes an object's ID from the content written to it.
type Hash struct{ hash.Hash }

// ID is the object's ID once all of its content has been written.
func (h Hash) ID() ID {
	var id ID
	h.Sum(id[:0])
	return id
}

// NewHash starts the hash of an object of size bytes. kind is "blob", "tree",
// "commit" or "tag".
func (f Format) NewHash(kind string, size int64) Hash {
	h := Hash{sha1.New()}
	if f == SHA256 {
		h = Hash{sha256.New()}
	}
	header := append(append(make([]byte, 0, 32), kind...), ' ')
	_, _ = h.Write(append(strconv.AppendInt(header, size, 10), 0))
	return h
}

// Sum is the ID of the object with the given kind and content.
func (f Format) Sum(kind string, content []byte) ID {
	h := f.NewHash(kind, int64(len(content)))
	_, _ = h.Write(content)
	return h.ID()
}

// Mode is the kind of an entry, with git's values. Zero means absent.
type Mode uint32

// The modes of a tree. Gitlink appears only in what DecodeObject returns: in a
// Dir, a submodule is a directory like any other.
const (
	File      Mode = 0o100644
	Exec      Mode = 0o100755
	Link      Mode = 0o120000
	Directory Mode = 0o040000
	Gitlink   Mode = 0o160000
)

// IsBlob reports whether m is a file or a symbolic link.
func (m Mode) IsBlob() bool { return m == File || m == Exec || m == Link }
