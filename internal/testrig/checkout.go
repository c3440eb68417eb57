package testrig

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Checkout is a real git working tree. Its git sees none of the machine's configuration.
type Checkout struct {
	Dir string // the canonical path of its top
	t   T
}

// NewCheckout makes a checkout on branch main with files as its one commit; nil files leave it without a
// commit. initArgs go to git init, for instance "--object-format=sha256".
func NewCheckout(t T, files Files, initArgs ...string) *Checkout {
	t.Helper()
	return NewCheckoutAt(t, filepath.Join(TempDir(t), "app"), files, initArgs...)
}

// NewCheckoutAt is NewCheckout in a directory of the caller's choice, which it makes.
func NewCheckoutAt(t T, dir string, files Files, initArgs ...string) *Checkout {
	t.Helper()
	Check(t, os.MkdirAll(dir, 0o755))
	c := OpenCheckout(t, dir)
	c.Git(append([]string{"init", "-q", "--template=", "-b", "main"}, initArgs...)...)
	WriteFiles(t, dir, Files{".git/info/": "", ".git/hooks/": ""})
	if files != nil {
		c.Write(files)
		c.Commit("first")
	}
	return c
}

// OpenCheckout wraps a working tree that exists already, such as a submodule or a clone.
func OpenCheckout(t T, dir string) *Checkout { return &Checkout{Dir: dir, t: t} }

// Path returns the absolute path of a slash-separated name in the checkout.
func (c *Checkout) Path(name string) string { return filepath.Join(c.Dir, filepath.FromSlash(name)) }

// Write writes files into the working tree, as WriteFiles does.
func (c *Checkout) Write(files Files) {
	c.t.Helper()
	WriteFiles(c.t, c.Dir, files)
}

// Read returns the content of a file in the working tree.
func (c *Checkout) Read(name string) string {
	c.t.Helper()
	return ReadFile(c.t, c.Path(name))
}

// Remove deletes files or whole directories from the working tree.
func (c *Checkout) Remove(names ...string) {
	c.t.Helper()
	for _, name := range names {
		Check(c.t, os.RemoveAll(c.Path(name)))
	}
}

// Commit commits everything that is not ignored and returns the commit's ID.
func (c *Checkout) Commit(message string) string {
	c.t.Helper()
	c.Git("add", "-A")
	c.Git("commit", "-q", "--allow-empty", "-m", message)
	return c.Git("rev-parse", "HEAD")
}

// Worktree adds a linked worktree, on a new branch, in a sibling directory; both are called name.
func (c *Checkout) Worktree(name string) *Checkout {
	c.t.Helper()
	dir := filepath.Join(filepath.Dir(c.Dir), name)
	c.Git("worktree", "add", "-q", "-b", name, dir)
	return OpenCheckout(c.t, dir)
}

// TreeHash returns what "git add -A && git write-tree" gives in a scratch copy of the index.
// It adds the objects to the repository.
func (c *Checkout) TreeHash() string {
	c.t.Helper()
	index := c.Git("rev-parse", "--path-format=absolute", "--git-path", "index")
	scratch := filepath.Join(TempDir(c.t), "index")
	env := []string{"GIT_INDEX_FILE=" + scratch}
	if content, err := os.ReadFile(index); !errors.Is(err, fs.ErrNotExist) {
		Check(c.t, err)
		Check(c.t, os.WriteFile(scratch, content, 0o600))
		// Entering the same entries again drops their stat data, so git reads every file.
		entries := c.git(env, "", "ls-files", "-z", "--stage")
		c.git(env, entries, "update-index", "-z", "--index-info")
	}
	c.git(env, "", "add", "-A")
	return c.git(env, "", "write-tree")
}

// Git runs git in the checkout and returns its output without the last newline.
func (c *Checkout) Git(args ...string) string {
	c.t.Helper()
	return c.git(nil, "", args...)
}

// GitCommand returns the command that Git would run, for calls that need input or may fail.
func (c *Checkout) GitCommand(args ...string) *exec.Cmd {
	cmd := exec.Command("git", args...)
	cmd.Dir = c.Dir
	cmd.Env = append(gitIdentity(),
		"PATH="+os.Getenv("PATH"), "HOME="+os.DevNull, "GIT_CONFIG_GLOBAL="+os.DevNull,
		"GIT_CONFIG_COUNT=3",
		"GIT_CONFIG_KEY_0=protocol.file.allow", "GIT_CONFIG_VALUE_0=always",
		"GIT_CONFIG_KEY_1=gc.auto", "GIT_CONFIG_VALUE_1=0",
		"GIT_CONFIG_KEY_2=maintenance.auto", "GIT_CONFIG_VALUE_2=false",
	)
	return cmd
}

func (c *Checkout) git(env []string, input string, args ...string) string {
	c.t.Helper()
	cmd := c.GitCommand(args...)
	cmd.Env = append(cmd.Env, env...)
	cmd.Stdin = strings.NewReader(input)
	return Output(c.t, cmd)
}

func gitIdentity() []string {
	return []string{
		"GIT_CONFIG_NOSYSTEM=1", "GIT_TERMINAL_PROMPT=0",
		"GIT_AUTHOR_NAME=Test", "GIT_AUTHOR_EMAIL=test@example.invalid",
		"GIT_COMMITTER_NAME=Test", "GIT_COMMITTER_EMAIL=test@example.invalid",
	}
}

// Output runs a command that must succeed and returns its stdout without the last newline.
func Output(t T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", cmd, err, out, &stderr)
	}
	return strings.TrimSuffix(string(out), "\n")
}
