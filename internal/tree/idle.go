package tree

import (
	"context"
	"time"
)

// markUsed starts the idle period anew. The caller has the turn.
func (t *Tracker) markUsed() {
	t.used, t.swept = time.Now(), false
	if t.timer == nil {
		t.timer = time.AfterFunc(t.idleDelay(), t.idle)
	} else {
		t.timer.Reset(t.idleDelay())
	}
}

// idleDelay is the time from the last use to the next step of idle.
func (t *Tracker) idleDelay() time.Duration {
	switch {
	case t.swept:
		return t.pool.unloadAfter
	case t.worthSaving():
		return t.pool.restAfter
	}
	return max(t.pool.restAfter, t.pool.sweepEvery-t.used.Sub(t.scanned))
}

// worthSaving spares the disk a whole cache file for each small edit.
func (t *Tracker) worthSaving() bool {
	return t.view.Tree != nil && t.unsaved > Effort(t.view.Tree.Count, t.view.Tree.Bytes)/16
}

// Effort is the cost of hashing, in units of one small file.
func Effort(files, bytes int64) int64 { return files + bytes>>13 }

// idle runs at most twice after each use, so that a tracker at rest costs
// nothing. First it sweeps, to find what no event told of, and saves the
// hashes. Much later it unloads.
func (t *Tracker) idle() {
	t.turn <- struct{}{}
	if t.root == nil {
		t.unlock()
		return
	}
	if early := t.idleDelay() - time.Since(t.used); early > 0 {
		t.timer.Reset(early)
		t.unlock()
		return
	}
	if t.swept {
		t.unloadAndUnlock()
		return
	}
	save := t.worthSaving()
	finished := t.sweep()
	t.swept = true
	t.timer.Reset(t.idleDelay())
	t.saveAndUnlock(save && finished, nil)
}

// Verify scans a workspace that has directories which are not followed. A job may have linked a file into one
// and written to it there, which no event tells. In any other workspace it reads nothing.
func (t *Tracker) Verify() {
	ctx := context.Background()
	if t.lock(ctx) != nil {
		return
	}
	defer t.unlock()
	if t.subscriber == nil || t.update(ctx, false, nil) != nil {
		return // the next Refresh is a scan anyway, or meets the fault again
	}
	blind := false
	t.root.walk(func(n *node) {
		for i := 0; i < len(n.items) && !blind; i++ {
			blind = n.items[i].flags&skipped != 0
		}
	})
	if blind {
		_ = t.update(ctx, true, nil) // what went wrong is met again by the next Refresh
	}
}

// sweep scans the directory, and reports false if it gave way to a caller.
func (t *Tracker) sweep() bool {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	t.mu.Lock()
	if t.stopSweep = cancel; t.waiting > 0 {
		cancel()
	}
	t.mu.Unlock()
	before := t.view.Tree
	// Whatever went wrong is met again, and reported, by the next Refresh.
	if err := t.update(ctx, true, nil); err != nil || t.view.Tree != before {
		t.signal()
	}
	return ctx.Err() == nil
}

func (t *Tracker) unloadAndUnlock() {
	t.saveAndUnlock(t.root != nil && t.unsaved > 0, func() {
		if t.subscriber != nil {
			t.subscriber.Close()
		}
		t.root, t.subscriber, t.rules, t.view = nil, nil, nil, View{}
	})
}

// saveAndUnlock encodes the cache if save is set, calls last if there is one,
// and gives up the turn before it waits for the disk.
func (t *Tracker) saveAndUnlock(save bool, last func()) {
	var data []byte
	if save && t.options.CacheFile != "" {
		data, t.unsaved = encodeCache(t.options.Format, t.root), 0
	}
	if last != nil {
		last()
	}
	t.saving.Lock()
	defer t.saving.Unlock()
	t.unlock()
	if data != nil {
		t.writeCache(data)
	}
}
