package wire

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/cortexkit/ck-motor/internal/tree"
)

// A batch is a run of blobs, each after its length, compressed as one. It names no blob: the reader
// hashes what it gets, so it cannot store bytes under a wrong ID.
const (
	// MaxPiece is the largest blob in a batch. A larger file travels as pieces and a Recipe.
	MaxPiece = 1 << 20
	// BatchSize is where a batch is cut: long enough to compress well, short enough to unpack for one file.
	BatchSize = 512 << 10
)

var errBatch = errors.New("malformed batch of files")

// GrowBatch adds a blob of the given size to a batch, and returns the batch and the room for the blob's bytes.
func GrowBatch(batch []byte, size int) (grown, blob []byte) {
	batch = slices.Grow(binary.AppendUvarint(batch, uint64(size)), size)
	return batch[:len(batch)+size], batch[len(batch) : len(batch)+size]
}

// SplitBatch calls visit with each blob of an unpacked batch, and the blob's offset in it.
func SplitBatch(batch []byte, visit func(offset int, blob []byte)) error {
	for in := (scanner{rest: batch}); len(in.rest) > 0; {
		blob := in.bytes(in.number(MaxPiece))
		if in.failed {
			return errBatch
		}
		visit(len(batch)-len(in.rest)-len(blob), blob)
	}
	return nil
}

// WriteBatch queues a compressed batch for the root with the given index in the Offer.
func (c *Conn) WriteBatch(root int, packed []byte) error {
	return c.WriteRaw(KindBatch, binary.AppendUvarint(nil, uint64(root)), packed)
}

// ParseBatch is the inverse of WriteBatch, for an Offer of so many roots. packed aliases body.
func ParseBatch(body []byte, roots int) (root int, packed []byte, err error) {
	in := scanner{rest: body}
	root = int(in.number(uint64(roots)))
	if in.failed || root == roots {
		return 0, nil, errBatch
	}
	return root, in.rest, nil
}

// Extent is a range of a blob.
type Extent struct {
	_              struct{} `cbor:",toarray"`
	Blob           tree.ID
	Offset, Length int64
}

// AppendExtent adds e to a list, merged with the last extent if it continues that.
func AppendExtent(list []Extent, e Extent) []Extent {
	if n := len(list) - 1; n >= 0 && list[n].Blob == e.Blob && list[n].Offset+list[n].Length == e.Offset {
		list[n].Length += e.Length
		return list
	}
	return append(list, e)
}
