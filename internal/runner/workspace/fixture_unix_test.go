//go:build unix

package workspace

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/cortexkit/ck-motor/internal/client/snapshot"
	"github.com/cortexkit/ck-motor/internal/client/upload"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// pair is a real client's snapshots and uploads, joined to a store by a pipe.
type pair struct {
	t testrig.T
	*testrig.Checkout
	store     *Store
	root      string
	snapshots *snapshot.Set
	peer      *upload.Peer
	spec      snapshot.Spec
	options   AcquireOptions
	// beforeSend runs between the capture and the upload.
	beforeSend func()
	stream     func(context.Context) (*wire.Conn, error)
	// sent and rounds describe the last upload.
	sent   int64
	rounds int64
}

func newPair(t testrig.T, files testrig.Files, initArgs ...string) *pair {
	p := &pair{t: t, Checkout: testrig.NewCheckout(t, files, initArgs...), root: testrig.TempDir(t), peer: upload.NewPeer()}
	cfg := config.DefaultClient()
	p.snapshots = snapshot.NewSet(snapshot.Options{
		CacheDir: testrig.TempDir(t), Config: func() *config.Client { return cfg }, Log: slog.New(slog.DiscardHandler),
	})
	p.open()
	t.Cleanup(func() { testrig.Check(t, errors.Join(p.snapshots.Close(), p.store.Close())) })
	return p
}

func (p *pair) open() {
	cfg := config.DefaultRunner()
	cfg.DiskFloor = 1
	var err error
	p.store, err = Open(Options{Root: p.root, Config: func() *config.Runner { return cfg }, Log: slog.New(slog.DiscardHandler)})
	testrig.Check(p.t, err)
}

func (p *pair) restartRunner() {
	testrig.Check(p.t, p.store.Close())
	p.open()
}

func (p *pair) restartClient() { p.peer = upload.NewPeer() }

func (p *pair) key() Key { return Key{"client", p.Dir} }

func (p *pair) capture(ctx context.Context) (*snapshot.Snapshot, error) {
	spec := p.spec
	var err error
	if spec.Paths, err = p.snapshots.Locate(ctx, p.Dir); err != nil {
		return nil, err
	}
	return p.snapshots.Capture(ctx, spec)
}

// turns counts the times that the runner speaks after the client has.
type turns struct {
	net.Conn
	heard atomic.Bool
	count atomic.Int64
}

func (c *turns) Read(b []byte) (int, error) {
	c.heard.Store(true)
	return c.Conn.Read(b)
}

func (c *turns) Write(b []byte) (int, error) {
	if c.heard.Swap(false) {
		c.count.Add(1)
	}
	return c.Conn.Write(b)
}

func (p *pair) upload() (*Pinned, error) {
	ctx := context.Background()
	captured, err := p.capture(ctx)
	testrig.Check(p.t, err)
	if p.beforeSend != nil {
		p.beforeSend()
	}
	near, far := net.Pipe()
	counted := &turns{Conn: far}
	var pinned *Pinned
	received := make(chan error)
	go func() {
		conn := wire.NewConn(counted, true)
		var err error
		if pinned, err = p.store.Receive(ctx, conn, p.key()); err == nil {
			err = conn.Send(wire.Accepted{})
		}
		_ = conn.Close()
		received <- err
	}()
	result, err := upload.Send(ctx, wire.NewConn(near, true), p.peer, upload.Options{Snapshot: captured, Stream: p.stream, Recapture: func(ctx context.Context) (*snapshot.Snapshot, error) {
		if p.beforeSend != nil {
			defer p.beforeSend()
		}
		return p.capture(ctx)
	}})
	_ = near.Close()
	err = errors.Join(err, <-received)
	p.sent, p.rounds = result.Bytes, counted.count.Load()
	return pinned, err
}

// try does all that comes before a job, and calls job with the workspace.
func (p *pair) try(job func(*Workspace)) error {
	pinned, err := p.upload()
	if err != nil {
		return err
	}
	defer pinned.Release()
	w, err := p.store.Acquire(context.Background(), p.key(), pinned, p.options)
	if err != nil {
		return err
	}
	defer w.Release()
	job(w)
	return nil
}

func (p *pair) run(job func(*Workspace)) {
	p.t.Helper()
	testrig.Check(p.t, p.try(job))
}

// sync runs a job that does nothing, and checks that it sees the checkout and these files besides.
func (p *pair) sync(extra ...string) (dir string) {
	p.t.Helper()
	p.run(func(w *Workspace) {
		dir = w.Dir()
		want, got := readTree(p.t, p.Dir), readTree(p.t, dir)
		for _, path := range extra {
			if _, ok := got[path]; !ok {
				p.t.Fatalf("%q is gone from the workspace", path)
			}
			delete(got, path)
		}
		for path, content := range want {
			if got[path] != content {
				p.t.Fatalf("%q holds %.80q in the workspace, want %.80q", path, got[path], content)
			}
			delete(got, path)
		}
		for path := range got {
			p.t.Fatalf("%q is in the workspace and not in the checkout", path)
		}
	})
	return dir
}

func (p *pair) expectCost(rounds, bytes int64) {
	p.t.Helper()
	if p.rounds > rounds || p.sent > bytes {
		p.t.Fatalf("the upload took %d round trips and %d bytes, want at most %d and %d", p.rounds, p.sent, rounds, bytes)
	}
}

// readTree describes everything below dir but directories and .git.
func readTree(t testrig.T, dir string) map[string]string {
	files := map[string]string{}
	testrig.Check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		name, _ := filepath.Rel(dir, path)
		switch {
		case err != nil:
		case name == ".git" && entry.IsDir():
			return filepath.SkipDir
		case name == ".git" || entry.IsDir():
		case entry.Type() == fs.ModeSymlink:
			files[name], err = os.Readlink(path)
			files[name] = "link " + files[name]
		case entry.Type().IsRegular():
			info, _ := entry.Info()
			files[name] = info.Mode().String() + " " + testrig.ReadFile(t, path)
		default:
			files[name] = "special"
		}
		return err
	}))
	return files
}

// noise is n bytes that do not compress, the same for the same seed.
func noise(seed byte, n int) string {
	data := make([]byte, n)
	_, _ = io.ReadFull(rand.NewChaCha8([32]byte{seed}), data)
	return "." + string(data[1:])
}

func expectRefusal(t testrig.T, err error, reason contract.Reason) {
	t.Helper()
	if refusal, ok := errors.AsType[*contract.Refusal](err); !ok || refusal.Reason != reason {
		t.Fatalf("got %v, want a refusal for %s", err, reason)
	}
}

func exists(path ...string) bool {
	_, err := os.Lstat(filepath.Join(path...))
	return err == nil
}

func diskUse(t testrig.T, dir string) (size int64) {
	testrig.Check(t, filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				size += info.Size()
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}))
	return size
}
