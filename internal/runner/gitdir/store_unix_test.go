//go:build unix

package gitdir

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/client/history"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/tree/disk"
)

func TestEditsAndKnownBranchesNeedNoGit(t *testing.T) {
	f := newFixture(t, testrig.Files{"a": "a", "dir/b": "b"})
	f.upload()
	f.Git("checkout", "-qb", "side")
	f.Write(testrig.Files{"dir/b": "side"})
	f.Commit("side")
	if _, took := f.upload(); took.rounds != 1 {
		t.Errorf("a commit took %+v", took)
	}
	var last *history.State
	testrig.Eventually(t, "the repository's stamps to settle", func() bool {
		previous := last
		last = f.capture()
		return last == previous
	})
	pinned, _ := f.upload()
	files := Files{Tree: f.root.Tree, Stamps: func(use func(tree.Stamper)) {
		use(func(string) (tree.ID, disk.Stamp) { return tree.ID{}, disk.Stamp{} })
	}}
	mirror := NewMirror(testrig.TempDir(t), filepath.Join(testrig.TempDir(t), "record"))
	testrig.Check(t, mirror.Install(t.Context(), pinned, 0, files))
	index, err := disk.StatPath(filepath.Join(mirror.dir, indexName))
	testrig.Check(t, err)

	path := os.Getenv("PATH")
	t.Setenv("PATH", "")
	f.Write(testrig.Files{"a": "b", "new": "new"})
	pinned, took := f.upload()
	if took != (cost{rounds: 1}) {
		t.Errorf("an edit took %+v", took)
	}
	testrig.Check(t, mirror.Install(t.Context(), pinned, 0, files))
	if now, _ := disk.StatPath(filepath.Join(mirror.dir, indexName)); now != index {
		t.Error("an edit had the index written again")
	}

	t.Setenv("PATH", path)
	f.Git("checkout", "-q", "main")
	t.Setenv("PATH", "")
	if _, took := f.upload(); took.rounds != 1 || took.bytes > 1024 {
		t.Errorf("a switch took %+v", took)
	}
}

func TestSmallPacksAreJoined(t *testing.T) {
	f := newFixture(t, testrig.Files{"a": "a"})
	pinned, _ := f.upload()
	repo := pinned.roots[0].repo
	repo.upkeep.Lock() // A save in the background would join only some.
	resume := sync.OnceFunc(repo.upkeep.Unlock)
	defer resume()
	// Versions recur, so that packs have objects in common.
	for _, versions := range [][]int{{1, 2}, {3, 4}, {1, 5}, {6, 2}} {
		f.revise(versions...)
		pinned.Release()
		pinned, _ = f.upload()
	}
	for i := range maxSmallPacks {
		pinned.Release()
		f.Write(testrig.Files{"a": strconv.Itoa(i)})
		f.Commit("small")
		pinned, _ = f.upload()
	}
	resume()
	testrig.Check(t, repo.save(true))
	if files, _ := os.ReadDir(repo.packDir(tree.SHA1)); len(files) <= 2*maxSmallPacks {
		t.Errorf("only %d files are left under a job", len(files))
	}
	pinned.Release()
	testrig.Check(t, repo.save(true))
	if files, _ := os.ReadDir(repo.packDir(tree.SHA1)); len(files) > maxSmallPacks {
		t.Errorf("%d files are left", len(files))
	}
	f.check(pinned)

	f.restart()
	pinned, took := f.upload()
	if took.bytes > 2048 {
		t.Errorf("after a restart the upload took %+v", took)
	}
	f.check(pinned)
}

func TestDamageIsHealedAtTheNextStart(t *testing.T) {
	overwrite := func(pattern string, damage func([]byte) []byte) func(*testing.T, string) {
		return func(t *testing.T, dir string) {
			paths, _ := filepath.Glob(filepath.Join(dir, pattern))
			// Packs' names differ from run to run, but not their sizes.
			path := slices.MaxFunc(paths, func(a, b string) int { return len(testrig.ReadFile(t, a)) - len(testrig.ReadFile(t, b)) })
			testrig.Check(t, os.WriteFile(path, damage([]byte(testrig.ReadFile(t, path))), 0o600))
		}
	}
	halve := func(data []byte) []byte { return data[:len(data)/2] }
	for name, damage := range map[string]func(*testing.T, string){
		"short pack":     overwrite("sha1/pack/*.pack", halve),
		"short index":    overwrite("sha1/pack/*.idx", halve),
		"short manifest": overwrite(manifestName, halve),
		"no packs":       func(t *testing.T, dir string) { testrig.Check(t, os.RemoveAll(dir+"/sha1")) },
		"power cut": func(t *testing.T, dir string) {
			overwrite("sha1/pack/*.pack", func(data []byte) []byte { clear(data[100 : len(data)-100]); return data })(t, dir)
			testrig.Check(t, os.Remove(filepath.Join(dir, manifestName)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, testrig.Files{"a": strings.Repeat("x", backgroundBytes)})
			f.revise(1, 2)
			pinned, _ := f.upload()
			pinned.Release()
			f.restart()
			damage(t, pinned.roots[0].repo.dir)
			pinned, _ = f.upload()
			f.check(pinned)
		})
	}
}

func TestOlderVersionsTravelAsDeltasOfTheSnapshot(t *testing.T) {
	noise := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	f := newFixture(t, testrig.Files{"a": "a"})
	for round, repack := range []bool{true, false} {
		for i := range 3 {
			f.Write(testrig.Files{"dir/large": string(noise[:len(noise)-10*round-i]), "copy": string(noise[:100+i])})
			f.Commit("shorter")
		}
		if repack {
			f.Write(testrig.Files{"dir/large": string(noise) + "longer"})
			f.Commit("longer")
			f.Git("gc", "-q")
		}
		pinned, took := f.upload()
		if took.bytes > 8<<10 {
			t.Errorf("round %d took %+v", round, took)
		}
		f.check(pinned)
	}
}

func TestFailureInTheBackgroundRefusesTheJobAndHeals(t *testing.T) {
	f := newFixture(t, testrig.Files{"a": "a"})
	f.upload()
	f.Write(testrig.Files{"a": strings.Repeat("x", backgroundBytes)})
	f.Commit("large")
	testrig.Check(t, os.Remove(f.store.temp()))
	pinned, _ := f.upload()
	if err := NewMirror(testrig.TempDir(t), "").Install(t.Context(), pinned, 0, Files{}); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("Install gave %v", err)
	}
	testrig.Check(t, os.Mkdir(f.store.temp(), 0o700))
	f.Commit("empty")
	pinned, _ = f.upload()
	f.check(pinned)
}

func TestOnlyUnusedRepositoriesAreSwept(t *testing.T) {
	f := newFixture(t, testrig.Files{"a": "a"})
	pinned, _ := f.upload()
	if f.store.Sweep(0) {
		t.Error("a pinned repository was swept")
	}
	pinned.Release()
	if f.store.Sweep(time.Hour) || !f.store.Sweep(0) {
		t.Error("the sweep did not go by the time of last use")
	}
	if _, err := os.Stat(pinned.Mounts()[0].Source); !os.IsNotExist(err) {
		t.Errorf("the objects are still there: %v", err)
	}
	again, _ := f.upload()
	f.check(again)
	if slices.Equal(again.Mounts(), pinned.Mounts()) {
		t.Error("a sandbox made for the removed directory would be taken for the new one")
	}
}

func TestForgottenCheckoutCostsARoundTripAndNoObjects(t *testing.T) {
	f := newFixture(t, testrig.Files{"a": "a"})
	f.revise(1, 2)
	f.upload()
	f.store.Forget("client", f.Dir)
	f.Commit("empty")
	pinned, took := f.upload()
	if took.rounds != 2 || took.bytes > 4096 {
		t.Errorf("the upload took %+v", took)
	}
	f.check(pinned)
}
