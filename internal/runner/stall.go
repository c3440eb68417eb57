package runner

import (
	"sync/atomic"
	"time"

	"github.com/cortexkit/ck-motor/internal/wire"
)

// stallLimit is how long an upload may wait for its client. A client's heartbeats do not show that its upload moves:
// it may be reading from a dead network disk. git can take minutes to give the first byte of a long history.
const stallLimit = 10 * time.Minute

// guarded is a stream that can tell when its peer keeps it waiting. The runner's own work does not count.
type guarded struct {
	wire.Link
	stalled atomic.Pointer[func()]
}

// guard has stalled called if one read or write takes longer than stallLimit, for those that begin before stop.
func (g *guarded) guard(stalled func()) (stop func()) {
	g.stalled.Store(&stalled)
	return func() { g.stalled.Store(nil) }
}

func (g *guarded) Read(p []byte) (int, error)  { return g.timed(g.Link.Read, p) }
func (g *guarded) Write(p []byte) (int, error) { return g.timed(g.Link.Write, p) }

func (g *guarded) timed(move func([]byte) (int, error), p []byte) (int, error) {
	if stalled := g.stalled.Load(); stalled != nil {
		defer time.AfterFunc(stallLimit, *stalled).Stop()
	}
	return move(p)
}
