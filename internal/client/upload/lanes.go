package upload

import (
	"context"
	"sync"

	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	// One SSH channel carries a fixed window per round trip, so a large upload opens this many more.
	extraLanes = 3
	// They are opened once sampleBytes have gone and at least laneBytes seem to be left, both after compression.
	// Less than that is through before a new connection is up.
	sampleBytes, laneBytes = 4 << 20, 48 << 20
)

// lanes spreads one round's batches over the job's stream and any others. A lane that fails is only given up: the
// runner asks for what it did not get.
type lanes struct {
	main *wire.Conn
	open func(context.Context) (*wire.Conn, error)
	bulk wire.Bulk
	// free holds the streams that nobody is writing to.
	free chan *wire.Conn

	opening sync.WaitGroup
	mu      sync.Mutex
	packed  int64
	// stop is set once lanes have been asked for.
	stop  context.CancelFunc
	extra []*wire.Conn
	// recipes wait for the lanes to drain, since their pieces may be on any.
	recipes []wire.Recipe
}

func newLanes(main *wire.Conn, open func(context.Context) (*wire.Conn, error), offer wire.Offer) *lanes {
	l := &lanes{main: main, open: open, free: make(chan *wire.Conn, 1+extraLanes)}
	for _, o := range offer.Roots {
		l.bulk.Roots = append(l.bulk.Roots, wire.BulkRoot{Repository: o.Repository, Format: o.Format})
	}
	l.free <- main
	return l
}

func (l *lanes) writeBatch(root int, packed []byte) error {
	conn := <-l.free
	err := conn.WriteBatch(root, packed)
	if err != nil && conn != l.main {
		return nil
	}
	l.free <- conn
	l.mu.Lock()
	defer l.mu.Unlock()
	l.packed += int64(len(packed))
	return err
}

// consider opens the extra lanes if they seem worth it, now that so much of the files has been read.
func (l *lanes) consider(ctx context.Context, done, total int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open == nil || l.stop != nil || l.packed < sampleBytes || float64(l.packed)*float64(total-done) < laneBytes*float64(done) {
		return
	}
	ctx, l.stop = context.WithCancel(ctx)
	for range extraLanes {
		l.opening.Go(func() {
			conn, err := l.open(ctx)
			if err != nil {
				return
			}
			l.mu.Lock()
			l.extra = append(l.extra, conn)
			l.mu.Unlock()
			if conn.Send(l.bulk) == nil {
				l.free <- conn
			}
		})
	}
}

func (l *lanes) writeRecipe(recipe wire.Recipe) error {
	l.mu.Lock()
	wait := l.stop != nil
	if wait {
		l.recipes = append(l.recipes, recipe)
	}
	l.mu.Unlock()
	if wait {
		return nil
	}
	return l.main.Write(recipe)
}

// abort breaks off every write to an extra lane.
func (l *lanes) abort() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.extra {
		_ = conn.Close() // nothing on it matters any more
	}
}

// finish waits until the runner has stored what went by the extra lanes, and returns how much that was.
func (l *lanes) finish() (bytes int64, err error) {
	if l.stop == nil {
		return 0, nil
	}
	l.stop()
	l.opening.Wait()
	defer l.abort()
	var draining sync.WaitGroup
	for _, conn := range l.extra {
		bytes += conn.Written()
		draining.Go(func() {
			if conn.Send(wire.Sent{}) == nil {
				_, _ = wire.Expect[wire.Done](conn) // a failure shows in the runner's Need
			}
		})
	}
	draining.Wait()
	for _, recipe := range l.recipes {
		if err := l.main.Write(recipe); err != nil {
			return bytes, err
		}
	}
	return bytes, nil
}
