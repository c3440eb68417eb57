package world

import (
	"maps"
	"math"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/testrig"
)

// Faults steers the fault steps and the clock of all motor processes on one machine.
type Faults struct {
	t   testrig.T
	dir string
}

func (w *World) armFaults() {
	w.ClientFaults = newFaults(w.t, w.Client.Machine)
	w.RunnerFaults = w.ClientFaults
	if w.Server != nil {
		w.RunnerFaults = newFaults(w.t, w.Runner)
		w.Server.SetSessionEnv(fault.Variable + "=" + w.RunnerFaults.dir)
	}
}

func newFaults(t testrig.T, m *testrig.Machine) *Faults {
	f := &Faults{t: t, dir: testrig.TempDir(t)}
	f.put("seen", "")
	m.Own(f.dir)
	m.Setenv(fault.Variable, f.dir)
	return f
}

func (f *Faults) put(name, content string) {
	f.t.Helper()
	testrig.WriteFiles(f.t, f.dir, testrig.Files{"new": content})
	testrig.Check(f.t, os.Rename(filepath.Join(f.dir, "new"), filepath.Join(f.dir, name)))
}

func (f *Faults) remove(name string) {
	f.t.Helper()
	testrig.Check(f.t, os.RemoveAll(filepath.Join(f.dir, name)))
}

// Arm makes the first process that reaches step do the action, once.
func (f *Faults) Arm(step string, action fault.Action) {
	f.t.Helper()
	f.Disarm(step)
	f.put("armed."+url.PathEscape(step), string(action))
}

// Fired reports whether a process has reached the armed step.
func (f *Faults) Fired(step string) bool {
	_, err := os.Stat(filepath.Join(f.dir, "fired."+url.PathEscape(step)))
	return err == nil
}

// Disarm withdraws Arm, and releases a process that is held at step.
func (f *Faults) Disarm(step string) {
	f.t.Helper()
	f.remove("armed." + url.PathEscape(step))
	f.remove("fired." + url.PathEscape(step))
}

// FillDisk makes every step fail as on a full disk, or stops that.
func (f *Faults) FillDisk(full bool) {
	f.t.Helper()
	if full {
		f.put("full", "")
	} else {
		f.remove("full")
	}
}

// SkewClock sets how far the machine's wall clock is from the true time.
func (f *Faults) SkewClock(skew time.Duration) {
	f.t.Helper()
	f.put("clock", skew.String())
}

// visit is one arrival of a process at a step.
type visit struct {
	step            string
	pid, goroutines int
}

func (f *Faults) visits() []visit {
	f.t.Helper()
	var visits []visit
	for line := range strings.Lines(testrig.ReadFile(f.t, f.dir, "seen")) {
		if fields := strings.Fields(line); len(fields) == 3 {
			var v visit
			v.step, _ = url.PathUnescape(fields[0])
			v.pid, _ = strconv.Atoi(fields[1])
			v.goroutines, _ = strconv.Atoi(fields[2])
			visits = append(visits, v)
		}
	}
	return visits
}

// Steps returns the names of the steps reached so far, sorted, each once.
func (f *Faults) Steps() []string {
	f.t.Helper()
	return f.RecentSteps(math.MaxInt)
}

// RecentSteps is Steps for the last n arrivals only.
func (f *Faults) RecentSteps(n int) []string {
	f.t.Helper()
	steps, visits := map[string]bool{}, f.visits()
	for _, v := range visits[max(0, len(visits)-n):] {
		steps[v.step] = true
	}
	return slices.Sorted(maps.Keys(steps))
}

// Goroutines returns how many goroutines a process had at its latest step, or 0 if it has reached none.
func (f *Faults) Goroutines(pid int) int {
	f.t.Helper()
	for _, v := range slices.Backward(f.visits()) {
		if v.pid == pid {
			return v.goroutines
		}
	}
	return 0
}
