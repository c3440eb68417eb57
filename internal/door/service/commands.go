package service

import (
	"strings"
	"sync"
)

// commands remembers how the latest jobs' commands begin, for ps: a runner forgets a command when its job ends.
// They are never written anywhere.
type commands struct {
	mu     sync.Mutex
	latest [128]struct{ jobID, start string }
	next   int
}

func (c *commands) add(jobID, command string) {
	const longest = 200
	c.mu.Lock()
	defer c.mu.Unlock()
	slot := &c.latest[c.next%len(c.latest)]
	slot.jobID, slot.start = jobID, strings.Clone(strings.ToValidUTF8(command[:min(len(command), longest)], ""))
	c.next++
}

func (c *commands) find(jobID string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, slot := range c.latest {
		if slot.jobID == jobID {
			return slot.start
		}
	}
	return ""
}
