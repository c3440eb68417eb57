package tree

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/tree/disk"
	"github.com/cortexkit/ck-motor/internal/tree/ignore"
)

func TestMain(m *testing.M) { testrig.RunWithoutLeaks(m) }

// fixture is a tracker on a directory of its own.
type fixture struct {
	*Tracker
	t     testrig.T
	dir   string
	rules *Rules
}

func newPool(t testrig.T) *Pool {
	pool := NewPool(slog.New(slog.DiscardHandler))
	pool.restAfter, pool.sweepEvery = time.Hour, time.Hour // a sweep would hide a missed event
	t.Cleanup(pool.Close)
	return pool
}

func newFixture(t testrig.T, pool *Pool, options Options, files testrig.Files) *fixture {
	if options.Root == "" {
		options.Root = testrig.TempDir(t)
	}
	testrig.WriteFiles(t, options.Root, files)
	return &fixture{Tracker: pool.Open(options), t: t, dir: options.Root, rules: &Rules{}}
}

func eachMode(t *testing.T, test func(t *testing.T, watch bool)) {
	t.Run("watch", func(t *testing.T) { test(t, true) })
	t.Run("scan", func(t *testing.T) { test(t, false) })
}

func (f *fixture) path(name string) string   { return filepath.Join(f.dir, name) }
func (f *fixture) write(files testrig.Files) { testrig.WriteFiles(f.t, f.dir, files) }

func (f *fixture) refresh() View {
	f.t.Helper()
	view, err := f.Refresh(context.Background(), f.rules)
	testrig.Check(f.t, err)
	return view
}

func treeOf(t testrig.T, files testrig.Files) *Dir {
	var changes []Change
	for path, text := range files {
		changes = append(changes, Change{path, File, SHA1.Sum("blob", []byte(text)), int64(len(text))})
	}
	d, err := Patch(SHA1, nil, changes)
	testrig.Check(t, err)
	return d
}

func (f *fixture) expect(files testrig.Files) View {
	f.t.Helper()
	view := f.refresh()
	if want := treeOf(f.t, files); view.Tree.ID != want.ID {
		f.t.Fatalf("the tree has, wrongly, %v", slices.Collect(Diff(want, view.Tree)))
	}
	return view
}

func (f *fixture) expectOdd(want ...Odd) {
	f.t.Helper()
	if got := f.refresh().Odd; !slices.Equal(got, want) {
		f.t.Fatalf("odd: got %v, want %v", got, want)
	}
}

// hashing returns the effort of the hashing that do causes.
func (f *fixture) hashing(do func()) int64 {
	before := f.unsaved
	do()
	return f.unsaved - before
}

// settle waits until what has been written so far is older than the clock's grain.
func settle(t testrig.T) {
	stamp := disk.Stamp{Changed: time.Now().UnixNano() | 1}
	testrig.Eventually(t, "the clock to move on", func() bool { return stamp.Settled(time.Now(), true) })
}

func TestEditsThatKeepSizeAndTime(t *testing.T) {
	eachMode(t, func(t *testing.T, watch bool) {
		f := newFixture(t, newPool(t), Options{Watch: watch}, nil)
		old := time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
		for i := range 300 { // many fall within one tick of the clock
			files := testrig.Files{"d/f": fmt.Sprintf("%03d", i)}
			f.write(files)
			testrig.Check(t, os.Chtimes(f.path("d/f"), old, old))
			f.expect(files)
		}
	})
}

func TestOnlyChangedFilesAreHashed(t *testing.T) {
	eachMode(t, func(t *testing.T, watch bool) {
		options := Options{Watch: watch, CacheFile: filepath.Join(t.TempDir(), "new", "cache")}
		f := newFixture(t, newPool(t), options, testrig.Files{"a": "1", "d/b": "2", "d/e/c": "3"})
		settle(t)
		if view := f.refresh(); view.Watched != watch {
			t.Errorf("Watched = %v", view.Watched)
		}
		f.write(testrig.Files{"d/b": "4"})
		settle(t)
		if n := f.hashing(func() { f.refresh(); f.refresh() }); n != 1 {
			t.Errorf("one edit had %d files hashed", n)
		}
		f.Close()

		options.Root = f.dir
		f = newFixture(t, newPool(t), options, testrig.Files{"a": "5"})
		if n := f.hashing(func() { f.expect(testrig.Files{"a": "5", "d/b": "4", "d/e/c": "3"}) }); n != 1 {
			t.Errorf("after a restart and one edit, %d files were hashed", n)
		}
		f.Suspect("")
		if n := f.hashing(func() { f.refresh() }); n != 3 {
			t.Errorf("a rescan hashed %d files", n)
		}
	})
}

func TestDamagedCacheIsNotBelieved(t *testing.T) {
	options := Options{CacheFile: filepath.Join(t.TempDir(), "cache")}
	files := testrig.Files{"d/a": "1"}
	f := newFixture(t, newPool(t), options, files)
	settle(t)
	f.refresh()
	data := encodeCache(SHA1, f.root)
	if decodeCache(SHA1, data) == nil || decodeCache(SHA256, data) != nil {
		t.Fatal("a cache serves its own format only")
	}
	for i := range data {
		damaged := slices.Clone(data)
		damaged[i] ^= 1
		if decodeCache(SHA1, damaged) != nil || decodeCache(SHA1, data[:i]) != nil {
			t.Fatalf("damage at byte %d went unnoticed", i)
		}
	}
}

func FuzzCache(f *testing.F) {
	f.Add([]byte("d\x00\x03f\x00\x01\x00" + strings.Repeat("x", stampSize+20) + "\x00\x00"))
	f.Fuzz(func(t *testing.T, body []byte) {
		data := slices.Concat([]byte(cacheMagic), []byte{byte(SHA1)}, body)
		root := decodeCache(SHA1, binary.LittleEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))
		if root != nil && !reflect.DeepEqual(decodeCache(SHA1, encodeCache(SHA1, root)), root) {
			t.Error("the cache did not survive being saved again")
		}
	})
}

func TestHardLinks(t *testing.T) {
	eachMode(t, func(t *testing.T, watch bool) {
		f := newFixture(t, newPool(t), Options{Watch: watch}, testrig.Files{"d/a": "1", "e/out": "1"})
		outside := testrig.TempDir(t)
		testrig.Check(t, os.Link(f.path("e/out"), filepath.Join(outside, "out")))
		f.refresh()
		testrig.WriteFiles(t, outside, testrig.Files{"out": "2"})
		f.expect(testrig.Files{"d/a": "1", "e/out": "2"})

		testrig.Check(t, os.Link(f.path("d/a"), f.path("b")))
		f.write(testrig.Files{"b": "3"})
		f.expect(testrig.Files{"d/a": "3", "b": "3", "e/out": "2"})

		f.write(testrig.Files{".gitignore": "*.o", "c": "4"})
		f.refresh()
		testrig.Check(t, os.Link(f.path("c"), f.path("c.o")))
		f.write(testrig.Files{"c.o": "5"})
		f.expect(testrig.Files{"d/a": "3", "b": "3", "e/out": "2", ".gitignore": "*.o", "c": "5"})
	})
}

func TestWriteThroughMemoryMap(t *testing.T) {
	f := newFixture(t, newPool(t), Options{Watch: true}, testrig.Files{"f": "1"})
	file, err := os.OpenFile(f.path("f"), os.O_RDWR, 0)
	testrig.Check(t, err)
	page, err := unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	testrig.Check(t, errors.Join(err, file.Close()))
	page[0] = '2'
	settle(t)
	f.expect(testrig.Files{"f": "2"})
	page[0] = '3' // moves no time
	f.Suspect("f")
	f.expect(testrig.Files{"f": "3"})
	page[0] = '4'
	testrig.Check(t, unix.Munmap(page))
	testrig.Eventually(t, "the last write to show", func() bool { return f.refresh().Tree.ID == treeOf(t, testrig.Files{"f": "4"}).ID })
}

func TestRootIsReplaced(t *testing.T) {
	eachMode(t, func(t *testing.T, watch bool) {
		parent := testrig.TempDir(t)
		f := newFixture(t, newPool(t), Options{Watch: watch, Root: parent + "/up/root"}, testrig.Files{"d/a": "1"})
		f.refresh()
		for _, remove := range []func() error{
			func() error { return os.RemoveAll(f.dir) },
			func() error { return os.Rename(parent+"/up", parent+"/away") },
		} {
			testrig.Check(t, remove())
			f.write(testrig.Files{"d/b": "2"})
			f.expect(testrig.Files{"d/b": "2"})
			f.write(testrig.Files{"d/b": "3", "c": "4"})
			f.expect(testrig.Files{"d/b": "3", "c": "4"})
		}
		testrig.Check(t, os.RemoveAll(f.dir))
		if _, err := f.Refresh(t.Context(), f.rules); !errors.Is(err, os.ErrNotExist) {
			t.Fatalf("with no root: %v", err)
		}
		f.write(testrig.Files{"z": "5"})
		f.expect(testrig.Files{"z": "5"})
	})
}

func TestWatchesRunOut(t *testing.T) {
	pool := newPool(t)
	pool.maxWatches = 4
	files := testrig.Files{"a/f": "0", "b/f": "0"}
	first, second := newFixture(t, pool, Options{Watch: true}, files), newFixture(t, pool, Options{Watch: true}, files)
	for i, f := range []*fixture{first, second, first, second} {
		files["b/f"] = fmt.Sprint(i)
		f.write(files)
		if !f.expect(files).Watched {
			t.Error("the tracker in use did not get the idle one's watches")
		}
	}
	files["c/d/e/f"] = "too many"
	for i := range 3 {
		files["a/f"] = fmt.Sprint(i)
		second.write(files)
		if second.expect(files).Watched {
			t.Error("six directories are watched by four watches")
		}
	}
	if c, err := second.Coverage(t.Context()); err != nil || c != (Coverage{Unwatched: 6}) {
		t.Errorf("coverage: %+v, %v", c, err)
	}
}

func TestOverlappingTrackers(t *testing.T) {
	pool := newPool(t)
	outer := newFixture(t, pool, Options{Watch: true}, testrig.Files{"in/d/f": "1"})
	inner := newFixture(t, pool, Options{Watch: true, Root: outer.path("in")}, nil)
	if e, _ := outer.refresh().Tree.Lookup("in"); e.Dir != inner.refresh().Tree {
		t.Error("equal trees are held twice")
	}
	inner.Close()
	outer.write(testrig.Files{"in/d/f": "2"})
	outer.expect(testrig.Files{"in/d/f": "2"})
}

func TestIdleTrackerSweepsAndThenUnloads(t *testing.T) {
	cache, pool := filepath.Join(t.TempDir(), "cache"), newPool(t)
	pool.restAfter, pool.sweepEvery = time.Millisecond, time.Millisecond
	f := newFixture(t, pool, Options{Watch: true, CacheFile: cache}, testrig.Files{"f": "1"})
	f.refresh()
	testrig.Eventually(t, "the cache file", func() bool { _, err := os.Stat(cache); return err == nil })

	outside := testrig.TempDir(t)
	testrig.Check(t, os.Link(f.path("f"), filepath.Join(outside, "f")))
	testrig.WriteFiles(t, outside, testrig.Files{"f": "2"})
	testrig.Eventually(t, "a sweep to find the edit that had no event", func() bool {
		activity := f.Activity()
		if f.refresh().Tree.ID == treeOf(t, testrig.Files{"f": "2"}).ID {
			return true
		}
		<-activity
		return false
	})

	testrig.Check(t, f.lock(t.Context()))
	pool.unloadAfter = time.Millisecond
	f.unlock()
	f.refresh()
	testrig.Eventually(t, "the watches to be given up", func() bool {
		c, err := f.Coverage(t.Context())
		return err == nil && c == Coverage{}
	})
	f.write(testrig.Files{"g": "3"})
	f.expect(testrig.Files{"f": "2", "g": "3"})
}

func TestManyUntrackedBytesAreNotReadUntilAdmitted(t *testing.T) {
	f := newFixture(t, newPool(t), Options{Watch: true}, testrig.Files{"huge": "", "small": "1"})
	testrig.Check(t, os.Truncate(f.path("huge"), 1<<40))
	refusal := errors.New("too much")
	f.rules = &Rules{Admit: func(d *Dir) error {
		if d.Bytes > 1<<40 {
			return refusal
		}
		return nil
	}}
	for range 2 {
		if _, err := f.Refresh(t.Context(), f.rules); !errors.Is(err, refusal) {
			t.Fatalf("got %v", err)
		}
	}
	const size = unadmittedEffort << 13
	testrig.Check(t, os.Truncate(f.path("huge"), size))
	if e, _ := f.refresh().Tree.Lookup("huge"); e.ID != SHA1.Sum("blob", make([]byte, size)) {
		t.Error("an admitted file kept its placeholder")
	}
}

func TestDirectoryOfManyFiles(t *testing.T) {
	eachMode(t, func(t *testing.T, watch bool) {
		f := newFixture(t, newPool(t), Options{Watch: watch}, nil)
		all := testrig.Files{}
		for round := range 3 {
			files := testrig.Files{}
			for i := round; i < 1500; i += 2 {
				name := fmt.Sprint("f", i)
				files[name], all[name] = fmt.Sprint(round), fmt.Sprint(round)
			}
			f.write(files)
			f.expect(all)
		}
	})
}

// setBase makes files the snapshot that the workspace should hold.
func (f *fixture) setBase(files testrig.Files, sources ...ignore.Source) {
	blobs := map[ID][]byte{}
	for _, text := range files {
		blobs[SHA1.Sum("blob", []byte(text))] = []byte(text)
	}
	f.rules = &Rules{Base: treeOf(f.t, files), Sources: sources, Blob: func(id ID) ([]byte, error) { return blobs[id], nil }}
}

func TestWorkspaceObeysTheSnapshotsRules(t *testing.T) {
	eachMode(t, func(t *testing.T, watch bool) {
		base := testrig.Files{".gitignore": "*.o\nout/\ndist/\n", "dist/keep.js": "1", "d/f": "2"}
		f := newFixture(t, newPool(t), Options{Watch: watch, Workspace: true}, base)
		f.setBase(base)
		f.expect(base)

		f.write(testrig.Files{
			".gitignore": "junk\n", "junk": "3", "d/.gitignore": "*\n", "d/junk": "4", "new/.gitignore": "junk\n", "new/junk": "5",
			"a.o": "", "out/deep/x": "", "dist/built.js": "", "venv/.gitignore": "*\n", "venv/lib/x": "",
		})
		dirty := testrig.Files{
			".gitignore": "junk\n", "junk": "3", "d/.gitignore": "*\n", "d/junk": "4", "new/.gitignore": "junk\n", "new/junk": "5",
			"dist/keep.js": "1", "d/f": "2",
		}
		f.expect(dirty)
		f.expectOdd()
		if got, want := f.TakeIgnoredWrites(), []string{"a.o", "out/deep/x", "venv/.gitignore", "venv/lib/x"}; !slices.Equal(got, want) {
			t.Errorf("ignored writes: %q", got)
		}
		f.write(testrig.Files{"out/deep/x": "again"})
		f.refresh()
		if got := f.TakeIgnoredWrites(); !slices.Equal(got, []string{"out/deep/x"}) {
			t.Errorf("ignored writes: %q", got)
		}

		f.setBase(testrig.Files{".gitignore": "out/\ndist/\n", "out/deep/x": "new"}, ignore.Source{Dir: "d", Patterns: "*\n"})
		f.expect(testrig.Files{
			".gitignore": "junk\n", "junk": "3", "new/.gitignore": "junk\n", "new/junk": "5", "a.o": "", "out/deep/x": "again",
		})
	})
}

func TestWorkspaceReportsWhatATreeCannotShow(t *testing.T) {
	eachMode(t, func(t *testing.T, watch bool) {
		base := testrig.Files{".gitignore": "*.o\n", "d/f": "1", "sub/f": "2"}
		f := newFixture(t, newPool(t), Options{Watch: watch, Workspace: true}, base)
		f.setBase(base, ignore.Source{Dir: "sub", Repository: true})
		f.write(testrig.Files{".git/x": "", "sub/.git": "", "built/a.o": ""})
		f.expectOdd()
		f.write(testrig.Files{"d/.git/x": "", "e/e/": "", "sub/b.o": ""})
		testrig.Check(t, errors.Join(unix.Mkfifo(f.path("pipe"), 0o644), unix.Mkfifo(f.path("pipe.o"), 0o644),
			os.Chmod(f.path("d/f"), 0o600), os.Chmod(f.path("sub"), 0o777), os.Chmod(f.dir, 0o700)))
		f.expectOdd(Odd{"d/.git", DotGit, nil}, Odd{"d/f", Permissions, nil}, Odd{"e/e", EmptyDir, nil}, Odd{"e", EmptyDir, nil},
			Odd{"pipe", Special, nil}, Odd{"sub", Permissions, nil}, Odd{"", Permissions, nil})
		base["sub/b.o"] = ""
		f.expect(base)
	})
}

func TestStamps(t *testing.T) {
	f := newFixture(t, newPool(t), Options{}, testrig.Files{".gitignore": "*.o", "a/b": "1", "a.c": "2", "a.o": "", "b": "3"})
	f.refresh()
	f.Stamps(func(stamper Stamper) {
		for _, path := range []string{".gitignore", "a.c", "a/b", "b", "a.c"} {
			id, stamp := stamper(path)
			if st, err := disk.StatPath(f.path(path)); err != nil || st.Stamp != stamp || id == (ID{}) {
				t.Errorf("%s: %v, %v", path, stamp, err)
			}
		}
		for _, path := range []string{"a", "a.o", "a/c", "b/c", "z", "z/b"} {
			if id, _ := stamper(path); id != (ID{}) {
				t.Errorf("%s is no file of the tree, and has a stamp", path)
			}
		}
	})
}

func TestHugeStrayFileIsNotRead(t *testing.T) {
	base := testrig.Files{"large": "of the snapshot"}
	f := newFixture(t, newPool(t), Options{Watch: true, Workspace: true, MaxStray: 4}, testrig.Files{"large": base["large"], "core": ""})
	testrig.Check(t, os.Truncate(f.path("core"), 1<<40))
	f.refresh()
	f.setBase(base)
	if changes := slices.Collect(Diff(f.rules.Base, f.refresh().Tree)); len(changes) != 1 || changes[0].Size != 1<<40 {
		t.Errorf("changes: %v", changes)
	}
}

func TestWrittenFilesAreNotRead(t *testing.T) {
	f := newFixture(t, newPool(t), Options{Watch: true, Workspace: true}, testrig.Files{"f": "on disk"})
	claimed := testrig.Files{"f": "claimed"}
	f.Wrote(slices.Collect(treeOf(t, claimed).Files())[0])
	f.expect(claimed)
	f.write(testrig.Files{"f": "a job's"})
	f.expect(testrig.Files{"f": "a job's"})
}
