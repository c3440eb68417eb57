// Package ledger is a runner's durable memory of its jobs: the reason why a job ID starts at most once.
package ledger

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Ledger is safe for concurrent use within the one process that may have it open.
// Memory holds only an index; records are read from the file. While the disk works, no call holds up another for a
// time that grows with the number of records.
type Ledger struct {
	path string

	// expiring lets one Expire run at a time. It is taken before syncing.
	expiring sync.Mutex
	// syncing serialises syncs and changes of file. It is taken before mu.
	syncing sync.Mutex
	synced  int64 // the file's end at the last sync

	mu     sync.Mutex
	file   *file
	header header
	table  *table
	turns  Turn
	// stale says that the file may lack something that is in memory, so that only a rewrite makes it durable.
	stale bool
}

// Turn numbers the ends of jobs, in order, for as long as the ledger is open. Zero comes before all.
type Turn uint64

// Open loads the ledger at path, or makes one. A damaged ledger keeps the records that can be read and those that have
// a Duplicate, and takes a new identity so that it never vouches for a job that it may have lost; Open then reports
// damaged. Any other job whose start it may have lost ends as unknown in the same write.
func Open(path string) (l *Ledger, damaged bool, err error) {
	l = &Ledger{path: path, table: newTable()}
	if damaged, err = l.open(); err != nil {
		if l.file != nil {
			_ = l.file.Close()
		}
		return nil, false, fmt.Errorf("open the ledger %s: %w", path, err)
	}
	return l, damaged, nil
}

func (l *Ledger) open() (damaged bool, err error) {
	f, err := os.OpenFile(l.path, os.O_RDWR, 0)
	if err == nil {
		l.file = &file{File: f}
		damaged, err = l.file.scan(l.load)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	if l.header.Version > formatVersion {
		return false, fmt.Errorf("it has format %d, which needs a newer motor", l.header.Version)
	}
	if l.header.Horizons == nil {
		l.header.Horizons = map[string]int64{}
	}
	restored, err := l.restoreDuplicates()
	if damaged = damaged || restored; damaged && err == nil {
		err = l.doubtUnstarted()
	}
	if err == nil && (damaged || l.header.Identity == "") {
		l.header = header{formatVersion, rand.Text(), fault.Now().UnixMilli(), l.header.Horizons}
		err = l.rewrite()
	}
	return damaged, err
}

// doubtUnstarted ends, in memory, the jobs that have neither a start nor an end on record.
func (l *Ledger) doubtUnstarted() error {
	for _, id := range l.Unfinished() {
		r, err := l.Get(id)
		if err != nil {
			return err
		}
		if r.Started != nil {
			continue
		}
		r.Finished, r.EndedMS = &wire.Finished{Terminal: contract.NotRun(id, contract.OutcomeUnknown)}, fault.Now().UnixMilli()
		e, err := encode(*r)
		if err != nil {
			return err
		}
		l.set(e)
	}
	return nil
}

func (l *Ledger) load(encoded []byte, at span) error {
	if at.offset == frameHead {
		return wire.Unmarshal(encoded, &l.header)
	}
	var r Record
	if err := wire.Unmarshal(encoded, &r); err != nil {
		return err
	}
	e, err := newEntry(r)
	if err == nil {
		e.at = at
		l.set(e)
	}
	return err
}

// encode gives the entry of a record that has yet to be written.
func encode(r Record) (entry, error) {
	e, err := newEntry(r)
	if err == nil {
		e.unwritten, err = wire.Marshal(r)
	}
	return e, err
}

func (l *Ledger) set(e entry) {
	if e.endedMS != 0 {
		l.turns++
		e.turn = l.turns
	}
	l.table.set(e)
}

// Identity tells this ledger from any other, and from one that was wiped and made again.
func (l *Ledger) Identity() string { return l.header.Identity }

// Put replaces the record of a job that has not ended. It survives the process at once and a power cut after Sync.
// Even if Put fails, Get returns the record, and the next Sync tries to store it.
func (l *Ledger) Put(r Record) error {
	e, err := encode(r)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err = fault.At("ledger:write"); err == nil {
		e.at, err = l.file.append(e.unwritten)
	}
	if err == nil {
		e.unwritten = nil
	} else {
		l.stale = true
	}
	l.set(e)
	return err
}

// Sync makes every earlier Put durable. Concurrent calls share one sync.
func (l *Ledger) Sync() error {
	l.syncing.Lock()
	defer l.syncing.Unlock()
	l.mu.Lock()
	if l.stale {
		defer l.mu.Unlock()
		return l.rewrite()
	}
	f, end := l.file, l.file.end
	if end == l.synced {
		l.mu.Unlock()
		return nil
	}
	// Without the reserve the records are merely slower to sync, so its failure is not Sync's.
	_ = f.reserve()
	l.mu.Unlock()

	if err := errors.Join(fault.At("ledger:before"), syncData(f.File), fault.At("ledger:after")); err != nil {
		// After a failed sync the kernel may call the pages clean, so a second sync would prove nothing.
		l.mu.Lock()
		defer l.mu.Unlock()
		l.stale = true
		return err
	}
	l.synced = end
	return nil
}

// Get returns a job's record, or nil if there is none.
func (l *Ledger) Get(id string) (*Record, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e, ok := l.table.get(id)
	if !ok {
		return nil, nil
	}
	encoded, err := e.bytes(l.file)
	if err != nil {
		return nil, err
	}
	r := new(Record)
	return r, wire.Unmarshal(encoded, r)
}

func (e entry) bytes(f *file) ([]byte, error) {
	if e.unwritten != nil {
		return e.unwritten, nil
	}
	return f.read(e.at)
}

// Has reports whether a job has a record.
func (l *Ledger) Has(id string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, ok := l.table.get(id)
	return ok
}

// Unfinished lists the jobs that have not ended.
func (l *Ledger) Unfinished() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Sorted(maps.Keys(l.table.unfinished))
}

// Latest lists at most n of a client's ended jobs, the latest to end first.
func (l *Ledger) Latest(client string, n int) (ids []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, i := range slices.Backward(l.table.byClient[client]) {
		if len(ids) >= n {
			break
		}
		ids = append(ids, l.table.ended[i].id)
	}
	return ids
}

// NextEnded returns the first job to have ended after a turn, and that job's own turn.
func (l *Ledger) NextEnded(after Turn) (id string, turn Turn, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e, ok := l.table.after(after)
	return e.id, e.turn, ok
}

// MayHaveForgotten reports whether a record of this client's, with an ID minted at that time, could have expired.
func (l *Ledger) MayHaveForgotten(client string, minted time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	horizon, ok := l.header.Horizons[client]
	return ok && minted.UnixMilli() <= horizon
}

// Age is how long ago the ledger took its identity.
func (l *Ledger) Age() time.Duration { return fault.Now().Sub(time.UnixMilli(l.header.CreatedMS)) }

// Close syncs and closes the file.
func (l *Ledger) Close() error { return errors.Join(l.Sync(), l.file.Close()) }
