package snapshot

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// calm is how long files must rest before a change is looked at, so that a
	// save made of several steps is seen whole.
	calm = 20 * time.Millisecond
	// minPoll is the shortest pause between scans of what cannot be watched.
	minPoll = 300 * time.Millisecond
)

// WaitChange returns a snapshot as soon as its files differ from those of since,
// and at once if since is nil. It uses no CPU while it waits, unless the
// checkout must be scanned or another waits on it under other rules. Unlike
// Capture, it leaves news for the run to tell.
func (s *Set) WaitChange(ctx context.Context, spec Spec, since *Snapshot) (*Snapshot, error) {
	spec.Rescan = false
	for {
		var activity []<-chan struct{}
		began := time.Now()
		now, err := s.capture(ctx, spec, func(c *checkout) { activity = append(activity, c.tracker.Activity()) })
		if err != nil {
			return nil, err
		}
		if since == nil || !slices.EqualFunc(now.Roots, since.Roots, func(a, b *Root) bool { return a.Tree.ID == b.Tree.ID }) {
			return now, nil
		}
		// Scanning, or following a busy ignored file, takes at most a fifth of the time.
		pause := 4 * time.Since(began)
		if !slices.ContainsFunc(now.Roots, (*Root).unwatched) {
			for _, root := range now.Roots {
				activity = append(activity, root.replaced)
			}
			awaitAny(ctx, activity)
		}
		if slices.ContainsFunc(now.Roots, (*Root).unwatched) {
			pause = max(pause, minPoll)
		} else {
			pause = min(max(pause, calm), minPoll)
		}
		select {
		case <-time.After(min(pause, 10*minPoll)):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// unwatched reports whether a change could go unheard: under another caller's rules the tracker follows other files.
func (r *Root) unwatched() bool {
	select {
	case <-r.replaced:
		return true
	default:
		return !r.view.Watched
	}
}

func awaitAny(ctx context.Context, channels []<-chan struct{}) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var waiters sync.WaitGroup
	for _, channel := range channels {
		waiters.Go(func() {
			select {
			case <-channel:
				cancel()
			case <-ctx.Done():
			}
		})
	}
	waiters.Wait()
}
