package cli

import (
	"cmp"
	"fmt"
	"time"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	// slow is how long a wait must last before it is worth a word.
	slow    = 500 * time.Millisecond
	redrawn = 200 * time.Millisecond
)

// progress is the console's one line about what the user is waiting for.
// A pipe gets none of it, except to hear once why its job is queued.
type progress struct {
	notice wire.Notice
	// began is when the phase did, and doneThen how many bytes it had sent by then.
	began    time.Time
	doneThen int64
	timer    *time.Timer // nil when nothing is being waited for
	drawn    bool
}

// notice prints a remark, or shows progress. A quiet request gets only the remarks that say something is wrong.
func (c *console) notice(notice wire.Notice) {
	if notice.Phase == "" {
		c.tell(notice.Text)
	} else {
		c.showProgress(notice)
	}
}

// showProgress says what is being waited for now.
func (c *console) showProgress(notice wire.Notice) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := &c.progress
	if notice.Phase != p.notice.Phase || notice.Done < p.notice.Done {
		p.began, p.doneThen = time.Now(), notice.Done
	}
	p.notice = notice
	if p.timer == nil && !c.quiet && (c.terminal || notice.Phase == wire.PhaseQueue) {
		p.timer = time.AfterFunc(slow, c.drawProgress)
	}
}

// await shows what a verb is waiting for until the function that it returns is called.
func (c *console) await(what string) (done func()) {
	c.showProgress(wire.Notice{Phase: wire.PhaseConnect, Text: what})
	return c.clearProgress
}

func (c *console) drawProgress() {
	c.mu.Lock()
	p := &c.progress
	notice, waiting := p.notice, p.timer != nil
	if waiting && c.terminal && !c.midLine {
		line := clip(c.prefix+p.describe(time.Now()), width(c.file)-1)
		_, _ = c.file.WriteString(eraseLine + paint(c.colour, dim, line))
		p.drawn = true
		p.timer.Reset(redrawn)
	}
	c.mu.Unlock()
	if waiting && !c.terminal && notice.Phase == wire.PhaseQueue {
		c.say(notice.Text)
	}
}

// clearProgress ends the wait.
func (c *console) clearProgress() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.eraseProgress()
	if c.progress.timer != nil {
		c.progress.timer.Stop()
	}
	c.progress = progress{}
}

// eraseProgress is called with the lock held.
func (c *console) eraseProgress() {
	if c.progress.drawn {
		_, _ = c.file.WriteString(eraseLine)
		c.progress.drawn = false
	}
}

func (p *progress) describe(now time.Time) string {
	n, elapsed := p.notice, now.Sub(p.began)
	if n.Total <= 0 {
		return fmt.Sprintf("%s (%s)", cmp.Or(n.Text, string(n.Phase)), elapsed.Round(time.Second))
	}
	text := fmt.Sprintf("%s %s of %s", cmp.Or(n.Text, "sending"), config.Size(n.Done), config.Size(n.Total))
	if n.Done <= p.doneThen || elapsed < redrawn {
		return text
	}
	rate := float64(n.Done-p.doneThen) / elapsed.Seconds()
	left := time.Duration(float64(max(n.Total-n.Done, 0)) / rate * float64(time.Second))
	return fmt.Sprintf("%s, %s/s, %s left", text, config.Size(rate), left.Round(time.Second))
}
