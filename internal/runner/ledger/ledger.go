// Package ledger is a runner's durable memory of its jobs: the reason why a job ID starts at most once.
package ledger

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/durable"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Ledger is safe for concurrent use within the one process that may have it open.
// Memory holds only an index; records are read from the file.
type Ledger struct {
	path string

	// syncing serialises syncs and rewrites. It is taken before mu.
	syncing sync.Mutex
	synced  int64 // the file's end at the last sync

	mu     sync.Mutex
	file   *file
	header header
	index  map[string]entry
	// live counts the bytes of the records in the index.
	live int64
	// stale says that the file may lack something that is in memory, so that only a rewrite makes it durable.
	stale bool
}

type entry struct {
	at span
	// unwritten holds a record that the file would not take.
	unwritten []byte
	client    string
	mintedMS  int64
	endedMS   int64
}

// Open loads the ledger at path, or makes one. A damaged ledger keeps the records that can be read, and takes a new
// identity so that it never vouches for a job that it may have lost; Open then reports damaged. A job whose start it may
// have lost ends as unknown in the same write.
func Open(path string) (l *Ledger, damaged bool, err error) {
	l = &Ledger{path: path, index: map[string]entry{}}
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err == nil {
		l.file = &file{File: f}
		damaged, err = l.file.scan(l.load)
	}
	if err == nil && l.header.Version > formatVersion {
		err = fmt.Errorf("it has format %d, which needs a newer motor", l.header.Version)
	}
	if err == nil && damaged {
		err = l.doubtUnstarted()
	}
	if errors.Is(err, fs.ErrNotExist) || err == nil && (damaged || l.header.Identity == "") {
		l.header = header{formatVersion, rand.Text(), fault.Now().UnixMilli(), l.header.Horizons}
		err = l.rewrite()
	}
	if err != nil {
		if l.file != nil {
			_ = l.file.Close()
		}
		return nil, false, fmt.Errorf("open the ledger %s: %w", path, err)
	}
	if l.header.Horizons == nil {
		l.header.Horizons = map[string]int64{}
	}
	return l, damaged, nil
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
		e := l.index[id]
		e.endedMS = r.EndedMS
		if e.unwritten, err = wire.Marshal(r); err != nil {
			return err
		}
		l.index[id] = e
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
		l.set(r.JobID, e)
	}
	return err
}

func newEntry(r Record) (entry, error) {
	minted, err := contract.JobIDTime(r.JobID)
	return entry{client: r.Client, mintedMS: minted.UnixMilli(), endedMS: r.EndedMS}, err
}

func (l *Ledger) set(id string, e entry) {
	l.live += e.at.length - l.index[id].at.length
	l.index[id] = e
}

// Identity tells this ledger from any other, and from one that was wiped and made again.
func (l *Ledger) Identity() string { return l.header.Identity }

// Put replaces a job's record. It survives the process at once and a power cut after Sync.
// Even if Put fails, Get returns the record, and the next Sync tries to store it.
func (l *Ledger) Put(r Record) error {
	e, err := newEntry(r)
	if err != nil {
		return err
	}
	encoded, err := wire.Marshal(r)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err = fault.At("ledger:write"); err == nil {
		e.at, err = l.file.append(encoded)
	}
	if err != nil {
		e.unwritten, l.stale = encoded, true
	}
	l.set(r.JobID, e)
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
	e, ok := l.index[id]
	if !ok {
		return nil, nil
	}
	encoded, err := l.bytes(e)
	if err != nil {
		return nil, err
	}
	r := new(Record)
	return r, wire.Unmarshal(encoded, r)
}

func (l *Ledger) bytes(e entry) ([]byte, error) {
	if e.unwritten != nil {
		return e.unwritten, nil
	}
	return l.file.read(e.at)
}

// Has reports whether a job has a record.
func (l *Ledger) Has(id string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, ok := l.index[id]
	return ok
}

// Unfinished lists the jobs that have not ended.
func (l *Ledger) Unfinished() []string {
	return l.list(func(e entry) bool { return e.endedMS == 0 })
}

// Ended lists a client's ended jobs, or everyone's if client is empty, the latest to end first.
func (l *Ledger) Ended(client string) []string {
	return l.list(func(e entry) bool { return e.endedMS != 0 && (client == "" || e.client == client) })
}

func (l *Ledger) list(keep func(entry) bool) []string {
	type row struct {
		id      string
		endedMS int64
	}
	var rows []row
	l.mu.Lock()
	for id, e := range l.index {
		if keep(e) {
			rows = append(rows, row{id, e.endedMS})
		}
	}
	l.mu.Unlock() // No job's start waits for the sort.
	slices.SortFunc(rows, func(a, b row) int { return cmp.Or(cmp.Compare(b.endedMS, a.endedMS), cmp.Compare(b.id, a.id)) })
	ids := make([]string, len(rows))
	for i, r := range rows {
		ids[i] = r.id
	}
	return ids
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

// Expire forgets the ended jobs that are past their retention. It rewrites the file once most of that is dead.
func (l *Ledger) Expire(now time.Time) error {
	l.syncing.Lock()
	defer l.syncing.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, e := range l.index {
		if e.endedMS != 0 && max(e.endedMS, e.mintedMS) < now.Add(-Retention).UnixMilli() {
			l.header.Horizons[e.client] = max(l.header.Horizons[e.client], e.mintedMS)
			l.live -= e.at.length
			delete(l.index, id)
		}
	}
	if l.file.end > 2*l.live+reserveStep {
		return l.rewrite()
	}
	return nil
}

// rewrite replaces the file with the header and the live records. The caller holds both locks.
func (l *Ledger) rewrite() error {
	f, err := os.OpenFile(l.path+".tmp", os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	fresh := &file{File: f}
	index, err := l.copyTo(fresh)
	if err != nil {
		return errors.Join(err, f.Close(), os.Remove(f.Name()))
	}
	_ = fresh.reserve() // as in Sync
	// Windows will not replace a file that is open, so the old one is closed first, and whichever then has the name
	// is opened. After a failed commit that may be either.
	if l.file != nil {
		_ = l.file.Close()
	}
	failure := durable.Commit(f, l.path)
	if _, err := os.Stat(f.Name()); errors.Is(err, fs.ErrNotExist) {
		l.file, l.index, l.synced, l.live = fresh, index, fresh.end, 0
		for _, e := range index {
			l.live += e.at.length
		}
	}
	if l.file != nil {
		l.file.File, err = os.OpenFile(l.path, os.O_RDWR, 0)
	}
	l.stale = failure != nil || err != nil
	return errors.Join(failure, err)
}

func (l *Ledger) copyTo(fresh *file) (map[string]entry, error) {
	encoded, err := wire.Marshal(l.header)
	if err != nil {
		return nil, err
	}
	if _, err := fresh.append(encoded); err != nil {
		return nil, err
	}
	index := make(map[string]entry, len(l.index))
	for id, e := range l.index {
		if encoded, err = l.bytes(e); err != nil {
			return nil, err
		}
		if e.at, err = fresh.append(encoded); err != nil {
			return nil, err
		}
		e.unwritten = nil
		index[id] = e
	}
	return index, nil
}

// Close syncs and closes the file.
func (l *Ledger) Close() error { return errors.Join(l.Sync(), l.file.Close()) }
