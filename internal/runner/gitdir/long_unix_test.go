//go:build unix

package gitdir

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/client/history"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	longHistory = 90 // more commits than a client walks by itself
	noiseSize   = 10 << 10
	noisePath   = "dir/ odd name"
)

// lengthen adds commits that each replace one file with noise, as loose objects.
func (f *fixture) lengthen(seed byte) {
	var stream strings.Builder
	random, noise := rand.NewChaCha8([32]byte{seed}), make([]byte, noiseSize)
	fmt.Fprintf(&stream, "reset refs/heads/main\nfrom %s\n", f.Git("rev-parse", "HEAD"))
	for i := range longHistory {
		_, _ = random.Read(noise)
		fmt.Fprintf(&stream, "commit refs/heads/main\ncommitter T <t@example.invalid> %d +0000\ndata 0\n", 2e9+1000*int(seed)+i)
		fmt.Fprintf(&stream, "M 100644 inline %s\ndata %d\n%s\n", noisePath, len(noise), noise)
	}
	cmd := f.GitCommand("-c", "fastimport.unpackLimit=1000", "fast-import", "--quiet")
	cmd.Stdin = strings.NewReader(stream.String())
	testrig.Output(f.t, cmd)
	f.Git("reset", "-q", "--hard")
}

func (f *fixture) older(back int) string {
	return f.Git("rev-parse", fmt.Sprintf("HEAD~%d:%s", back, noisePath))
}

func TestLongHistoryTravelsWholeAndOnce(t *testing.T) {
	f := newFixture(t, testrig.Files{"a": "a"})
	for seed := range byte(2) {
		f.lengthen(seed)
		pinned, took := f.upload()
		if took.bytes > longHistory*noiseSize*11/10 {
			t.Errorf("upload %d took %+v", seed, took)
		}
		f.check(pinned)
	}
}

func TestLongHistoryIsCutAtItsOldEnd(t *testing.T) {
	f := newFixture(t, testrig.Files{"a": "a"})
	f.budget = 10*noiseSize + noiseSize/2
	f.lengthen(0)
	pinned, _ := f.upload()
	repo := pinned.roots[0].repo
	for back, want := range map[int]bool{0: true, 10: true, 11: false, longHistory - 1: false} {
		id, err := tree.SHA1.Parse(f.older(back))
		testrig.Check(t, err)
		got := false
		for _, p := range repo.currentPacks() {
			got = got || p.has(id)
		}
		if got != want {
			t.Errorf("the file of %d commits ago is held: %v", back, got)
		}
	}
	if !repo.holding().Held[""].Partial {
		t.Error("the history is not known to be cut")
	}
}

func TestAGapInLongHistoryIsAFaultExceptInAPartialClone(t *testing.T) {
	f := newFixture(t, testrig.Files{"a": "a"})
	f.upload()
	f.lengthen(0)
	lost := f.older(80)
	testrig.Check(t, os.Remove(filepath.Join(f.Dir, ".git/objects", lost[:2], lost[2:])))
	f.capture()
	err := f.peer.Begin([]history.Root{f.root}).Offer(t.Context(), wire.NewConn(&loop{}, false))
	if !strings.Contains(fmt.Sprint(err), lost) {
		t.Fatalf("got %v, which does not name %s", err, lost)
	}
	f.Git("config", "remote.origin.promisor", "true")
	if _, took := f.upload(); took.bytes < (longHistory-2)*noiseSize {
		t.Errorf("the rest took only %+v", took)
	}
}
