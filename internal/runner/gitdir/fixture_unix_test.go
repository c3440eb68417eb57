//go:build unix

package gitdir

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/client/history"
	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// fixture joins a client's history to a store with no link between them.
type fixture struct {
	*testrig.Checkout
	t       *testing.T
	dir     string
	store   *Store
	tracker *history.Tracker
	peer    *history.Peer
	// root and blobs are the last snapshot.
	root  history.Root
	blobs blobs
	// accepted is the commit that the client has stored.
	accepted tree.ID
	// budget is the history's, or zero for a large one.
	budget int64
}

func newFixture(t *testing.T, files testrig.Files) *fixture {
	f := &fixture{Checkout: testrig.NewCheckout(t, files), t: t, dir: testrig.TempDir(t), peer: history.NewPeer()}
	repo, err := git.Open(t.Context(), f.Dir)
	testrig.Check(t, err)
	f.tracker = history.NewTracker(repo, "")
	f.restart()
	t.Cleanup(func() { f.store.Close() })
	return f
}

func (f *fixture) restart() {
	if f.store != nil {
		f.store.Close()
	}
	var err error
	f.store, err = Open(f.dir, slog.New(slog.NewTextHandler(f.t.Output(), nil)))
	testrig.Check(f.t, err)
}

type blobs map[tree.ID][]byte

func (b blobs) Each(_ context.Context, ids []tree.ID, fn func(int, int64, io.WriterTo) error) error {
	for i, id := range ids {
		if err := fn(i, int64(len(b[id])), bytes.NewReader(b[id])); err != nil {
			return err
		}
	}
	return nil
}

// capture takes a snapshot of every file, with no help from git.
func (f *fixture) capture() *history.State {
	var changes []tree.Change
	f.blobs = blobs{}
	testrig.Check(f.t, filepath.WalkDir(f.Dir, func(path string, entry os.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.Contains(path, "/.git/") {
			return err
		}
		content, err := os.ReadFile(path)
		id := tree.SHA1.Sum("blob", content)
		f.blobs[id] = content
		changes = append(changes, tree.Change{Path: path[len(f.Dir)+1:], Mode: tree.File, ID: id, Size: int64(len(content))})
		return err
	}))
	dir, err := tree.Patch(tree.SHA1, nil, changes)
	testrig.Check(f.t, err)
	state, err := f.tracker.Capture(f.t.Context(), history.Input{Tree: dir, Budget: cmp.Or(f.budget, 1<<30)})
	testrig.Check(f.t, err)
	f.root = history.Root{Path: f.Dir, Repository: f.Path(".git"), Tree: dir, Repos: []*history.State{state}, Accepted: f.accepted}
	return state
}

type loop struct{ bytes.Buffer }

func (*loop) Close() error { return nil }

// cost is what an upload took.
type cost struct {
	rounds int
	bytes  int64
}

// upload captures and uploads. The result stays pinned until the test ends.
func (f *fixture) upload() (*Pinned, cost) {
	f.capture()
	ctx, link := f.t.Context(), &loop{}
	conn := wire.NewConn(link, false)
	exchange, reception := f.peer.Begin([]history.Root{f.root}), f.store.Receive("client")
	defer reception.Close()
	testrig.Check(f.t, exchange.Offer(ctx, conn))
	var bytes int64
	for rounds := 1; rounds <= 2; rounds++ {
		testrig.Check(f.t, conn.Flush())
		for frame, err := conn.Read(); !errors.Is(err, io.EOF); frame, err = conn.Read() {
			testrig.Check(f.t, err)
			testrig.Check(f.t, reception.Handle(frame))
			if frame.Kind != wire.KindGitOffer {
				bytes += int64(len(frame.Body))
			}
		}
		var frame wire.Frame
		need := reception.Need()
		if need != nil {
			testrig.Check(f.t, conn.Send(need))
			var err error
			frame, err = conn.Read()
			testrig.Check(f.t, err)
		}
		if !reception.Lacks() {
			if need != nil {
				testrig.Check(f.t, exchange.Learn(frame))
			}
			pinned, err := reception.Finish(ctx, []Source{{f.root.Tree, f.blobs}})
			testrig.Check(f.t, err)
			f.t.Cleanup(pinned.Release)
			exchange.Confirm()
			return pinned, cost{rounds, bytes}
		}
		testrig.Check(f.t, exchange.Answer(ctx, conn, frame))
	}
	f.t.Fatal("the runner still lacks something after being told all")
	return nil, cost{}
}

// check has git verify every pack, and find in them all of the caller's history.
func (f *fixture) check(pinned *Pinned) {
	f.t.Helper()
	testrig.Check(f.t, pinned.roots[0].wait())
	repo := pinned.roots[0].repo
	repo.upkeep.Lock() // so that no pack is joined to another meanwhile
	defer repo.upkeep.Unlock()
	objects := filepath.Dir(repo.packDir(tree.SHA1))
	indexes, _ := filepath.Glob(objects + "/pack/*.idx")
	f.Git(append([]string{"verify-pack"}, indexes...)...)
	cmd := f.GitCommand("rev-list", "--objects", "HEAD")
	cmd.Env = append(cmd.Env, "GIT_OBJECT_DIRECTORY="+objects)
	if got, want := testrig.Output(f.t, cmd), f.Git("rev-list", "--objects", "HEAD"); got != want {
		f.t.Errorf("the runner has\n%s\nwant\n%s", got, want)
	}
}

// revise commits versions of so many similar files that an older one travels as a pack with deltas.
func (f *fixture) revise(versions ...int) {
	for _, version := range versions {
		files := testrig.Files{}
		for i := range 66 {
			files["many/"+strconv.Itoa(i)] = strings.Repeat("a line that all files have\n", 20) + strconv.Itoa(1000*version+i)
		}
		f.Write(files)
		f.Commit("revise")
	}
}
