package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

// faultKind is one kind of fault. arm runs before most jobs are launched. The function that it returns runs
// beside them, and has undone the fault by the time it returns.
type faultKind struct {
	name string
	arm  func(*faultEpisode) (strike func())
}

// faultSide picks one machine's fault steps.
type faultSide func(*faultEpisode) *world.Faults

func faultKinds() []faultKind {
	client := func(e *faultEpisode) *world.Faults { return e.ClientFaults }
	runner := func(e *faultEpisode) *world.Faults { return e.RunnerFaults }
	return []faultKind{
		{"black hole at a byte", faultAtByte(testrig.BlackHole)},
		{"cut at a byte", faultAtByte(testrig.Cut)},
		{"cut, and no link for a while", faultOutage},
		{"cut at a step", faultAtMoment(func(e *faultEpisode) { e.Link.Cut() })},
		{"kill command lines", faultAtMoment((*faultEpisode).killCommandLines)},
		{"kill service", faultKill(world.Service)},
		{"kill ssh", faultKill(world.SSH)},
		{"kill runner", faultKill(world.Runner)},
		{"kill supervisors", faultKill(world.Supervisor)},
		{"crash at a step of the client", faultAtStep(client, fault.Crash)},
		{"crash at a step of the runner", faultAtStep(runner, fault.Crash)},
		{"disk full at a step of the client", faultAtStep(client, fault.DiskFull)},
		{"disk full at a step of the runner", faultAtStep(runner, fault.DiskFull)},
		{"disk full for a while on the client", faultFullDisk(client)},
		{"disk full for a while on the runner", faultFullDisk(runner)},
		{"wipe the runner", faultAtMoment((*faultEpisode).wipe)},
		{"clocks jump, and a cut", faultAtMoment((*faultEpisode).jumpClocks)},
	}
}

func (e *faultEpisode) note(format string, args ...any) {
	e.title += ", " + fmt.Sprintf(format, args...)
}

// await polls for the fault's moment, and gives up when the jobs have ended without it.
func (e *faultEpisode) await(come func() bool) bool {
	for !come() {
		select {
		case <-e.quiet:
			return false
		case <-time.After(time.Millisecond):
		}
	}
	return true
}

func (e *faultEpisode) pause(most time.Duration) {
	time.Sleep(time.Duration(e.random.Int64N(int64(most))))
}

// pickStep chooses among the steps that this side has been seen to reach, mostly those that it reaches often.
func (e *faultEpisode) pickStep(faults *world.Faults) string {
	steps := faults.Steps()
	if recent := faults.RecentSteps(100); e.random.IntN(3) > 0 {
		steps = recent
	}
	if len(steps) == 0 {
		e.t.Fatal("the binary has reached no fault step")
	}
	step := steps[e.random.IntN(len(steps))]
	e.note("step %s", step)
	return step
}

func faultAtByte(kind testrig.Fault) func(*faultEpisode) func() {
	return func(e *faultEpisode) func() {
		direction, n := testrig.Direction(e.random.IntN(2)), e.random.Int64N(64<<e.random.IntN(10))
		e.note("byte %d in direction %d", n, direction)
		sprung := e.Link.BreakAfter(direction, n, kind)
		return func() {
			select {
			case <-sprung:
				e.struck(kind == testrig.BlackHole)
			case <-e.quiet:
			}
			e.Link.Heal()
		}
	}
}

func faultOutage(e *faultEpisode) func() {
	return func() {
		e.pause(150 * time.Millisecond)
		e.struck(true)
		e.Link.Break(testrig.Cut)
		e.pause(time.Second)
		e.Link.Heal()
		e.struck(false)
	}
}

// faultAtMoment acts after a random time, or while a process on either side is held at a random step.
func faultAtMoment(act func(*faultEpisode)) func(*faultEpisode) func() {
	return func(e *faultEpisode) func() {
		faults := []*world.Faults{nil, e.ClientFaults, e.RunnerFaults, e.RunnerFaults}[e.random.IntN(4)]
		step := ""
		if faults != nil {
			step = e.pickStep(faults)
			faults.Arm(step, fault.Hold)
		}
		return func() {
			if faults == nil {
				e.pause(200 * time.Millisecond)
			} else {
				defer faults.Disarm(step)
				if !e.await(func() bool { return faults.Fired(step) }) {
					return
				}
			}
			e.struck(false)
			act(e)
		}
	}
}

func faultKill(role world.Role) func(*faultEpisode) func() {
	return faultAtMoment(func(e *faultEpisode) {
		e.mayLose = role == world.Supervisor
		e.Kill(role)
	})
}

func (e *faultEpisode) killCommandLines() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, job := range e.jobs {
		job.call.Signal(os.Kill)
	}
}

// wipe cuts the power of the runner's machine and brings it back with motor's state gone, and perhaps motor too.
func (e *faultEpisode) wipe() {
	e.mayLose = true
	e.Link.Break(testrig.Cut)
	defer e.Link.Heal()
	e.Runner.KillAll()
	gone := []string{".local/share/ck-motor", ".local/share/ck-motor/runner"}[e.random.IntN(2)]
	testrig.Check(e.t, testrig.RemoveAll(e.Runner.Path(gone)))
}

// jumpClocks sets each clock to within six hours of the truth, where it stays for later episodes.
func (e *faultEpisode) jumpClocks() {
	for _, faults := range []*world.Faults{e.ClientFaults, e.RunnerFaults} {
		faults.SkewClock(time.Duration(e.random.Int64N(int64(12*time.Hour))) - 6*time.Hour)
	}
	e.Link.Cut()
}

func faultAtStep(side faultSide, action fault.Action) func(*faultEpisode) func() {
	return func(e *faultEpisode) func() {
		faults := side(e)
		step := e.pickStep(faults)
		faults.Arm(step, action)
		resident := world.Service
		if faults == e.RunnerFaults {
			resident = world.Runner
			e.mayLose = strings.HasPrefix(step, "job-") && !strings.HasPrefix(step, "job-release") // a supervisor's step
		}
		restart := e.random.IntN(4) == 0 // reaches the steps of start-up and recovery
		if restart {
			e.note("after a restart")
			// A runner that cannot sync a start kills the supervisor, and may die before it has recorded the refusal.
			e.mayLose = e.mayLose || resident == world.Runner && action == fault.DiskFull
		}
		return func() {
			defer faults.Disarm(step)
			if restart {
				e.pause(100 * time.Millisecond)
				e.Kill(resident)
			}
			if e.await(func() bool { return faults.Fired(step) }) {
				e.struck(false)
			}
		}
	}
}

func faultFullDisk(side faultSide) func(*faultEpisode) func() {
	return func(e *faultEpisode) func() {
		faults := side(e)
		e.mayLose = faults == e.RunnerFaults
		return func() {
			e.pause(150 * time.Millisecond)
			free := e.fillDisk(faults)
			e.struck(true)
			e.pause(time.Second)
			free()
			e.struck(false)
		}
	}
}

// mountDisk puts what motor stores on a machine on a small file system of its own. It needs root.
func (l *faultLane) mountDisk(m *testrig.Machine) string {
	m.Write(testrig.Files{".local/": ""})
	dir := m.Path(".local")
	testrig.Output(l.t, exec.Command("mount", "-t", "tmpfs", "-o", "size=48m,mode=755", "tmpfs", dir))
	l.t.Cleanup(func() { testrig.Output(l.t, exec.Command("umount", "--lazy", dir)) })
	m.Own(dir)
	return dir
}

// fillDisk fills one side's disk, or pretends to at every step if the lane has none of its own.
func (l *faultLane) fillDisk(faults *world.Faults) (free func()) {
	dir, mounted := l.disks[faults]
	if !mounted {
		faults.FillDisk(true)
		return func() { faults.FillDisk(false) }
	}
	ballast, err := os.Create(filepath.Join(dir, "ballast"))
	testrig.Check(l.t, err)
	for zeros := make([]byte, 1<<20); err == nil; {
		_, err = ballast.Write(zeros)
	}
	return func() { testrig.Check(l.t, errors.Join(ballast.Close(), os.Remove(ballast.Name()))) }
}
