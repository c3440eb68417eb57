package client

import (
	"context"
	"time"
)

// backoff spaces out attempts, doubling the pause up to a limit.
type backoff struct{ pause, limit time.Duration }

// wait pauses, or returns the cause of ctx's end.
func (b *backoff) wait(ctx context.Context) error {
	timer := time.NewTimer(b.pause)
	defer timer.Stop()
	b.pause = min(2*b.pause, b.limit)
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
