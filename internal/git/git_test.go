package git_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/tree"
)

func open(t *testing.T, dir string) *git.Repo {
	t.Helper()
	repo, err := git.Open(t.Context(), dir)
	testrig.Check(t, err)
	return repo
}

func TestOpen(t *testing.T) {
	t.Setenv("GIT_DIR", "/nowhere")
	top := filepath.Join(testrig.TempDir(t), "new\nline")
	c := testrig.NewCheckoutAt(t, top, testrig.Files{"dir/a": "a"}, "--object-format=sha256")
	if repo := open(t, c.Path("dir")); repo.Top != top || repo.Dir != c.Path(".git") || repo.CommonDir != repo.Dir || repo.Format != tree.SHA256 {
		t.Errorf("got %q, %q, %q, %v", repo.Top, repo.Dir, repo.CommonDir, repo.Format)
	}
	for _, dir := range []string{filepath.Dir(top), c.Path(".git")} {
		if _, err := git.Open(t.Context(), dir); !errors.Is(err, git.ErrNotCheckout) {
			t.Errorf("in %s: %v", dir, err)
		}
	}
}

func TestConfigFollowsEveryFile(t *testing.T) {
	c := testrig.NewCheckout(t, nil)
	home := testrig.TempDir(t)
	t.Setenv("HOME", home)
	t.Setenv("XDG_CONFIG_HOME", "")
	t.Setenv("GIT_CONFIG_SYSTEM", home+"/system")
	t.Setenv("GIT_CONFIG_NOSYSTEM", "0")
	repo := open(t, c.Dir)
	for _, step := range []struct {
		change func()
		want   string
	}{
		{func() {}, home + "/.config/git/ignore"},
		{func() { testrig.WriteFiles(t, home, testrig.Files{"system": "[core]excludesFile=/zero"}) }, "/zero"},
		{func() {
			testrig.WriteFiles(t, home, testrig.Files{".gitconfig": "[core]excludesFile=~/one\n[include]path=later"})
		}, home + "/one"},
		{func() { testrig.WriteFiles(t, home, testrig.Files{"later": "[core]excludesFile=two"}) }, c.Path("two")},
		{func() {
			c.Write(testrig.Files{".git/side": "[core]excludesFile=/three"})
			c.Git("config", "includeIf.onbranch:side.path", "side")
		}, c.Path("two")},
		{func() { c.Git("checkout", "-qb", "side") }, "/three"},
	} {
		step.change()
		config, err := repo.Config(t.Context())
		testrig.Check(t, err)
		if got := config.ExcludesFile(); got != step.want {
			t.Errorf("the excludes file is %q, want %q", got, step.want)
		}
		if again, _ := repo.Config(t.Context()); again != config {
			t.Error("unchanged settings gave another pointer")
		}
	}
}

func TestOneCallersTrustIsNotAnothers(t *testing.T) {
	c := testrig.NewCheckout(t, nil)
	// Git then treats every repository as another user's.
	wrapper := testrig.TempDir(t)
	program, err := exec.LookPath("git")
	testrig.Check(t, err)
	testrig.Check(t, testrig.WriteProgram(wrapper+"/git", []byte("#!/bin/sh\nGIT_TEST_ASSUME_DIFFERENT_OWNER=1 exec '"+program+"' \"$@\"\n")))
	t.Setenv("PATH", wrapper)
	testrig.WriteFiles(t, wrapper, testrig.Files{"trusting": "[safe]directory=*"})
	caller := func(config string) context.Context {
		return git.WithEnvironment(t.Context(), []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=" + config})
	}
	repo, err := git.Open(caller(wrapper+"/trusting"), c.Dir)
	testrig.Check(t, err)
	if _, err := repo.Config(caller(os.DevNull)); err == nil || !strings.Contains(err.Error(), "safe.directory") {
		t.Errorf("the error is %v", err)
	}
}

func listing(f tree.Format, entries []git.Entry) (lines []string) {
	for _, e := range entries {
		lines = append(lines, fmt.Sprintf("%06o %s %d\t%s", uint32(e.Mode), f.Hex(e.ID), e.Stage, e.Path))
	}
	return lines
}

func TestIndexIsReadAndWrittenAsGitDoes(t *testing.T) {
	for _, format := range []string{"sha1", "sha256"} {
		files := testrig.Files{"link": testrig.Symlink("x"), "odd\nname": "", "run": "#!/bin/sh\n"}
		for i := range 200 {
			files[fmt.Sprintf("dir%d/file%d", i%3, i)] = fmt.Sprint(i)
		}
		c := testrig.NewCheckout(t, files, "--object-format="+format)
		repo := open(t, c.Dir)
		long := "100644," + c.Git("rev-parse", "HEAD:run") + "," + strings.Repeat("long/", 900) + "name"
		for _, command := range []string{
			"status", "update-index --skip-worktree run", "update-index --assume-unchanged link", "update-index --add --cacheinfo " + long,
			"update-index --index-version 4", "config splitIndex.maxPercentChange 100", "update-index --split-index", "rm -qr --cached dir1",
			"add -N dir1", "add --chmod=+x dir0 dir2", "update-index --no-split-index --index-version 3",
			"read-tree HEAD", "reset -q --hard", "sparse-checkout set --sparse-index dir2",
		} {
			c.Git(strings.Fields(command)...)
			index, err := repo.Index()
			testrig.Check(t, err)
			want := strings.Split(strings.TrimSuffix(c.Git("ls-files", "-z", "--stage", "--sparse"), "\x00"), "\x00")
			if diff := cmp.Diff(want, listing(repo.Format, index.Entries)); diff != "" {
				t.Fatalf("%s, after git %.40s:\n%s", format, command, diff)
			}

			copied := filepath.Join(testrig.TempDir(t), "index")
			testrig.Check(t, os.WriteFile(copied, git.EncodeIndex(repo.Format, slices.Values(index.Entries), 0, 0, 0), 0o600))
			for _, question := range [][]string{{"ls-files", "--stage", "-v", "--sparse"}, {"diff-index", "--cached", "--ita-invisible-in-index", "HEAD"}} {
				cmd := c.GitCommand(question...)
				cmd.Env = append(cmd.Env, "GIT_INDEX_FILE="+copied)
				if diff := cmp.Diff(c.Git(question...), testrig.Output(t, cmd)); diff != "" {
					t.Fatalf("%s, after git %.40s, git reads the copy otherwise:\n%s", format, command, diff)
				}
			}
		}
	}
}

func TestRefsAreReadAsGitDoes(t *testing.T) {
	c := testrig.NewCheckout(t, testrig.Files{"a": "a"})
	c.Git("tag", "packed")
	c.Git("tag", "moved")
	c.Git("pack-refs", "--all")
	linked := c.Worktree("linked")
	head := linked.Commit("second")
	linked.Git("tag", "-f", "moved")
	linked.Git("tag", "deep/er")
	c.Git("symbolic-ref", "refs/tags/alias", "refs/heads/linked")
	c.Write(testrig.Files{".git/refs/tags/broken": "junk", ".git/refs/tags/new.lock": head})

	repo := open(t, linked.Dir)
	config, err := repo.Config(t.Context())
	testrig.Check(t, err)
	var seen git.Stamps
	refs, err := repo.Refs(t.Context(), config, &seen)
	testrig.Check(t, err)
	if ref, err := refs.Get("HEAD"); err != nil || ref.Target != "refs/heads/linked" || repo.Format.Hex(ref.ID) != head {
		t.Errorf("HEAD is %+v, %v", ref, err)
	}
	tags, err := refs.List("refs/tags")
	testrig.Check(t, err)
	var got []string
	for _, tag := range tags {
		got = append(got, repo.Format.Hex(tag.ID)+" "+tag.Name)
	}
	if diff := cmp.Diff(c.Git("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"), strings.Join(got, "\n")); diff != "" {
		t.Error(diff)
	}
	if seen.Moved() {
		t.Error("the stamps moved by themselves")
	}
	if c.Git("tag", "deep/est"); seen.Current() {
		t.Error("the stamps missed a new tag")
	}
}

// files is a git directory in memory.
type files map[string][]byte

func (f files) ReadFile(name string) ([]byte, error) {
	if data, ok := f[strings.SplitAfter(name, "sharedindex")[0]]; ok {
		return data, nil
	}
	return nil, fs.ErrNotExist
}

func (files) ReadDir(string) ([]fs.DirEntry, error) { return nil, nil }

func FuzzReadIndex(f *testing.F) {
	c := testrig.NewCheckout(f, testrig.Files{"a": "a", "dir/b": "b", "dir/c": "c"})
	f.Add([]byte(c.Read(".git/index")), []byte{})
	c.Git("update-index", "--index-version", "4")
	c.Git("update-index", "--split-index")
	c.Git("-c", "splitIndex.maxPercentChange=100", "update-index", "--force-remove", "a")
	f.Add([]byte(c.Read(".git/index")), []byte(c.Read(c.Git("rev-parse", "--shared-index-path"))))
	f.Fuzz(func(t *testing.T, top, shared []byte) {
		index, err := git.ReadIndex(tree.SHA1, files{"index": top, "sharedindex": shared}.ReadFile)
		if err != nil {
			return
		}
		again, err := git.ReadIndex(tree.SHA1, files{"index": git.EncodeIndex(tree.SHA1, slices.Values(index.Entries), 0, 0, 0)}.ReadFile)
		if err != nil || !slices.Equal(again.Entries, index.Entries) {
			t.Errorf("%+v became %+v, %v", index, again, err)
		}
	})
}

func FuzzRefs(f *testing.F) {
	id := strings.Repeat("1", 40)
	f.Add([]byte("ref: refs/tags/a\n"), []byte("# pack-refs\n"+id+" refs/tags/a\n^"+id+"\n"), []byte(id+" "+id+" A <a> 1 +0000\tcheckout: moving from a to b\n"))
	f.Fuzz(func(t *testing.T, head, packed, log []byte) {
		refs := git.NewRefs(tree.SHA1, files{"HEAD": head, "packed-refs": packed, "logs/HEAD": log})
		if _, err := refs.Get("HEAD"); err != nil && !errors.Is(err, git.ErrBrokenRef) {
			t.Error(err)
		}
		if tags, err := refs.List("refs/tags"); err != nil || slices.ContainsFunc(tags, func(r git.Ref) bool { return !r.Exists() }) {
			t.Errorf("listed %+v, %v", tags, err)
		}
		if _, name, ok := refs.LastCheckout(); ok && strings.Contains(name, "\n") {
			t.Errorf("the last checkout went to %q", name)
		}
	})
}
