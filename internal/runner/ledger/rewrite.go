package ledger

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/cortexkit/ck-motor/internal/durable"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// successor is a ledger's next table and, unless it keeps the present one, its next file.
type successor struct {
	header header
	table  *table
	file   *file
}

// Expire forgets the ended jobs that are past their retention. It rewrites the file once most of that is dead.
func (l *Ledger) Expire(now time.Time) error {
	l.expiring.Lock()
	defer l.expiring.Unlock()
	finish, err := l.beginExpiry(now)
	if err != nil {
		return err
	}
	return finish()
}

// beginExpiry does, with no lock held, the work that grows with the ledger. finish adds what has been Put meanwhile.
func (l *Ledger) beginExpiry(now time.Time) (finish func() error, err error) {
	l.mu.Lock()
	next, present, ended, from := &successor{header: l.header, table: newTable()}, l.table, l.table.ended, *l.file
	l.mu.Unlock()

	cutoff := now.Add(-Retention).UnixMilli()
	expired := func(e entry) bool { return max(e.endedMS, e.mintedMS) < cutoff }
	next.header.Horizons = maps.Clone(next.header.Horizons)
	var live int64
	for _, e := range ended {
		if expired(e) {
			next.header.Horizons[e.client] = max(next.header.Horizons[e.client], e.mintedMS)
		} else {
			live += e.at.length
		}
	}
	compact := from.end > 2*live+reserveStep
	if !compact && !slices.ContainsFunc(ended, expired) {
		return func() error { return nil }, nil
	}
	kept := slices.DeleteFunc(slices.Clone(ended), expired)
	if compact {
		if err = next.write(l.path+".new", kept, &from); err == nil {
			err = next.file.Sync() // so that the sync under the locks has little left to do
		}
	}
	failure := err
	if !compact || failure != nil {
		// A full disk is the worst reason to keep old jobs, so they are forgotten all the same.
		failure = errors.Join(failure, next.abandon())
		next.table = newTable()
		err = next.add(kept, &from)
	}
	return func() error {
		// Freeing the old file's blocks takes long, and falls to whoever lets go of it last.
		if runtime.GOOS != "windows" {
			if old, err := os.Open(l.path); err == nil {
				defer old.Close()
			}
		}
		l.syncing.Lock()
		defer l.syncing.Unlock()
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.table != present { // A failed write has had the file rewritten. The next Expire does this one's work.
			return next.abandon()
		}
		return errors.Join(failure, l.succeed(next, l.table.ended[len(ended):]))
	}, err
}

// rewrite replaces the file with the header and all records. The caller holds both locks.
func (l *Ledger) rewrite() error {
	next := &successor{header: l.header, table: newTable()}
	if err := next.write(l.path+".tmp", l.table.ended, l.file); err != nil {
		return errors.Join(err, next.abandon())
	}
	return l.succeed(next, nil)
}

// succeed completes next with these ended jobs and the unfinished ones, and puts it in place. The caller holds both locks.
func (l *Ledger) succeed(next *successor, ended []entry) (err error) {
	if err := next.add(slices.AppendSeq(slices.Clone(ended), maps.Values(l.table.unfinished)), l.file); err != nil {
		return errors.Join(err, next.abandon())
	}
	if next.file == nil {
		l.table, l.header.Horizons = next.table, next.header.Horizons
		return nil
	}
	// Windows will not replace a file that is open, so the old one is closed first, and whichever then has the name
	// is opened. After a failed commit that may be either.
	if l.file != nil {
		_ = l.file.Close()
	}
	failure := durable.Commit(next.file.File, l.path)
	if _, err := os.Stat(next.file.Name()); errors.Is(err, fs.ErrNotExist) {
		l.file, l.table, l.header.Horizons, l.synced = next.file, next.table, next.header.Horizons, next.file.end
	}
	if l.file != nil {
		l.file.File, err = os.OpenFile(l.path, os.O_RDWR, 0)
	}
	l.stale = failure != nil || err != nil
	return errors.Join(failure, err)
}

// write starts the successor's own file, with its header and these entries.
func (s *successor) write(path string, entries []entry, from *file) error {
	encoded, err := wire.Marshal(s.header)
	if err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	s.file = &file{File: f}
	if _, err := s.file.append(encoded); err != nil {
		return err
	}
	if err := s.add(entries, from); err != nil {
		return err
	}
	_ = s.file.reserve() // as in Sync
	return nil
}

// add takes over entries, and copies their records if the successor has a file of its own.
func (s *successor) add(entries []entry, from *file) error {
	for _, e := range entries {
		if s.file != nil {
			encoded, err := e.bytes(from)
			if err != nil {
				return err
			}
			if e.at, err = s.file.append(encoded); err != nil {
				return err
			}
			e.unwritten = nil
		}
		s.table.set(e)
	}
	return nil
}

// abandon removes the successor's file, if it has one.
func (s *successor) abandon() error {
	f := s.file
	if s.file = nil; f == nil {
		return nil
	}
	return errors.Join(f.Close(), os.Remove(f.Name()))
}
