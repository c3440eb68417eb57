package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

// TestCutLinkNeverRunsTwice cuts the link before, during and after acceptance of a job that appends to an
// ignored file. Its status, 255, is also the one with which ssh reports a cut.
func TestCutLinkNeverRunsTwice(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Files: testrig.Files{".gitignore": "*.log\n"}, Link: true, Faults: true})
	gate := w.NewGate()
	w.Run("exit 255").Expect(255)

	check := func(t *testing.T, name string, cut func(w *world.World, script string) world.Result) (ran bool) {
		w := w.For(t)
		r := cut(w, "echo line >>"+name+".log")
		lines := strings.Count(w.Run("touch "+name+".log; cat "+name+".log").OK().Stdout, "line")
		if !(r.Status == 255 && lines == 1 || r.Status == 200 && lines == 0) {
			t.Errorf("the command ran %d times, with %v", lines, r)
		}
		return lines == 1
	}
	for _, direction := range []testrig.Direction{testrig.Up, testrig.Down} {
		for _, n := range []int64{0, 1, 100} {
			name := fmt.Sprintf("direction%d-byte%d", direction, n)
			t.Run(name, func(t *testing.T) {
				check(t, name, func(w *world.World, script string) world.Result {
					sprung := w.Link.BreakAfter(direction, n, testrig.Cut)
					r := w.Run(script + "; exit 255")
					select {
					case <-sprung:
					default:
						t.Error("the link was never cut")
					}
					return r
				})
			})
		}
	}
	for i, step := range []string{"ledger:before", "ledger:after"} {
		t.Run(step, func(t *testing.T) {
			check(t, fmt.Sprint("step", i), func(w *world.World, script string) world.Result {
				w.RunnerFaults.Arm(step, fault.Hold)
				call := w.Start(script + "; exit 255")
				testrig.Eventually(t, step, func() bool { return w.RunnerFaults.Fired(step) })
				w.Link.Cut()
				w.RunnerFaults.Disarm(step)
				return call.Wait()
			})
		})
	}
	t.Run("running", func(t *testing.T) {
		check(t, "running", func(w *world.World, script string) world.Result {
			call := w.Start(script + "; echo before; " + gate.Wait + "; echo after; exit 255")
			call.Await("before\n")
			w.Link.Cut()
			gate.Open()
			return call.Wait().Expect(255).Prints("before\nafter\n")
		})
	})
}
