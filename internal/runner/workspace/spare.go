package workspace

import (
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/fault"
)

// Spare is a cache on the same disk that no job is using. It takes its turn with idle workspaces when disk is short.
type Spare struct {
	Path     string
	LastUsed time.Time
	// Remove deletes it, and reports false if it has come into use.
	Remove func() bool
}

// evictSpare removes the first of spares that it can, unless an idle workspace has gone unused for longer.
func (s *Store) evictSpare(spares []Spare) bool {
	idle := s.idleSlots()
	for _, spare := range spares {
		s.mu.Lock()
		newer := len(idle) > 0 && spare.LastUsed.After(idle[0].used)
		s.mu.Unlock()
		before, _, _ := s.measure()
		if !newer && spare.Remove() {
			s.noteEviction(contract.Eviction{Path: spare.Path, LastUsedMS: uint64(spare.LastUsed.UnixMilli()), EvictedMS: uint64(fault.Now().UnixMilli())}, before)
			return true
		}
	}
	return false
}

// noteEviction counts an eviction, given the free space before it.
func (s *Store) noteEviction(eviction contract.Eviction, before uint64) {
	after, _, _ := s.measure()
	eviction.Bytes = after - min(before, after)
	s.opts.Count(contract.Counts{Evictions: 1, EvictionBytes: eviction.Bytes})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastEviction = &eviction
}
