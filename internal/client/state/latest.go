package state

import (
	"maps"
	"slices"
)

// Latest returns the IDs of up to n jobs, newest first.
func (s *Store) Latest(n int) []string {
	s.mu.Lock()
	ids := slices.Collect(maps.Keys(s.jobs.byID))
	s.mu.Unlock()
	// An ID begins with its time.
	slices.Sort(ids)
	slices.Reverse(ids)
	return ids[:min(n, len(ids))]
}
