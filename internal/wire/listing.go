package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/cortexkit/ck-motor/internal/tree"
)

const (
	// listingFrame is how many entries of a listing go in one frame.
	listingFrame = 8192
	// maxListing is well past what two snapshots of the largest size can differ by.
	maxListing = 16 << 20
	// maxPath bounds what a few bytes of a listing can expand to.
	maxPath = 32 << 10
)

var errListing = errors.New("malformed list of files")

// listingModes gives each mode a code. 0 is a removal.
var listingModes = [...]tree.Mode{0, tree.File, tree.Exec, tree.Link, tree.Directory}

// AppendListing encodes changes. Each path is given as the part that differs from the one before it.
func AppendListing(out []byte, f tree.Format, changes []tree.Change) []byte {
	last := ""
	for i := range changes {
		c := &changes[i]
		shared := 0
		for shared < len(last) && shared < len(c.Path) && last[shared] == c.Path[shared] {
			shared++
		}
		out = binary.AppendUvarint(out, uint64(shared))
		out = binary.AppendUvarint(out, uint64(len(c.Path)-shared))
		out = append(append(out, c.Path[shared:]...), byte(slices.Index(listingModes[:], c.Mode)))
		if c.Mode != 0 {
			out = append(binary.AppendUvarint(out, uint64(c.Size)), c.ID[:f.Size()]...)
		}
		last = c.Path
	}
	return out
}

// ParseListing is the inverse of AppendListing, and appends to changes. It does not check the paths.
func ParseListing(changes []tree.Change, f tree.Format, data []byte) ([]tree.Change, error) {
	in := scanner{rest: data}
	for last := ""; len(in.rest) > 0; {
		shared := in.number(uint64(len(last)))
		c := tree.Change{Path: last[:shared] + string(in.bytes(in.number(maxPath-shared)))}
		if c.Mode = listingModes[in.number(uint64(len(listingModes)-1))]; c.Mode != 0 {
			c.Size = int64(in.number(math.MaxInt64))
			copy(c.ID[:], in.bytes(uint64(f.Size())))
		}
		if in.failed {
			return nil, errListing
		}
		changes, last = append(changes, c), c.Path
	}
	return changes, nil
}

// WriteListing queues the frames of a listing. The message before it tells the reader its length.
func (c *Conn) WriteListing(f tree.Format, changes []tree.Change) error {
	var body []byte
	for part := range slices.Chunk(changes, listingFrame) {
		body = AppendListing(body[:0], f, part)
		if err := c.WriteData(KindListing, nil, body); err != nil {
			return err
		}
	}
	return nil
}

// ReadListing reads a listing of the given length.
func (c *Conn) ReadListing(f tree.Format, length int) ([]tree.Change, error) {
	if length < 0 || length > maxListing {
		return nil, errListing
	}
	changes := make([]tree.Change, 0, min(length, 16*listingFrame))
	for len(changes) < length {
		frame, err := c.Read()
		if err != nil {
			return nil, err
		}
		if frame.Kind != KindListing {
			return nil, fmt.Errorf("the peer sent message %d in place of a list of files", frame.Kind)
		}
		if changes, err = ParseListing(changes, f, frame.Body); err != nil {
			return nil, err
		}
	}
	return changes, nil
}

// scanner takes bytes apart. After a failure it returns zero values.
type scanner struct {
	rest   []byte
	failed bool
}

func (s *scanner) number(limit uint64) uint64 {
	v, n := binary.Uvarint(s.rest)
	if n <= 0 || v > limit {
		s.rest, s.failed = nil, true
		return 0
	}
	s.rest = s.rest[n:]
	return v
}

func (s *scanner) bytes(n uint64) []byte {
	if n > uint64(len(s.rest)) {
		s.rest, s.failed = nil, true
		return nil
	}
	taken := s.rest[:n]
	s.rest = s.rest[n:]
	return taken
}
