package history

import (
	"context"
	"slices"

	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// A history is long if its packs take minLongBytes, and longRatio times what the snapshot's files do.
const (
	minLongBytes = 1 << 20
	longRatio    = 4
)

// fitsWhole reports whether the history is long, and yet sure to be within the budget. It is then much quicker to
// have git walk and pack it in one go than to weigh each object, although HEAD's files travel a second time.
func (s *State) fitsWhole(ctx context.Context, dir *tree.Dir) bool {
	if dir == nil || s.promisor || len(s.shallow) > 0 {
		return false
	}
	packed := s.repo.Packed()
	if packed.Borrows || packed.Bytes < max(minLongBytes, longRatio*dir.Bytes) || packed.Bytes > s.budget {
		return false
	}
	loose, err := s.repo.LooseBytes(ctx)
	return err == nil && packed.Bytes+loose <= s.budget
}

// packWhole packs all that the tips and the index reach, for a runner that holds none of it.
func (s *selection) packWhole(ctx context.Context, update *wire.GitUpdate, tips []tree.ID, staged []wire.GitEntry) (*packFiles, error) {
	head, err := s.headTree(ctx)
	if err == nil {
		err = s.chooseTips(ctx, tips)
	}
	if err == nil {
		err = s.chooseStaged(ctx, head, staged)
	}
	if err != nil {
		return nil, err
	}
	update.Reuse = s.reuse
	path, err := s.objects.PackAll(ctx, slices.Concat(s.gain.Tips, s.gain.Named, idsOf(s.chosen)))
	if err != nil {
		return nil, err
	}
	return openPack(path)
}
