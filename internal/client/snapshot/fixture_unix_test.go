//go:build unix

package snapshot

import (
	"context"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/testrig"
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{"GIT_CONFIG_GLOBAL": os.DevNull, "GIT_CONFIG_NOSYSTEM": "1", "XDG_CONFIG_HOME": "/nonexistent"} {
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	testrig.RunWithoutLeaks(m)
}

// fixture is a set, and the checkout that its captures are of.
type fixture struct {
	*testrig.Checkout
	t        testrig.T
	set      *Set
	settings *config.Client
	spec     Spec
}

func newFixture(t testrig.T, c *testrig.Checkout) *fixture {
	f := &fixture{Checkout: c, t: t, settings: config.DefaultClient(), spec: Spec{Paths: Paths{c.Dir, c.Dir, c.Dir}}}
	f.set = NewSet(Options{CacheDir: testrig.TempDir(t), Config: func() *config.Client { return f.settings }, Log: slog.New(slog.DiscardHandler)})
	t.Cleanup(func() { testrig.Check(t, f.set.Close()) })
	return f
}

func (f *fixture) capture() *Snapshot {
	f.t.Helper()
	snapshot, err := f.set.Capture(context.Background(), f.spec)
	testrig.Check(f.t, err)
	return snapshot
}

// expect checks the workspace's paths, given in order with spaces between them.
func (f *fixture) expect(paths string) *Snapshot {
	f.t.Helper()
	snapshot := f.capture()
	if got := pathsOf(snapshot.Roots[0]); !slices.Equal(got, strings.Fields(paths)) {
		f.t.Fatalf("captured %q, want %q", got, paths)
	}
	return snapshot
}

func (f *fixture) expectGitsHash() *Root {
	f.t.Helper()
	root := f.capture().Roots[0]
	if got, want := root.Format.Hex(root.Tree.ID), f.TreeHash(); got != want {
		f.t.Fatalf("captured %q, but git has\n%s", pathsOf(root), f.Git("ls-tree", "-r", want))
	}
	return root
}

func (f *fixture) expectFailure(texts ...string) {
	f.t.Helper()
	_, err := f.set.Capture(context.Background(), f.spec)
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			f.t.Fatalf("got %v, want an error with %q", err, text)
		}
	}
}

func pathsOf(root *Root) []string {
	var paths []string
	for file := range root.Tree.Files() {
		paths = append(paths, file.Path)
	}
	return paths
}

func read(t testrig.T, root *Root, path string) string {
	t.Helper()
	content, err := root.Open(path)
	testrig.Check(t, err)
	defer content.Close()
	data, err := io.ReadAll(content)
	testrig.Check(t, err)
	return string(data)
}
