package e2e

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

const (
	soakCallers = 64
	soakVCPUs   = 6
	soakDays    = 4
)

// TestSoak has 64 callers in 64 worktrees share one runner over four days of a skewed clock.
// It would starve the tests beside it, so it runs alone.
func TestSoak(t *testing.T) {
	perDay := (testrig.Scale(t, "MOTOR_SOAK_JOBS", 256) + soakCallers*soakDays - 1) / (soakCallers * soakDays)
	w := newReleaseWorld(t, world.Options{Faults: true, RunnerConfig: fmt.Sprintf(`"vcpus": %d`, soakVCPUs)})
	witness := w.NewWitness()
	var worktrees []*world.World
	for i := range soakCallers {
		worktrees = append(worktrees, w.In(w.Worktree(fmt.Sprint("tree", i)).Dir))
	}

	var levels []soakLevel
	longestWait := make([]uint64, soakCallers)
	for day := range soakDays {
		// Past the time for which records are kept, so that what is stored can level off.
		w.ClientFaults.SkewClock(time.Duration(day) * 50 * time.Hour)
		w.RunnerFaults.SkewClock(time.Duration(day) * 50 * time.Hour)
		var callers sync.WaitGroup
		for caller, worktree := range worktrees {
			callers.Go(func() {
				random := rand.New(rand.NewPCG(uint64(day), uint64(caller)))
				for n := 0; n < perDay && !t.Failed(); n++ {
					vcpus := []int{1, 1, 1, 2, 2, 3, 4, soakVCPUs}[random.IntN(8)]
					job := fmt.Sprintf("%d.%d.%d %d", day, caller, n, vcpus)
					worktree.Write(testrig.Files{"marker": job})
					script := witness.Tell("start "+job) + "; cat marker; seq 1000 >&2; " + witness.Tell("end "+job)
					r := worktree.Start(script, "--vcpus", fmt.Sprint(vcpus)).WaitFor(10 * time.Minute).OK().Prints(job)
					longestWait[caller] = max(longestWait[caller], r.Terminal.QueueWaitMS)
				}
			})
		}
		callers.Wait()
		if t.Failed() {
			return
		}
		w.Run("true").OK() // goroutines are counted at the steps of a job that runs alone
		levels = append(levels, measureSoak(w))
		t.Logf("day %d: %+v", day, levels[day])
	}
	checkSoakClaims(t, witness.Heard(), perDay*soakCallers*soakDays)
	t.Logf("longest wait in the queue of any job: %d ms", slices.Max(longestWait))
	checkSoakLevelsOff(t, w, levels[1])
	checkSoakDiskIsFreed(t, w, levels[0])
}

// checkSoakDiskIsFreed shows that only retention holds disk. A running runner does not believe a clock that
// jumps ahead, so both sides are restarted, long after the last job.
func checkSoakDiskIsFreed(t *testing.T, w *world.World, firstDay soakLevel) {
	w.Kill(world.Service, world.Runner)
	w.ClientFaults.SkewClock(30 * 24 * time.Hour)
	w.RunnerFaults.SkewClock(30 * 24 * time.Hour)
	w.Run("true").OK()
	var level soakLevel
	freed := testrig.Within(testrig.Patience, func() bool {
		level = measureSoak(w)
		return level[0].DiskKiB <= firstDay[0].DiskKiB && level[1].DiskKiB <= firstDay[1].DiskKiB && level[1].Files <= firstDay[1].Files
	})
	t.Logf("after retention: %+v", level)
	if !freed {
		t.Errorf("more disk is in use than after the first day, %+v", firstDay)
	}
}

// checkSoakClaims replays what the jobs said. Each spoke while it held its claim.
func checkSoakClaims(t *testing.T, heard []string, jobs int) {
	claimed, most := 0, 0
	starts := map[string]int{}
	for _, line := range heard {
		var event, job string
		var vcpus int
		_, err := fmt.Sscan(line, &event, &job, &vcpus)
		testrig.Check(t, err)
		if event == "start" {
			starts[job]++
			claimed += vcpus
		} else {
			claimed -= vcpus
		}
		most = max(most, claimed)
	}
	t.Logf("%d jobs; at most %d of %d vCPUs were claimed at once", len(starts), most, soakVCPUs)
	if most > soakVCPUs || len(starts) != jobs || len(heard) != 2*jobs {
		t.Errorf("want %d jobs, each run once within the runner's vCPUs; heard %d starts and ends", jobs, len(heard))
	}
}

// soakLevel is what the service and the runner use.
type soakLevel [2]soakUse

type soakUse struct {
	Role                    world.Role
	MemoryKiB               int64
	DiskKiB                 int64 // without the program, and the logs, which rotate
	Descriptors, Goroutines int
	Files                   int
}

func measureSoak(w *world.World) (level soakLevel) {
	for i, side := range []struct {
		role    world.Role
		machine *testrig.Machine
		faults  *world.Faults
	}{{world.Service, w.Client.Machine, w.ClientFaults}, {world.Runner, w.Runner, w.RunnerFaults}} {
		p := w.Only(side.role)
		use := soakUse{Role: side.role, MemoryKiB: p.Memory() >> 10, Descriptors: p.Descriptors(), Goroutines: side.faults.Goroutines(p.PID)}
		var disk int64
		_ = filepath.WalkDir(side.machine.Home, func(_ string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() || entry.Name() == "ck-motor" || strings.HasSuffix(entry.Name(), ".log") {
				return nil
			}
			if info, err := entry.Info(); err == nil {
				disk += info.Size()
				use.Files++
			}
			return nil
		})
		use.DiskKiB = disk >> 10
		level[i] = use
	}
	return level
}

// checkSoakLevelsOff compares use with the level at half the jobs. The slack is less than one unit for each job since.
// What the last jobs held is given back after their answers, so it may have to look again.
func checkSoakLevelsOff(t *testing.T, w *world.World, half soakLevel) {
	var now soakLevel
	if !testrig.Within(testrig.Patience, func() bool {
		w.Run("true").OK()
		time.Sleep(2 * time.Second) // Memory is returned only at rest.
		now = measureSoak(w)
		return now[0].within(half[0]) && now[1].within(half[1])
	}) {
		t.Errorf("use does not level off: halfway %+v, at the end %+v", half, now)
	}
}

func (u soakUse) within(half soakUse) bool {
	return u.Descriptors <= half.Descriptors+32 && u.Goroutines <= half.Goroutines+32 && u.MemoryKiB <= half.MemoryKiB*3/2+16<<10
}
