package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

// corpus is a checkout to run from, kept between runs of the benchmark.
type corpus struct {
	*testrig.Checkout
	shape
	t       *scope
	sources []string // the files that edits choose from
	edited  string   // the file that was edited last
}

// corpus returns the named checkout, clean and on main. It is made on first use, and locked until the end.
func (b *bench) corpus(name string) *corpus {
	if c := b.corpora[name]; c != nil {
		c.reset()
		return c
	}
	shapes := allShapes()
	shape := shapes[slices.IndexFunc(shapes, func(s shape) bool { return s.name == name })]
	home := filepath.Join(b.cache, name)
	testrig.Check(b.t, os.MkdirAll(b.cache, 0o755))
	lock := flock.New(home + ".lock")
	_, err := lock.TryLockContext(b.t.ctx, 100*time.Millisecond)
	testrig.Check(b.t, err)
	b.t.Cleanup(func() { _ = lock.Close() })

	c := &corpus{Checkout: testrig.OpenCheckout(b.t, filepath.Join(home, "app")), shape: shape, t: b.t}
	if _, err := os.Stat(filepath.Join(home, "ready")); err != nil {
		b.t.Logf("making the %s checkout in %s", name, home)
		testrig.Check(b.t, testrig.RemoveAll(home))
		testrig.NewCheckoutAt(b.t, c.Dir, nil)
		shape.fill(b.t, c.Checkout)
		c.Git("-c", "core.looseCompression=0", "add", "-A")
		c.Git("tag", "base", c.Commit("sources"))
		c.Git("repack", "-adqF") // as in a clone
		settle(b.t, c.Checkout)
		testrig.WriteFiles(b.t, home, testrig.Files{"ready": ""})
	}
	c.reset()
	c.sources = strings.FieldsFunc(c.Git("ls-files", "-z", "*.go"), func(r rune) bool { return r == 0 })
	c.edited = c.sources[0]
	b.corpora[name] = c
	return c
}

func (c *corpus) reset() {
	clean := c.Git("--no-optional-locks", "status", "--porcelain", "--branch") == "## main"
	if !clean || c.Git("rev-parse", "HEAD") != c.Git("rev-parse", "base") {
		c.Git("checkout", "-q", "-f", "-B", "main", "base")
		c.Git("clean", "-fdq")
		settle(c.t, c.Checkout)
	}
}

// settle makes the index a second newer than every file. Until then git distrusts it and reads the files,
// which would slow the git script.
func settle(t *scope, c *testrig.Checkout) {
	t.Helper()
	time.Sleep(1100 * time.Millisecond)
	c.Git("update-index", "--refresh", "--force-write-index")
}

// edit adds a line that was never seen before to n files, always the same ones, spread over the checkout.
func (c *corpus) edit(n int) {
	n = min(n, len(c.sources))
	for i := range n {
		c.edited = c.sources[(2*i+1)*len(c.sources)/(2*n)]
		c.Write(testrig.Files{c.edited: c.Read(c.edited) + fmt.Sprintf("// edited at %d\n", time.Now().UnixNano())})
	}
}

// worktree returns a new linked worktree at the same commit, which goes at the end.
func (c *corpus) worktree() *corpus {
	dir := filepath.Join(testrig.TempDir(c.t), "app")
	c.Git("worktree", "prune")
	c.Git("-c", "checkout.workers=0", "worktree", "add", "-q", "--detach", dir)
	other := *c
	other.Checkout = testrig.OpenCheckout(c.t, dir)
	settle(c.t, other.Checkout)
	return &other
}
