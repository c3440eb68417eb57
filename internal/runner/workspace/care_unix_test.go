//go:build unix

package workspace

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/testrig"
)

// shrink makes the store see a disk that holds only itself.
func (p *pair) shrink(size int64) {
	p.store.space = func(string) (uint64, uint64, error) {
		return uint64(max(size-diskUse(p.t, p.root), 0)), uint64(size), nil
	}
}

func TestSmallDiskEvictsTheLeastRecentlyUsed(t *testing.T) {
	t.Parallel()
	p := newPair(t, testrig.Files{".gitignore": "out\n"})
	first := p.Checkout
	p.shrink(5 << 20)
	build := func(w *Workspace) { testrig.WriteFiles(t, w.Dir(), testrig.Files{"out": noise(1, 1<<20)}) }
	var dirs []string
	p.run(func(running *Workspace) {
		build(running)
		for i := range 20 {
			p.Checkout = first.Worktree(fmt.Sprint("w", i))
			p.run(func(w *Workspace) {
				build(w)
				dirs = append(dirs, w.Dir())
			})
			if !exists(running.Dir(), "out") {
				t.Fatal("a workspace in use was removed")
			}
		}
		for i, dir := range dirs {
			if kept := exists(dir, "out"); kept != (i >= 16) {
				t.Errorf("workspace %d of 20: kept is %v", i, kept)
			}
		}
		if last := p.store.Disk().LastEviction; last == nil || filepath.Base(last.Path) != "w15" || last.Bytes < 900<<10 {
			t.Errorf("the last eviction is %+v", last)
		}

		p.shrink(1 << 20)
		expectRefusal(t, p.store.MakeRoom(), contract.RunnerDiskFull)
		if !exists(running.Dir(), "out") {
			t.Error("a workspace in use was removed")
		}
	})
}

func TestQueuedSnapshotSurvivesAFullDisk(t *testing.T) {
	t.Parallel()
	p := newPair(t, manyFiles(20))
	want := readTree(t, p.Dir)
	queued, err := p.upload()
	testrig.Check(t, err)
	defer queued.Release()
	p.Remove("pkg0", "pkg1", "pkg2", "pkg3", "pkg4")
	p.sync()
	p.shrink(0)
	expectRefusal(t, p.store.MakeRoom(), contract.RunnerDiskFull)

	w, err := p.store.Acquire(t.Context(), p.key(), queued, AcquireOptions{})
	testrig.Check(t, err)
	defer w.Release()
	if fmt.Sprint(readTree(t, w.Dir())) != fmt.Sprint(want) {
		t.Error("the job does not see the checkout as it was submitted")
	}
}

func TestOnlyTaskWorkspacesExpire(t *testing.T) {
	t.Parallel()
	p := newPair(t, testrig.Files{"a": "a"})
	first := p.Checkout
	age := func(name string, task bool, idle time.Duration) string {
		p.Checkout, p.options.Task = first.Worktree(name), task
		dir, then := p.sync(), time.Now().Add(-idle)
		testrig.Check(t, os.Chtimes(filepath.Join(dir, "..", manifestFile), then, then))
		return dir
	}
	head, young, old := age("head", false, 100*time.Hour), age("young", true, 23*time.Hour), age("old", true, 25*time.Hour)
	p.restartRunner()
	testrig.Check(t, p.store.Sweep())
	if !exists(head) || !exists(young) || exists(old) {
		t.Errorf("kept: head %v, young task %v, old task %v", exists(head), exists(young), exists(old))
	}
}

func TestUnreferencedContentIsCollected(t *testing.T) {
	t.Parallel()
	p := newPair(t, testrig.Files{"lasting": noise(200, 100<<10)})
	for i := range 40 {
		p.Write(testrig.Files{"passing": noise(byte(i), 100<<10)})
		p.sync()
	}
	testrig.Check(t, p.store.Sweep())
	if used := diskUse(t, filepath.Join(p.root, contentDir)); used > (recentTrees+2)*100<<10 {
		t.Errorf("the store takes %d bytes after a sweep", used)
	}
	p.Write(testrig.Files{"passing": noise(0, 100<<10)})
	testrig.Check(t, os.Remove(filepath.Join(p.sync(), "lasting")))
	p.restartRunner()
	p.sync()

	for _, want := range []bool{true, false} {
		if dropped, err := p.store.Drop(p.key()); err != nil || dropped != want {
			t.Errorf("Drop gives %v, %v; want %v", dropped, err, want)
		}
	}
	if used := diskUse(t, filepath.Join(p.root, contentDir)) + diskUse(t, filepath.Join(p.root, workspacesDir)); used > 0 {
		t.Errorf("%d bytes are left after the last workspace has gone", used)
	}
}

func TestJobsAndCollectionAtOnce(t *testing.T) {
	t.Parallel()
	p := newPair(t, manyFiles(20))
	stop := make(chan struct{})
	var jobs, cleaner sync.WaitGroup
	for i := range 4 {
		own := *p
		own.Checkout = p.Worktree(fmt.Sprint("w", i))
		jobs.Go(func() {
			big := noise(byte(i), 300<<10)
			for n := range testrig.Scale(t, "MOTOR_COLLECT_ROUNDS", 12) {
				big += "more"
				own.Write(testrig.Files{"small": noise(byte(n), 50<<10), "big": big})
				own.sync()
			}
		})
	}
	cleaner.Go(func() {
		for {
			select {
			case <-stop:
				return
			case <-time.After(2 * time.Millisecond):
				p.store.cleaning.Lock()
				p.store.collectAll(true)
				p.store.cleaning.Unlock()
			}
		}
	})
	jobs.Wait()
	close(stop)
	cleaner.Wait()
}

func TestCheckoutLargerThanTheDiskEvictsNothing(t *testing.T) {
	t.Parallel()
	p := newPair(t, testrig.Files{"a": "a"})
	p.shrink(1 << 20)
	idle := p.sync()
	p.Checkout = p.Worktree("large")
	p.Write(testrig.Files{"large": noise(1, 2<<20)})
	_, err := p.upload()
	if expectRefusal(t, err, contract.RunnerDiskFull); !exists(idle) {
		t.Error("a workspace was removed for nothing")
	}
}
