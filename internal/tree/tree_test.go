package tree

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

// drawPath draws from names that sort differently as files and as directories.
func drawPath(t *rapid.T) string {
	name := rapid.SampledFrom([]string{"a", "a.b", "a-", "a0", "A", "b", "\xff"})
	return strings.Join(rapid.SliceOfN(name, 1, 3).Draw(t, "path"), "/")
}

func clashes(files map[string]Change, path string) bool {
	for other := range files {
		if strings.HasPrefix(other, path+"/") || strings.HasPrefix(path, other+"/") {
			return true
		}
	}
	return false
}

func drawTree(t *rapid.T) (*Dir, map[string]Change) {
	files := map[string]Change{}
	for range rapid.IntRange(0, 12).Draw(t, "count") {
		if path, text := drawPath(t), rapid.SampledFrom([]string{"", "x"}).Draw(t, "text"); !clashes(files, path) {
			mode := rapid.SampledFrom([]Mode{File, Exec, Link}).Draw(t, "mode")
			files[path] = Change{path, mode, SHA1.Sum("blob", []byte(text)), int64(len(text))}
		}
	}
	d, err := Patch(SHA1, nil, slices.Collect(maps.Values(files)))
	testrig.Check(t, err)
	return d, files
}

func TestDiffAndPatch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		from, files := drawTree(t)
		to, want := drawTree(t)
		changes := slices.Collect(Diff(from, to))
		for _, c := range changes {
			if clashes(files, c.Path) || files[c.Path] == c {
				t.Fatalf("%v is needless, or comes before the removal that makes room for it", c)
			}
			if files[c.Path] = c; c.Mode == 0 {
				delete(files, c.Path)
			}
		}
		patched, err := Patch(SHA1, from, changes)
		if err != nil || !maps.Equal(files, want) || patched.ID != to.ID || patched.Count != int64(len(want)) {
			t.Fatalf("%v does not lead to %v: %v", changes, want, err)
		}
		var paths []string
		for c := range to.Files() {
			if e, _ := to.Lookup(c.Path); e.Mode != c.Mode || e.ID != c.ID {
				t.Fatalf("Lookup(%q) = %v", c.Path, e)
			}
			paths = append(paths, c.Path)
		}
		if !slices.Equal(paths, slices.Sorted(maps.Keys(want))) {
			t.Fatalf("Files gave %q", paths)
		}
	})
}

func TestPatchRefuses(t *testing.T) {
	base, err := Patch(SHA1, nil, []Change{{Path: "d/f", Mode: File}})
	testrig.Check(t, err)
	bad := [][]Change{
		{{Path: "d", Mode: File}}, {{Path: "d/f/g", Mode: File}}, {{Path: "x"}}, {{Path: "d"}},
		{{Path: "x", Mode: Gitlink}}, {{Path: "x", Mode: File, Size: -1}}, {{Path: "x", Mode: File}, {Path: "x", Mode: Link}},
	}
	for _, path := range []string{"", "/a", "a/", "a//b", ".", "a/../b", ".git", "a/.GiT/b", "a\x00", strings.Repeat("a/", maxDepth) + "a"} {
		bad = append(bad, []Change{{Path: path, Mode: File}})
	}
	for _, changes := range bad {
		if _, err := Patch(SHA1, base, changes); err == nil {
			t.Errorf("accepted %.100v", changes)
		}
	}
}

func TestGlobReachesWhatItCovers(t *testing.T) {
	part := rapid.SampledFrom([]string{"a", "b", "*", "**", "a*", "?", "[ab]", "{a,b}", "{a/b,A}", "{**,b}"})
	rapid.Check(t, func(t *rapid.T) {
		glob, path := Glob(strings.Join(rapid.SliceOfN(part, 1, 3).Draw(t, "glob"), "/")), drawPath(t)
		for dir, _ := Split(path); dir != ""; dir, _ = Split(dir) {
			if glob.Covers(path) && !glob.Reaches(dir) {
				t.Fatalf("%q does not reach %q", glob, dir)
			}
		}
	})
	if Glob("*.db").Reaches("node_modules") || Glob("{a,b}/*/x").Reaches("c/d") {
		t.Error("a glob leads into directories that it cannot match in")
	}
}

func TestEmptyTreeIsGits(t *testing.T) {
	for format, want := range map[Format]string{
		SHA1:   "4b825dc642cb6eb9a060e54bf8d69288fbee4904",
		SHA256: "6ef19b41225c5369f1c104d45d8d85efa9b057b53b14b4b9b939dd74decc5321",
	} {
		if id, err := format.Parse(want); err != nil || id != NewDir(format, nil).ID || format.Hex(id) != want {
			t.Errorf("%s: %x, %v", format, id, err)
		}
		if _, err := format.Parse(want[2:]); err == nil {
			t.Errorf("%s accepts a short ID", format)
		}
	}
}

func FuzzDecodeObject(f *testing.F) {
	f.Add(AppendObject(nil, SHA1, []Entry{{Name: "a", Mode: Exec, ID: ID{1}}, {Name: "b c", Mode: Directory}}))
	f.Fuzz(func(t *testing.T, content []byte) {
		entries, err := DecodeObject(SHA1, content)
		if err != nil {
			return
		}
		object := AppendObject(nil, SHA1, entries)
		if again, err := DecodeObject(SHA1, object); err != nil || !slices.Equal(again, entries) || hashEntries(SHA1, entries) != SHA1.Sum("tree", object) {
			t.Errorf("%v came back as %v, %v", entries, again, err)
		}
	})
}
