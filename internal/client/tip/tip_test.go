package tip

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/client/state"
	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/testrig"
)

// fixture is a clone whose every question to its origin is counted.
type fixture struct {
	*testrig.Checkout
	t        *testing.T
	origin   *testrig.Checkout
	root     string
	verifier *Verifier
	log      bytes.Buffer
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, origin: testrig.NewCheckout(t, testrig.Files{"a": "1"}), root: testrig.TempDir(t)}
	f.origin.Git("branch", "-M", "trunk")
	dir := testrig.TempDir(t)
	f.origin.Git("clone", ".", dir)
	f.Checkout = testrig.OpenCheckout(t, dir)
	testrig.WriteFiles(t, f.root, testrig.Files{"asked": ""})
	f.Git("config", "remote.origin.uploadpack", "echo >>"+f.root+"/asked; git-upload-pack")
	f.restart()
	return f
}

func (f *fixture) restart() {
	if f.verifier != nil {
		testrig.Check(f.t, f.verifier.store.Close())
	}
	store, err := state.Open(f.root)
	testrig.Check(f.t, err)
	f.t.Cleanup(func() { _ = store.Close() })
	f.verifier = NewVerifier(store, slog.New(slog.NewTextHandler(&f.log, nil)))
}

// expect checks the verdict, and how often the origin has been asked in all.
func (f *fixture) expect(verified bool, asked int) {
	f.t.Helper()
	repo, err := git.Open(f.t.Context(), f.Dir)
	testrig.Check(f.t, err)
	candidate, err := Find(f.t.Context(), repo, new(git.Stamps))
	testrig.Check(f.t, err)
	got := f.verifier.Verify(f.t.Context(), repo, candidate)
	if n := len(testrig.ReadFile(f.t, f.root+"/asked")); got != verified || n != asked {
		f.t.Fatalf("%+v: verified %v after %d questions, want %v after %d\n%s", candidate, got, n, verified, asked, &f.log)
	}
}

func (f *fixture) stored() string {
	data, _ := os.ReadFile(filepath.Join(f.root, "state.json"))
	return string(data)
}

func (f *fixture) forge() {
	f.Git("commit", "--allow-empty", "-m", "forged")
	f.Git("update-ref", "refs/remotes/origin/trunk", "HEAD")
}

func TestSuccessfulVerificationSurvivesStorageReopen(t *testing.T) {
	f := newFixture(t)
	f.expect(true, 1)
	before := f.stored()
	f.restart()
	f.expect(true, 1)
	if !strings.Contains(before, `"`+f.Dir+`/.git":{"remote_url":"`+f.origin.Dir) || f.stored() != before {
		t.Errorf("stored %s, then %s", before, f.stored())
	}

	f.origin.Git("commit", "--allow-empty", "-m", "next")
	f.Git("fetch") // which is a question too
	f.expect(true, 3)
	f.Git("config", "url./nowhere.insteadOf", f.origin.Dir)
	f.expect(false, 4)
}

func TestNegativeCacheIsNotPersisted(t *testing.T) {
	f := newFixture(t)
	f.forge()
	f.expect(false, 1)
	f.expect(false, 1)
	if strings.Count(f.log.String(), "WARN") != 1 {
		t.Errorf("warned %s", &f.log)
	}
	f.restart()
	f.expect(false, 2)
	if f.stored() != "" {
		t.Errorf("stored %s", f.stored())
	}
}

func TestNegativeCacheRechecksAfterTTL(t *testing.T) {
	f := newFixture(t)
	f.forge()
	start := time.Now()
	at := func(elapsed time.Duration) { f.verifier.now = func() time.Time { return start.Add(elapsed) } }
	at(0)
	f.expect(false, 1)
	at(FailureLife - 1)
	f.expect(false, 1)
	at(FailureLife) // The hit just before did not extend it.
	f.expect(false, 2)
	f.forge() // nor does it cover another commit
	f.expect(false, 3)
}

func TestNegativeCacheHolds256(t *testing.T) {
	v := NewVerifier(nil, nil)
	for i := range 300 {
		v.now = func() time.Time { return time.UnixMilli(int64(i)) }
		v.fail(check{url: fmt.Sprint(i)})
	}
	if len(v.failed) != 256 || v.failedLately(check{url: "43"}) || !v.failedLately(check{url: "44"}) {
		t.Errorf("%d entries", len(v.failed))
	}
}

func TestCandidates(t *testing.T) {
	f := newFixture(t)
	f.Git("update-ref", "refs/remotes/origin/master", "HEAD")
	f.Git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/master")
	f.expect(false, 1) // the right commit on another branch
	f.Git("remote", "set-head", "origin", "--delete")
	f.origin.Git("branch", "-M", "master")
	f.restart()
	f.expect(true, 2)
	f.Git("update-ref", "refs/remotes/origin/main", "HEAD")
	f.expect(false, 3) // main comes before master
	f.Git("remote", "remove", "origin")
	f.expect(false, 3)
}

func TestCheckNeverPromptsOrShowsAPassword(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer server.Close()
	f := newFixture(t)
	testrig.WriteFiles(t, f.root, testrig.Files{"askpass": "#!/bin/sh\necho >>" + f.root + "/asked\n"})
	f.Git("config", "core.askPass", f.root+"/askpass")
	t.Setenv("SSH_ASKPASS", f.root+"/askpass")
	for _, user := range []string{"", "me:hunter2@"} {
		f.Git("remote", "set-url", "origin", strings.Replace(server.URL, "//", "//"+user, 1)+"/"+fmt.Sprint(len(user)))
		f.expect(false, 0)
	}
	if said := fmt.Sprint(&f.log, f.verifier.failed); strings.Contains(said, "hunter2") {
		t.Error(said)
	}
}
