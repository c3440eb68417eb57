package watch

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"strconv"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/tree/disk"
)

func watchNewDir(t *testing.T) (s *Subscriber, path string, events map[string]Op) {
	w, err := New(0)
	testrig.Check(t, err)
	t.Cleanup(w.Close)
	s, path, events = w.Subscribe(func() {}), t.TempDir(), map[string]Op{}
	t.Cleanup(s.Close)
	dir, err := disk.Open(path)
	testrig.Check(t, err)
	defer dir.Close()
	if s.Add(dir, func(name string, op Op) { events[name] = op }) == nil {
		t.Fatal("no watch")
	}
	return s, path, events
}

func TestDrainHasEveryCompletedChange(t *testing.T) {
	s, dir, events := watchNewDir(t)
	for i := range 2000 {
		name := fmt.Sprint(i)
		testrig.Check(t, errors.Join(os.WriteFile(dir+"/temp", nil, 0o600), os.Rename(dir+"/temp", dir+"/"+name)))
		clear(events)
		if want := (map[string]Op{"temp": Created | Written | Removed, name: Created}); !s.Drain() || events[name] != Created || !maps.Equal(events, want) {
			t.Fatalf("after save %d: %v", i, events)
		}
	}
}

func TestOverflowIsReportedOnce(t *testing.T) {
	s, dir, events := watchNewDir(t)
	text, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	testrig.Check(t, err)
	capacity, err := strconv.Atoi(string(bytes.TrimSpace(text)))
	testrig.Check(t, err)
	testrig.WriteFiles(t, dir, testrig.Files{"0": "", "1": ""})
	s.watcher.mu.Lock() // as if the process were stopped
	for i := range capacity + 1 {
		err = errors.Join(err, os.Chmod(fmt.Sprint(dir, "/", i%2), 0o600)) // the kernel merges repeats
	}
	s.watcher.mu.Unlock()
	testrig.Check(t, err)
	if s.Drain() {
		t.Fatal("the loss went unreported")
	}
	testrig.Check(t, os.Remove(dir+"/0"))
	if !s.Drain() || events["0"] != Removed {
		t.Fatalf("after the loss: %v", events)
	}
}
