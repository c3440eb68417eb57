package git

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/tree"
)

// revised returns a repository with a line of five commits, whose objects git packs as deltas of each other.
func revised(t *testing.T, format tree.Format) (*testrig.Checkout, *Repo) {
	c := testrig.NewCheckoutAt(t, testrig.TempDir(t), testrig.Files{"empty": ""}, "--object-format="+format.String())
	text := strings.Repeat("a line that every version has\n", 5000)
	for i := range 4 {
		text += fmt.Sprintln("version", i, strings.Repeat("x", 100*i))
		c.Write(testrig.Files{"dir/file": text})
		c.Commit(fmt.Sprint(i, text[:2000]))
	}
	repo, err := Open(t.Context(), c.Dir)
	testrig.Check(t, err)
	repo.Scratch = testrig.TempDir(t)
	return c, repo
}

func TestSmallObjectsAreReadWithoutGit(t *testing.T) {
	for _, format := range []tree.Format{tree.SHA1, tree.SHA256} {
		c, repo := revised(t, format)
		c.Git("tag", "-am", "a tag", "v1")
		for _, layout := range []string{"loose", "packed"} {
			stored := repo.Objects(nil).store
			for line := range strings.Lines(c.Git("cat-file", "--batch-all-objects", "--batch-check")) {
				fields := strings.Fields(line)
				id, err := format.Parse(fields[0])
				testrig.Check(t, err)
				if kind, content, ok := stored.read(id); !ok || kind != fields[1] || fmt.Sprint(len(content)) != fields[2] {
					t.Errorf("%s: got a %q of %d bytes, %v, for %s", layout, kind, len(content), ok, line)
				}
			}
			c.Git("repack", "-adq")
		}
	}
}

func TestGitReadsWhatTheStoreCannot(t *testing.T) {
	c, repo := revised(t, tree.SHA1)
	c.Write(testrig.Files{"large": strings.Repeat("large", maxStored)})
	c.Commit("large")
	c.Git("-c", "repack.useDeltaBaseOffset=false", "repack", "-adq")
	var ids []tree.ID
	for _, name := range []string{"HEAD", "HEAD~2:dir/file", "HEAD:large", "HEAD:dir"} {
		id, err := repo.Format.Parse(c.Git("rev-parse", name))
		testrig.Check(t, err)
		ids = append(ids, id)
	}
	objects := repo.Objects(nil)
	defer objects.Close()
	var got []tree.ID
	testrig.Check(t, objects.Read(t.Context(), ids, func(i int, kind string, content []byte) error {
		got = append(got[:i], repo.Format.Sum(kind, content))
		return nil
	}))
	if diff := cmp.Diff(ids, got); diff != "" {
		t.Error(diff)
	}
}

func TestALineOfCommitsIsWhatGitLists(t *testing.T) {
	c, repo := revised(t, tree.SHA1)
	c.Git("branch", "merged", c.Git("commit-tree", "-p", "HEAD", "-p", "HEAD~2", "-m", "merge", "HEAD^{tree}"))
	later := c.GitCommand("commit-tree", "-p", "HEAD", "-m", "later", "HEAD^{tree}")
	later.Env = append(later.Env, "GIT_COMMITTER_DATE=@4000000000 +0000")
	c.Git("branch", "later", testrig.Output(t, later))
	c.Git("tag", "-am", "a tag", "v1")
	ids := func(names string) (ids []tree.ID) {
		for name := range strings.FieldsSeq(names) {
			id, err := repo.Format.Parse(c.Git("rev-parse", name))
			testrig.Check(t, err)
			ids = append(ids, id)
		}
		return ids
	}
	for _, span := range []struct {
		tip, known, shallow string
		needsGit            bool
	}{
		{tip: "HEAD"},
		{tip: "HEAD", known: "HEAD"},
		{tip: "HEAD", known: "HEAD~2"},
		{tip: "later", known: "HEAD~3 HEAD"},
		{tip: "HEAD~1", known: "HEAD~3 HEAD", needsGit: true},
		{tip: "HEAD~1", known: "HEAD~3 v1", needsGit: true},
		{tip: "HEAD", shallow: "HEAD~1"},
		{tip: "HEAD", known: "HEAD~3", shallow: "HEAD~1", needsGit: true},
		{tip: "HEAD~2", known: "HEAD", needsGit: true},
		{tip: "merged", known: "HEAD~1", needsGit: true},
	} {
		objects := repo.Objects(ids(span.shallow))
		list := func(tips string) [2][]Commit {
			commits, boundary, err := objects.Commits(t.Context(), Span{Tips: ids(tips), Known: ids(span.known)})
			testrig.Check(t, err)
			return [2][]Commit{commits, boundary}
		}
		got := list(span.tip)
		if scratch, _ := os.ReadDir(repo.Scratch); len(scratch) > 0 != span.needsGit {
			t.Errorf("%+v: made %v", span, scratch)
		}
		// Git is asked about a second tip, and passes over a tree.
		if diff := cmp.Diff(list(span.tip+" HEAD^{tree}"), got); diff != "" {
			t.Errorf("%+v: %s", span, diff)
		}
		objects.Close()
	}
}

func FuzzStore(f *testing.F) {
	f.Add([]byte("a base"), []byte("\x06\x05\x91\x02\x04\x01!"))
	f.Add([]byte("\x65\x01\x78\x01"), bytes.Repeat([]byte{0xff}, 2000))
	f.Fuzz(func(t *testing.T, a, b []byte) {
		if out := applyDelta(a, b); len(out) > maxStored+len(a)+len(b) {
			t.Errorf("made %d bytes", len(out))
		}
		if offset, found := findInIndex(bytes.NewReader(b), tree.SHA1.NewHash("", int64(len(a))).Sum(nil)); found && offset < 0 {
			t.Errorf("found at %d", offset)
		}
		commitTime(a)
		newStore(tree.SHA1, "").entry(bytes.NewReader(a), int64(len(b)), maxChain)
	})
}
