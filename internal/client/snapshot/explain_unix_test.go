//go:build unix

package snapshot

import (
	"context"
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/wire"
)

func TestExplain(t *testing.T) {
	f := newFixture(t, testrig.NewCheckout(t, testrig.Files{"d/.gitignore": "out/\n"}))
	f.Write(testrig.Files{".git/info/exclude": "*.db", "a.db": "123", "b.db": "", "new": "1", "d/out/x": "", "empty/": ""})
	f.Git("init", "-q", "clone")
	testrig.Check(t, unix.Mkfifo(f.Path("pipe"), 0o600))
	f.spec.Include = []string{"**/a.db"}
	got, err := f.set.Explain(t.Context(), f.spec)
	testrig.Check(t, err)
	snapshot := f.capture()
	want := &Explanation{Notes: []string{}, Roots: []RootExplanation{{
		Path: f.Dir, TreeHash: snapshot.Roots[0].Format.Hex(snapshot.Roots[0].Tree.ID), Files: 3, Bytes: 9,
		Untracked: []SizedFile{{"a.db", 3}, {"new", 1}}, UntrackedBytes: 4, Submodules: []string{},
		LeftOut: []LeftOut{
			{"b.db", "ignored", `ignored by "*.db" in .git/info/exclude or the global ignore file`},
			{"clone/", "nested_repository", "an untracked repository of its own"},
			{"d/out/", "ignored", `ignored by "out/" in d/.gitignore`},
			{"empty/", "empty_directory", "an empty directory"},
			{"pipe", "special_file", "a socket, pipe or device"},
		},
	}}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if len(snapshot.Notes) != 1 {
		t.Errorf("the first run was told %q", snapshot.Notes)
	}
}

func TestDiagnose(t *testing.T) {
	f := newFixture(t, testrig.NewCheckout(t, testrig.Files{"a": ""}))
	if checks := f.set.Diagnose(t.Context(), f.spec); len(checks) != 2 || checks[0].Verdict != wire.OK || checks[1].Verdict != wire.OK {
		t.Errorf("%+v", checks)
	}
	f.Write(testrig.Files{".git/index": "garbage"})
	if checks := f.set.Diagnose(t.Context(), f.spec); len(checks) != 1 || checks[0].Verdict != wire.Failed {
		t.Errorf("%+v", checks)
	}
}

func TestWaitChange(t *testing.T) {
	for _, watch := range []bool{true, false} {
		f := newFixture(t, testrig.NewCheckout(t, testrig.Files{".gitignore": "*.o", "a": "1"}))
		lib := testrig.NewCheckout(t, testrig.Files{"l": "1"})
		f.settings.WatchFiles, f.spec.Siblings = watch, []string{lib.Dir}
		since, err := f.set.WaitChange(t.Context(), f.spec, nil)
		testrig.Check(t, err)

		var changed *Snapshot
		done := make(chan error)
		go func() {
			var err error
			changed, err = f.set.WaitChange(t.Context(), f.spec, since)
			done <- err
		}()
		f.Write(testrig.Files{"a.o": "ignored"})
		f.capture() // another caller takes the events
		lib.Write(testrig.Files{"new": ""})
		testrig.Check(t, <-done)
		if changed.Roots[0].Tree.ID != since.Roots[0].Tree.ID || changed.Roots[1].Tree.Count != 2 {
			t.Errorf("woke with %q and %q", pathsOf(changed.Roots[0]), pathsOf(changed.Roots[1]))
		}

		ctx, cancel := context.WithCancel(t.Context())
		go cancel()
		if _, err := f.set.WaitChange(ctx, f.spec, changed); !errors.Is(err, context.Canceled) {
			t.Errorf("after a cancel: %v", err)
		}
	}
}
