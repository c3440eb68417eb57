package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

// A lane is one world that meets one fault after another. An episode is one fault with the jobs that share it.
const (
	faultWorktrees   = 4
	faultEpisodeJobs = 12
)

// TestFaults strikes a world with a seeded fault while jobs are at every stage, then holds what motor said of
// each job against what a witness heard from the job itself.
func TestFaults(t *testing.T) {
	t.Parallel()
	seed := uint64(testrig.Scale(t, "MOTOR_FAULT_SEED", 1))
	plan := &faultPlan{want: testrig.Scale(t, "MOTOR_FAULT_JOBS", 200), kinds: faultKinds(), counts: map[string]map[string]int{}}
	if only := os.Getenv("MOTOR_FAULT_KIND"); only != "" {
		plan.kinds = slices.DeleteFunc(plan.kinds, func(k faultKind) bool { return !strings.Contains(k.name, only) })
		if len(plan.kinds) == 0 {
			t.Fatalf("no kind of fault has %q in its name", only)
		}
	}
	var lanes sync.WaitGroup
	for i := range testrig.Scale(t, "MOTOR_FAULT_LANES", 3) {
		lanes.Go(func() {
			t.Run(fmt.Sprint("lane", i), func(t *testing.T) {
				lane := newFaultLane(t)
				for !t.Failed() {
					number, kind, more := plan.next()
					if !more {
						break
					}
					// A fault may wait for a byte or a step that never comes, or come too late.
					var outcomes []string
					random := rand.New(rand.NewPCG(seed, uint64(number)))
					for try := 0; try < 4 && len(outcomes) == 0 && !t.Failed(); try++ {
						outcomes = lane.episode(fmt.Sprintf("%d%c", number, 'a'+try), kind, random)
					}
					plan.record(kind, outcomes)
				}
				lane.checkWitness()
			})
		})
	}
	lanes.Wait()
	t.Logf("seed %d\n%s", seed, plan.table())
}

// faultPlan deals the kinds in turn, each at least once, until enough jobs have met a fault.
type faultPlan struct {
	kinds []faultKind
	want  int

	mu            sync.Mutex
	dealt, struck int
	counts        map[string]map[string]int // by kind, then by outcome
}

func (p *faultPlan) next() (number int, kind faultKind, more bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	number = p.dealt
	p.dealt++
	return number, p.kinds[number%len(p.kinds)], p.struck < p.want || number < len(p.kinds)
}

func (p *faultPlan) record(kind faultKind, outcomes []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.struck += len(outcomes)
	for _, name := range []string{kind.name, "total"} {
		if p.counts[name] == nil {
			p.counts[name] = map[string]int{}
		}
		for _, outcome := range outcomes {
			p.counts[name][outcome]++
		}
	}
}

func (p *faultPlan) table() string {
	var table strings.Builder
	fmt.Fprintf(&table, "%d jobs were under way when a fault struck, or began while it lasted\n", p.struck)
	for _, kind := range slices.Sorted(maps.Keys(p.counts)) {
		fmt.Fprintf(&table, "%s\n", kind)
		for _, outcome := range slices.Sorted(maps.Keys(p.counts[kind])) {
			fmt.Fprintf(&table, "%8d  %s\n", p.counts[kind][outcome], outcome)
		}
	}
	return table.String()
}

type faultLane struct {
	*world.World
	t         *testing.T
	worktrees []*world.World
	witness   *world.Witness
	settled   []*faultJob
	disks     map[*world.Faults]string // by side, a small file system that can really be filled; nil without
}

func newFaultLane(t *testing.T) *faultLane {
	w := newWorld(t, world.Options{
		Files:  testrig.Files{".gitignore": "/lock\n/new\n", "README": "hello\n"},
		Faults: true, RoundTrip: 2 * time.Millisecond, RunnerConfig: `"vcpus": 8`,
	})
	lane := &faultLane{World: w, t: t, witness: w.NewWitness()}
	if testrig.Scale(t, "MOTOR_FAULT_TMPFS", 0) == 1 {
		lane.disks = map[*world.Faults]string{w.ClientFaults: lane.mountDisk(w.Client.Machine), w.RunnerFaults: lane.mountDisk(w.Runner)}
	}
	w.NewGate().Open() // so that the mounts stay the same from now on
	for i := range faultWorktrees {
		worktree := w.In(w.Worktree(fmt.Sprint("tree", i)).Dir)
		worktree.Write(testrig.Files{"in/first": fmt.Sprint(i)})
		worktree.Run("echo warm | tee made").OK()
		lane.worktrees = append(lane.worktrees, worktree)
	}
	return lane
}

// faultEpisode is the state of one fault.
type faultEpisode struct {
	*faultLane
	random *rand.Rand // belongs to the fault while jobs are being launched
	title  string     // what was done, for reports
	// quiet closes once every command line has ended: a fault that still waits for its moment gives up.
	quiet chan struct{}
	// mayLose is set by a fault that can destroy the knowledge of a job's end.
	mayLose bool

	mu   sync.Mutex
	jobs []*faultJob
	// lasting makes jobs that begin now count as struck.
	lasting bool
}

// episode returns the outcomes of the jobs that the fault struck.
func (l *faultLane) episode(name string, kind faultKind, random *rand.Rand) []string {
	e := &faultEpisode{faultLane: l, random: random, title: fmt.Sprintf("episode %s, %s", name, kind.name), quiet: make(chan struct{})}
	gate := l.NewGate()
	var planned []*faultJob
	for i := range faultEpisodeJobs {
		planned = append(planned, newFaultJob(e, fmt.Sprintf("%s.%d", name, i), l.worktrees[i%faultWorktrees], gate))
	}
	early := random.IntN(faultWorktrees)
	pace := time.Duration(random.IntN(8000)) * time.Microsecond
	gateDelay := time.Duration(random.IntN(150)) * time.Millisecond

	// Some jobs are halfway through their output before the fault is even armed.
	for _, job := range planned[:early] {
		e.launch(job)
	}
	for _, job := range planned[:early] {
		job.call.Await(job.halfway())
	}
	strike := kind.arm(e)
	var striking sync.WaitGroup
	striking.Go(strike)
	for _, job := range planned[early:] {
		e.launch(job)
		time.Sleep(pace)
	}
	time.Sleep(gateDelay)
	for _, job := range planned {
		if job.interrupted {
			job.call.Signal(os.Interrupt)
		}
	}
	gate.Open()
	func() {
		defer striking.Wait()
		defer close(e.quiet)
		for _, job := range planned {
			job.first = job.call.WaitFor(3 * testrig.Patience)
		}
	}()

	e.checkNextRuns()
	var outcomes []string
	heard := l.witness.Heard()
	for _, job := range planned {
		if outcome := job.settle(slices.Contains(heard, "start "+job.name)); job.struck {
			outcomes = append(outcomes, outcome)
		}
	}
	l.settled = append(l.settled, planned...)
	l.checkWitness()
	if !testrig.Within(testrig.Patience, func() bool { return len(l.Processes(world.Other)) == 0 }) {
		l.t.Errorf("%s: processes are left: %q", e.title, l.Processes(world.Other))
	}
	for _, worktree := range l.worktrees {
		worktree.Remove("in")
	}
	return outcomes
}

func (e *faultEpisode) launch(job *faultJob) {
	// By a rename, so that the snapshot of another job never sees half of it.
	job.worktree.Write(testrig.Files{"new": job.input, "in/": ""})
	testrig.Check(e.t, os.Rename(job.worktree.Path("new"), job.worktree.Path(filepath.Join("in", job.name))))
	e.mu.Lock()
	defer e.mu.Unlock()
	job.call, job.struck = job.worktree.Start(job.script), e.lasting
	e.jobs = append(e.jobs, job)
}

// struck notes that the fault is happening now, and whether it goes on.
func (e *faultEpisode) struck(lasting bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.lasting = lasting
	for _, job := range e.jobs {
		job.struck = job.struck || !job.call.Ended()
	}
}

// checkNextRuns requires that a run works at the first try in every worktree, on the right files and with no lock left.
func (e *faultEpisode) checkNextRuns() {
	var calls []*world.Call
	for _, worktree := range e.worktrees {
		worktree.Write(testrig.Files{"README": e.title})
		calls = append(calls, worktree.Start("flock -n lock cat README"))
	}
	for _, call := range calls {
		if r := call.Wait(); r.Status != 0 || r.Stdout != e.title {
			e.t.Errorf("%s: the next run failed: %v", e.title, r)
		}
	}
}

// checkWitness holds every job so far against all that the witness has heard, so that a late start is seen too.
func (l *faultLane) checkWitness() {
	heard := map[string]int{}
	for _, line := range l.witness.Heard() {
		heard[line]++
	}
	for _, job := range l.settled {
		job.check(heard)
	}
}
