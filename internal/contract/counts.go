package contract

// Add adds more to c, whose Refusals are then never nil.
func (c *Counts) Add(more Counts) {
	if c.Refusals == nil {
		c.Refusals = map[Reason]uint64{}
	}
	for reason, n := range more.Refusals {
		c.Refusals[reason] += n
	}
	c.Accepted += more.Accepted
	c.Evictions += more.Evictions
	c.EvictionBytes += more.EvictionBytes
	c.EvictionFailures += more.EvictionFailures
	c.SoftGoalUnmetPasses += more.SoftGoalUnmetPasses
	c.SkippedRecent += more.SkippedRecent
	c.OOMStops += more.OOMStops
}
