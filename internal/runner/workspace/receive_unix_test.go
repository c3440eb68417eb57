//go:build unix

package workspace

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

func manyFiles(n int) testrig.Files {
	files := testrig.Files{}
	for i := range n {
		files[fmt.Sprintf("pkg%d/sub%d/file%d", i%10, i%7, i)] = fmt.Sprint(i) + noise(byte(i), 4<<10)
	}
	return files
}

func TestUploadCostsFollowTheChange(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"sha1", "sha256"} {
		p := newPair(t, manyFiles(250), "--object-format="+format)
		p.sync()
		p.expectCost(2, 1200<<10)
		p.sync()
		p.expectCost(1, 1024)

		p.Write(testrig.Files{"pkg1/sub1/file1": "edited"})
		p.sync()
		p.expectCost(1, 1024)

		testrig.Check(t, os.Rename(p.Path("pkg2"), p.Path("moved")))
		p.sync()
		p.expectCost(1, 6<<10)

		p.restartRunner()
		p.Write(testrig.Files{"new": "after the runner's restart"})
		p.sync()
		p.expectCost(2, 3<<10) // the second round trip is for git's state

		p.restartClient()
		p.Write(testrig.Files{"pkg3/new": "after the client's restart"})
		p.sync()
		p.expectCost(2, 8<<10)

		p.Checkout = p.Worktree("second")
		p.sync()
		p.expectCost(1, 6<<10)
	}
}

func TestWrongBeliefCostsOneMoreRoundTrip(t *testing.T) {
	t.Parallel()
	p := newPair(t, manyFiles(50))
	p.sync()
	lose := func(pattern string) {
		testrig.Check(t, p.store.Close())
		paths, _ := filepath.Glob(filepath.Join(p.root, contentDir, "*", pattern))
		if len(paths) == 0 {
			t.Fatalf("nothing matches %s", pattern)
		}
		for _, path := range paths {
			testrig.Check(t, os.Truncate(path, 10))
		}
		p.open()
	}
	for i, pattern := range []string{journalFile, "*.pack", "*"} {
		lose(pattern)
		p.Write(testrig.Files{"pkg0/sub0/file0": fmt.Sprint(i)})
		p.sync()
		p.expectCost(2, 300<<10)
	}
}

func TestDamagedContentNeverReachesAJob(t *testing.T) {
	t.Parallel()
	p := newPair(t, manyFiles(50))
	dir := p.sync()
	packs, _ := filepath.Glob(filepath.Join(p.root, contentDir, "*", "*.pack"))
	data, err := os.ReadFile(packs[0])
	testrig.Check(t, err)
	data[len(data)-1]++ // in whichever batch arrived last, so every file must be wanted again
	testrig.Check(t, os.WriteFile(packs[0], data, 0o600))
	for name := range manyFiles(50) {
		testrig.Check(t, os.Remove(filepath.Join(dir, name)))
	}

	expectRefusal(t, p.try(func(*Workspace) { t.Error("the job ran") }), contract.WorkspaceSetupFailed)
	p.sync()
}

func TestLargeFileSendsAboutTheEdit(t *testing.T) {
	t.Parallel()
	const size = 6 << 20
	big := noise(1, size)
	p := newPair(t, nil)
	edit := func(next string, rounds int64) {
		t.Helper()
		big = next
		p.Write(testrig.Files{"big": big})
		p.sync()
		p.expectCost(rounds, 64<<10)
	}
	p.Write(testrig.Files{"big": big, "zeros": strings.Repeat("\x00", 3<<20)})
	p.sync()
	edit(big+"appended", 2)
	edit(big[:size/2]+"inserted"+big[size/2:], 1)
	edit(".start"+big[100:], 1)
	edit(big[:1<<20]+big[2<<20:], 1)
	p.restartRunner()
	edit(big[3<<20:]+big[:3<<20], 2)
	p.restartClient()
	edit(big+"again", 3)
	if used := diskUse(t, filepath.Join(p.root, contentDir)); used > size+size/10 {
		t.Errorf("seven versions of %d bytes take %d", size, used)
	}

	// The version that the client makes a delta from is gone.
	_, err := p.store.Drop(p.key())
	testrig.Check(t, err)
	p.Write(testrig.Files{"big": big + "more"})
	p.sync()
}

func TestFileThatChangesUnderTheUpload(t *testing.T) {
	t.Parallel()
	for _, size := range []int{10, 2 << 20} {
		p := newPair(t, testrig.Files{"still": "still"})
		p.sync()
		var version, edits byte
		p.beforeSend = func() {
			if edits > 0 {
				edits, version = edits-1, version+1
				p.Write(testrig.Files{"busy": noise(version, size)})
			}
		}
		p.Write(testrig.Files{"busy": noise(100, size)})
		edits = 2
		p.sync()

		p.Write(testrig.Files{"busy": noise(101, min(size, 100))})
		edits = 3
		_, err := p.upload()
		if size == 10 {
			expectRefusal(t, err, contract.SnapshotFailed)
		}
		edits = 0
		p.sync()
	}
}

func TestBadOffersAreRefused(t *testing.T) {
	t.Parallel()
	p := newPair(t, nil)
	empty := tree.NewDir(tree.SHA1, nil).ID
	file := func(path string) []tree.Change { return []tree.Change{{Path: path, Mode: tree.File}} }
	for _, c := range []struct {
		path    string
		layout  wire.Layout
		changes []tree.Change
		reason  contract.Reason
	}{
		{path: "relative", reason: contract.WorkspaceKeyRejected},
		{path: "/a/../b", reason: contract.WorkspaceKeyRejected},
		{path: "/a", changes: file("../out"), reason: contract.BundleRejected},
		{path: "/a", changes: file(".git/config"), reason: contract.BundleRejected},
		{path: "/a", layout: wire.Layout{EmptyDirs: []string{"../out"}}, reason: contract.BundleRejected},
		{path: "/a", changes: file("fine"), reason: contract.TreeHashMismatch},
	} {
		near, far := net.Pipe()
		done := make(chan struct{})
		go func() {
			defer close(done)
			conn := wire.NewConn(near, false)
			_ = conn.Write(wire.Offer{Roots: []wire.RootOffer{{Path: c.path, Tree: tree.ID{1}, Base: &empty, Changes: len(c.changes), Layout: &c.layout}}})
			_ = conn.WriteListing(tree.SHA1, c.changes)
			_ = conn.Send(wire.Sent{})
		}()
		_, err := p.store.Receive(context.Background(), wire.NewConn(far, false), p.key())
		_ = far.Close()
		<-done
		expectRefusal(t, err, c.reason)
	}
}

func TestLargeUploadTakesMoreStreamsAndSurvivesLosingOne(t *testing.T) {
	t.Parallel()
	p := newPair(t, nil)
	p.Write(testrig.Files{"large": noise(1, 60<<20)})
	var opened, finished atomic.Int32
	var serving sync.WaitGroup
	p.stream = func(context.Context) (*wire.Conn, error) {
		near, far := net.Pipe()
		failing := opened.Add(1) == 1
		serving.Go(func() {
			conn := wire.NewConn(far, false)
			defer conn.Close()
			bulk, err := wire.Expect[wire.Bulk](conn)
			if failing {
				_, _ = conn.Read() // a batch is lost with the stream
			} else if err == nil && p.store.ReceiveBulk(conn, p.key().Client, bulk) == nil {
				finished.Add(1)
			}
		})
		return wire.NewConn(near, false), nil
	}
	p.sync()
	if serving.Wait(); finished.Load() < 2 {
		t.Errorf("%d of %d further streams were used to their end", finished.Load(), opened.Load())
	}
}

func TestChangedFileInALargeUploadIsFoundByTheRunner(t *testing.T) {
	t.Parallel()
	p := newPair(t, nil)
	for i := range 6 {
		p.Write(testrig.Files{fmt.Sprint(i): noise(byte(i), 1<<20)})
	}
	p.beforeSend = sync.OnceFunc(func() { p.Write(testrig.Files{"3": noise(9, 1<<20)}) })
	p.sync()
	p.expectCost(3, 9<<20)
}

func TestMiddlingFileNeverCostsARoundTrip(t *testing.T) {
	t.Parallel()
	file := noise(1, 400<<10)
	p := newPair(t, testrig.Files{"file": file})
	p.sync()
	for _, bytes := range []int64{410 << 10, 24 << 10, 24 << 10} {
		file += "more"
		p.Write(testrig.Files{"file": file})
		p.sync()
		p.expectCost(1, bytes)
	}
}
