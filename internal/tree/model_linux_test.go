package tree

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/tree/ignore"
)

// TestFollowsAnyHistory holds a tracker that has lived through random edits,
// rules, interruptions and restarts to what a new one sees in a single scan.
// Package snapshot holds that scan to git.
func TestFollowsAnyHistory(t *testing.T) {
	t.Run("checkout", rapid.MakeCheck(func(t *rapid.T) { followHistory(t, false) }))
	t.Run("workspace", rapid.MakeCheck(func(t *rapid.T) { followHistory(t, true) }))
}

func followHistory(t *rapid.T, workspace bool) {
	pool := newPool(t)
	pool.maxWatches = rapid.SampledFrom([]int{0, 0, 0, 4}).Draw(t, "watches")
	outside := testrig.TempDir(t)
	options := Options{Root: testrig.TempDir(t), Workspace: workspace, Watch: rapid.IntRange(0, 3).Draw(t, "watch") > 0, CacheFile: outside + "/cache"}
	f := newFixture(t, pool, options, nil)
	name := rapid.SampledFrom([]string{"a", "a", "b", "a.o", "a-", "dist"})
	relative := func() string { return strings.Join(rapid.SliceOfN(name, 1, 3).Draw(t, "path"), "/") }
	path := func() string { return f.path(relative()) }
	rules := rapid.SampledFrom([]string{"", "*.o", "a", "/b", "dist/", "*", "*\n!*/\n!b", "!a.o", "a/*\n!a/b"})
	// cut, once counted down to zero, interrupts a Refresh in mid-walk.
	var cut atomic.Int32
	interrupt := func() {}

	// An edit that the state of the directory rules out simply fails.
	put := func(path, text string) {
		_ = os.MkdirAll(filepath.Dir(path), 0o755)
		_ = os.WriteFile(path, []byte(text), 0o644)
	}
	write := func(t *rapid.T) { put(path(), rapid.SampledFrom([]string{"1", "2", "long"}).Draw(t, "text")) }
	compare := func(t *rapid.T) {
		fresh := newFixture(t, pool, Options{Root: f.dir, Workspace: workspace}, nil)
		defer fresh.Close()
		fresh.rules = f.rules
		got, want := f.refresh(), fresh.refresh()
		rebuilt, err := Patch(SHA1, nil, slices.Collect(got.Tree.Files()))
		if err != nil || rebuilt.ID != got.Tree.ID {
			t.Fatalf("the tree is not in git's order: %v", err)
		}
		if got.Tree.ID != want.Tree.ID || !slices.Equal(got.Odd, want.Odd) || !slices.Equal(got.Sources, want.Sources) {
			t.Fatalf("wrongly has %v\n got %v %v\nwant %v %v", slices.Collect(Diff(want.Tree, got.Tree)), got.Odd, got.Sources, want.Odd, want.Sources)
		}
	}
	t.Repeat(map[string]func(*rapid.T){
		"write": write, "write more": write, "compare": compare, "compare more": compare,
		"mkdir":    func(*rapid.T) { _ = os.MkdirAll(path(), 0o755) },
		"remove":   func(*rapid.T) { _ = os.RemoveAll(path()) },
		"rename":   func(*rapid.T) { _ = unix.Rename(path(), path()) },
		"exchange": func(*rapid.T) { _ = unix.Renameat2(unix.AT_FDCWD, path(), unix.AT_FDCWD, path(), unix.RENAME_EXCHANGE) },
		"leave":    func(*rapid.T) { _ = unix.Rename(path(), outside+"/away") },
		"return":   func(*rapid.T) { _ = unix.Rename(outside+"/away", path()) },
		"symlink":  func(*rapid.T) { _ = os.Symlink("/nowhere/at/all", path()) },
		"chmod": func(t *rapid.T) {
			_ = os.Chmod(path(), rapid.SampledFrom([]os.FileMode{0o755, 0o700}).Draw(t, "mode"))
		},
		"gitignore": func(t *rapid.T) { put(filepath.Join(filepath.Dir(path()), rulesFile), rules.Draw(t, "rules")) },
		"unignore":  func(*rapid.T) { _ = os.Remove(filepath.Join(filepath.Dir(path()), rulesFile)) },
		"git init": func(*rapid.T) {
			dir := path()
			put(dir+"/.git/HEAD", "")
			put(dir+"/.git/commondir", "")
		},
		"rules": func(t *rapid.T) {
			sources := []ignore.Source{{Repository: true, Patterns: rules.Draw(t, "exclude")}}
			if rapid.Bool().Draw(t, "submodule") {
				sources = append(sources, ignore.Source{Dir: "a", Repository: true})
			}
			kept := relative()
			if workspace {
				dir, _ := Split(kept)
				f.setBase(testrig.Files{kept: "1", Join(dir, rulesFile): rules.Draw(t, "rules")}, sources...)
				return
			}
			f.rules = &Rules{Sources: sources, Admit: func(*Dir) error { return nil }, Tracked: func(path string, isDir bool) bool {
				if cut.Add(-1) == 0 {
					interrupt()
				}
				return path == kept && !isDir || isDir && strings.HasPrefix(kept, path+"/")
			}}
		},
		"interrupt": func(t *rapid.T) {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			interrupt = cancel
			if cut.Store(rapid.Int32Range(0, 3).Draw(t, "cut")); cut.Load() == 0 {
				cancel()
			}
			_, _ = f.Refresh(ctx, f.rules)
		},
		"restart": func(*rapid.T) {
			f.Close()
			f.Tracker = pool.Open(options)
		},
	})
	compare(t)
}
