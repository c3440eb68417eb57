package ledger

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/wire"
)

func open(t testing.TB, path string, wantDamage bool) *Ledger {
	t.Helper()
	l, damaged, err := Open(path)
	if err != nil || damaged != wantDamage {
		t.Fatalf("damaged=%v, want %v: %v", damaged, wantDamage, err)
	}
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func put(t testing.TB, l *Ledger, r Record) Record {
	t.Helper()
	if err := l.Put(r); err != nil {
		t.Fatal(err)
	}
	return r
}

func ended(minted, end time.Time) Record {
	id := contract.NewJobID(minted)
	return Record{JobID: id, Client: "c", EndedMS: end.UnixMilli(), Finished: &wire.Finished{Terminal: contract.NotRun(id, contract.Cancelled)}}
}

func TestRecordsAndIdentitySurviveTheProcess(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ledger")
	first := open(t, path, false)
	running := put(t, first, Record{JobID: contract.NewJobID(time.Now()), Client: "c", Accepted: &wire.Accepted{}})
	running.Started = &wire.Started{StartedAtMS: 7}
	put(t, first, running)
	over := put(t, first, ended(time.Now(), time.Now()))

	second := open(t, path, false)
	if second.Identity() != first.Identity() || second.Identity() == open(t, path+"2", false).Identity() {
		t.Error("the identity does not follow the file")
	}
	for _, want := range []Record{running, over} {
		if got, err := second.Get(want.JobID); err != nil || !cmp.Equal(got, &want) {
			t.Errorf("%v: %s", err, cmp.Diff(&want, got))
		}
	}
	if !slices.Equal(second.Unfinished(), []string{running.JobID}) || !slices.Equal(second.Latest("c", 9), []string{over.JobID}) {
		t.Errorf("unfinished %v, ended %v", second.Unfinished(), second.Latest("c", 9))
	}
}

func TestDamageChangesTheIdentityAndKeepsWhatCanBeRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ledger")
	l := open(t, path, false)
	kept, lost := put(t, l, ended(time.Now(), time.Now())), put(t, l, ended(time.Now(), time.Now()))
	if _, err := l.file.WriteAt([]byte("?"), l.table.ended[1].at.offset+5); err != nil {
		t.Fatal(err)
	}
	_ = l.Close()
	again := open(t, path, true)
	if again.Identity() == l.Identity() || !again.Has(kept.JobID) || again.Has(lost.JobID) {
		t.Errorf("identity %s after %s, ended %v", again.Identity(), l.Identity(), again.Latest("c", 9))
	}
	open(t, path, false)
}

func TestAJobWhoseStartIsLostToDamageStaysUnknown(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ledger")
	l := open(t, path, false)
	r := put(t, l, Record{JobID: contract.NewJobID(time.Now()), Client: "c", Accepted: &wire.Accepted{}})
	r.Started = &wire.Started{}
	put(t, l, r)
	if _, err := l.file.WriteAt([]byte("?"), l.table.unfinished[r.JobID].at.offset+5); err != nil {
		t.Fatal(err)
	}
	_ = l.Close()
	_ = open(t, path, true).Close() // The runner that found the damage does nothing more.
	got, err := open(t, path, false).Get(r.JobID)
	if err != nil || got.Finished == nil || got.Finished.Terminal.Outcome.Type != contract.OutcomeUnknown {
		t.Errorf("%+v: %v", got, err)
	}
}

func TestExpiredIDsAreNeverNewAgain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ledger")
	l := open(t, path, false)
	now := time.Now()
	old := now.Add(-Retention - time.Minute)
	for range 30 {
		r := ended(old, old)
		r.Workspace = strings.Repeat("x", 50<<10)
		put(t, l, r)
	}
	kept := []Record{
		put(t, l, ended(old, now)),
		put(t, l, ended(now, old)), // from a client whose clock is a day ahead
		put(t, l, Record{JobID: contract.NewJobID(old), Client: "c"}),
	}
	if err := l.Expire(now); err != nil || len(l.table.ended)+len(l.table.unfinished) != len(kept) || l.file.end > 1<<10 {
		t.Fatalf("%d records are left, in %d bytes: %v", len(l.table.ended)+len(l.table.unfinished), l.file.end, err)
	}
	again := open(t, path, false)
	for _, r := range kept {
		if !again.Has(r.JobID) {
			t.Errorf("lost %+v", r)
		}
	}
	if !again.MayHaveForgotten("c", old) || again.MayHaveForgotten("c", old.Add(time.Second)) || again.MayHaveForgotten("other", old) {
		t.Errorf("horizons: %v", again.header.Horizons)
	}
}

func TestARunningJobOutlivesAnyDamage(t *testing.T) {
	for name, harm := range map[string]func(path string, start span) error{
		"torn":    func(path string, start span) error { return os.Truncate(path, start.offset+5) },
		"cut":     func(path string, start span) error { return os.Truncate(path, start.offset-frameHead) },
		"deleted": func(path string, _ span) error { return os.Remove(path) },
	} {
		path := filepath.Join(t.TempDir(), "ledger")
		l := open(t, path, false)
		r := put(t, l, Record{JobID: contract.NewJobID(time.Now()), Client: "c", Workspace: "/w", Accepted: &wire.Accepted{}})
		r.Started = &wire.Started{}
		put(t, l, r)
		if err := errors.Join(l.Duplicate(r), l.Close(), harm(path, l.table.unfinished[r.JobID].at)); err != nil {
			t.Fatal(err)
		}
		again := open(t, path, true)
		if got, err := again.Get(r.JobID); !cmp.Equal(got, &r) || again.Identity() == l.Identity() {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}

		r.Finished, r.EndedMS = &wire.Finished{}, 1
		put(t, again, r)
		if left := open(t, path, false).Unfinished(); len(left) > 0 {
			t.Errorf("%s: its duplicate brought back the ended job", name)
		}
		if _, err := os.Stat(l.duplicatePath(r.JobID)); err == nil {
			t.Errorf("%s: the duplicate is left", name)
		}
	}
}

func TestJobsComeAndGoWhileOthersExpire(t *testing.T) {
	now := time.Now()
	old := now.Add(-Retention - time.Minute)
	for name, c := range map[string]struct {
		padding          int
		rewrite, expires bool
	}{
		"in memory":                  {expires: true},
		"with compaction":            {padding: 2 * reserveStep, expires: true},
		"overtaken by a failed sync": {padding: 2 * reserveStep, rewrite: true},
	} {
		path := filepath.Join(t.TempDir(), "ledger")
		l := open(t, path, false)
		gone := ended(old, old)
		gone.Workspace = strings.Repeat("x", c.padding)
		put(t, l, gone)
		early, late := put(t, l, ended(now, now)), ended(now, now)
		put(t, l, Record{JobID: late.JobID, Client: "c"})
		_, turn, _ := l.NextEnded(0)

		finish, err := l.beginExpiry(now)
		put(t, l, late)
		running := put(t, l, Record{JobID: contract.NewJobID(now), Client: "c", Started: &wire.Started{}})
		l.stale = c.rewrite
		if err := errors.Join(err, l.Sync(), finish()); err != nil || l.Has(gone.JobID) == c.expires {
			t.Fatalf("%s: %v, and the ended jobs are %v", name, err, l.Latest("c", 9))
		}
		if next, _, _ := l.NextEnded(turn); next != early.JobID {
			t.Errorf("%s: the next to end is %s", name, next)
		}
		for _, l := range []*Ledger{l, open(t, path, false)} {
			if got := l.Latest("c", 2); !slices.Equal(got, []string{late.JobID, early.JobID}) {
				t.Errorf("%s: the latest are %v", name, got)
			}
			for _, want := range []Record{early, late, running} {
				if got, err := l.Get(want.JobID); !cmp.Equal(got, &want) {
					t.Errorf("%s: %v: %s", name, err, cmp.Diff(&want, got))
				}
			}
		}
	}
}

func TestARecordThatCouldNotBeWrittenIsStoredByTheNextSync(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ledger")
	l := open(t, path, false)
	readOnly, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	_ = l.file.Close()
	l.file.File = readOnly
	r := ended(time.Now(), time.Now())
	if l.Put(r) == nil || !l.Has(r.JobID) {
		t.Fatal("the write should fail and the record stay in memory")
	}
	if err := l.Sync(); err != nil || !open(t, path, false).Has(r.JobID) {
		t.Fatalf("the record is not on disk: %v", err)
	}
}

func FuzzOpen(f *testing.F) {
	path := filepath.Join(f.TempDir(), "ledger")
	l := open(f, path, false)
	put(f, l, ended(time.Now(), time.Now()))
	seed, err := l.file.read(span{0, l.file.end})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(seed)
	f.Add(seed[:len(seed)-3])
	f.Fuzz(func(t *testing.T, data []byte) {
		path := filepath.Join(t.TempDir(), "ledger")
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		l, _, err := Open(path)
		if err != nil {
			return
		}
		r := put(t, l, ended(time.Now(), time.Now()))
		if err := l.Close(); err != nil {
			t.Fatal(err)
		}
		if !open(t, path, false).Has(r.JobID) {
			t.Fatal("a record written after the damage was lost")
		}
	})
}
