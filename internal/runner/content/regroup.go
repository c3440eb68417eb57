package content

import (
	"bytes"
	"io"

	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// A read is sparse if it unpacks at least minSparse bytes, and sparseRatio times what it wants.
const (
	minSparse   = 8 * wire.BatchSize
	sparseRatio = 4
	maxRegroup  = 64 << 20
)

func (s *Store) noteScattered(ids []tree.ID, groups [][]wanted) {
	var small []tree.ID
	var used, unpacked int64
	for _, group := range groups {
		if group[0].large != nil {
			continue
		}
		unpacked += group[0].record.weight
		for _, w := range group {
			small, used = append(small, ids[w.index]), used+int64(w.size)
		}
	}
	if unpacked >= minSparse && unpacked >= sparseRatio*used && used <= maxRegroup {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.scattered = small
	}
}

// Regroup stores side by side the blobs that the last sparse read wanted, if there was one. Those are typically the
// files in which two branches differ, and the next switch then unpacks only them.
func (s *Store) Regroup() error {
	s.mu.Lock()
	ids := s.scattered
	s.scattered = nil
	s.mu.Unlock()
	if len(ids) == 0 {
		return nil
	}
	defer s.reading()()
	groups, err := s.plan(ids)
	if err != nil {
		return nil //nolint:nilerr // they have been collected since, so nobody wants them
	}
	out := repacker{store: s}
	var data bytes.Buffer
	for _, group := range groups {
		err := s.serve(group, func(i int, _ int64, body io.WriterTo) error {
			data.Reset()
			if _, err := body.WriteTo(&data); err != nil {
				return err
			}
			return out.add(ids[i], data.Bytes())
		})
		if err != nil {
			return err
		}
	}
	return out.flush()
}
