package workspace

import (
	"errors"
	"fmt"

	"github.com/cortexkit/ck-motor/internal/runner/content"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// ReceiveBulk serves a further stream of an upload that is under way on another, whose hold keeps what arrives here.
func (s *Store) ReceiveBulk(conn *wire.Conn, client string, bulk wire.Bulk) error {
	if len(bulk.Roots) > wire.MaxRoots {
		return fmt.Errorf("a snapshot cannot hold %d checkouts", len(bulk.Roots))
	}
	r := &reception{Pinned: &Pinned{}}
	r.storing.SetLimit(content.Workers())
	defer func() { s.releaseRoots(r.roots) }()
	for _, root := range bulk.Roots {
		repo, err := s.useRepository(repositoryName(client, root.Repository, root.Format))
		if err != nil {
			return err
		}
		r.roots = append(r.roots, &pinnedRoot{repository: repo})
	}
	for {
		frame, err := conn.Read()
		if err == nil && frame.Kind != wire.KindBatch {
			if err := errors.Join(frame.Decode(&wire.Sent{}), r.storing.Wait()); err != nil {
				return err
			}
			return conn.Send(wire.Done{})
		}
		if err == nil {
			err = r.takeBatch(frame)
		}
		if err != nil {
			return errors.Join(err, r.storing.Wait())
		}
	}
}
