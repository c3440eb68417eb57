package state

import (
	"fmt"
	"maps"
)

// batch is the changes that share one write.
type batch struct {
	changes []jobChange
	tips    map[string]Tip

	// staged holds the changed jobs until the write has succeeded.
	staged map[string]*record
	done   bool
	err    error
}

type jobChange struct {
	id    string
	apply func(*Job)
}

// commit adds a change to the waiting batch and returns once that batch has
// been written, by this caller or by another that got to the file first.
func (s *Store) commit(add func(*batch)) error {
	s.mu.Lock()
	if s.waiting == nil {
		s.waiting = &batch{tips: map[string]Tip{}}
	}
	b := s.waiting
	add(b)
	s.mu.Unlock()

	s.writing.Lock()
	defer s.writing.Unlock()
	if !b.done {
		s.mu.Lock()
		s.waiting = nil
		s.mu.Unlock()
		b.done, b.err = true, s.write(b)
		s.drafter.soon()
	}
	return b.err
}

// write replaces the file with the state as b leaves it, and then applies b to
// memory. The caller holds s.writing.
func (s *Store) write(b *batch) error {
	if s.closed {
		return ErrClosed
	}
	s.mu.Lock()
	s.stage(b)
	tips := maps.Clone(s.tips)
	maps.Copy(tips, b.tips)
	now := nowMS()
	s.jobs.prune(now, b.staged)
	s.pruneSnapshots(now)
	pruneTips(tips, now)
	drafted, rest := s.jobs.split(b.staged)
	trailer := encodeTrailer(s.snapshots, tips)
	unwritten := s.unwritten
	s.inFlight, s.unwritten, s.due = b, false, false
	s.mu.Unlock()

	err := s.draft.finish(drafted, rest, trailer)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.inFlight, s.failing = nil, err != nil
	if err != nil {
		s.unwritten = s.unwritten || unwritten
		return fmt.Errorf("write %s: %w", s.draft.target(), err)
	}
	for id, staged := range b.staged {
		s.jobs.put(id, staged.job, staged.encoded)
	}
	s.tips = tips
	return nil
}

func (s *Store) stage(b *batch) {
	b.staged = make(map[string]*record, len(b.changes))
	for _, change := range b.changes {
		staged := b.staged[change.id]
		if staged == nil {
			job, _ := s.jobs.get(change.id)
			staged = &record{id: change.id, job: job}
			b.staged[change.id] = staged
		}
		change.apply(&staged.job)
	}
}
