package e2e

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

// faultJob is one job of TestFaults: what it should do, and what motor said of it.
type faultJob struct {
	episode  *faultEpisode
	worktree *world.World
	name     string
	input    string // a new file that it prints first
	lines    int    // then it counts to this, and waits at the gate halfway
	status   int
	script   string
	// interrupted jobs get a Ctrl-C just before the gate opens.
	interrupted bool

	call    *world.Call
	struck  bool
	first   world.Result // of the run
	last    world.Result // of the attach, if the run gave no outcome
	verdict faultVerdict
	blamed  bool
}

// faultVerdict is what motor claimed in the end.
type faultVerdict int

const (
	faultUnknown faultVerdict = iota // motor said that it cannot know
	faultUnnamed                     // the command line was killed before it told the job's ID
	faultNotRun
	faultExited
	faultStopped
)

func newFaultJob(e *faultEpisode, name string, worktree *world.World, gate *world.Gate) *faultJob {
	j := &faultJob{episode: e, worktree: worktree, name: name, lines: 2 << e.random.IntN(14), status: e.random.IntN(100)}
	if e.random.IntN(8) == 0 {
		j.status = 255
	}
	j.interrupted = e.random.IntN(12) == 0
	var input strings.Builder
	for range 1 << e.random.IntN(12) {
		fmt.Fprintf(&input, "%x\n", e.random.Uint64())
	}
	j.input = input.String()
	steps := []string{
		e.witness.Tell("start " + name),
		"exec 9>lock; flock -n 9 || " + e.witness.Tell("locked "+name),
		"cat in/" + name,
		fmt.Sprintf("seq %d; echo %s >&2", j.lines/2, j.halfway()),
		gate.Wait,
		fmt.Sprintf("seq %d %d", j.lines/2+1, j.lines),
		e.witness.Tell("end " + name),
		fmt.Sprint("exit ", j.status),
	}
	if e.random.IntN(4) == 0 {
		steps[2] += "; setsid -f sleep 600; echo junk >README" // the child keeps the lock
	}
	j.script = strings.Join(steps, "\n")
	return j
}

func (j *faultJob) halfway() string { return "halfway-" + j.name + "." }

func (j *faultJob) output() string {
	out := []byte(j.input)
	for n := range j.lines {
		out = fmt.Appendln(out, n+1)
	}
	return string(out)
}

func (j *faultJob) blame(format string, args ...any) {
	if !j.blamed {
		j.blamed = true
		j.episode.t.Errorf("%s: job %s: %s\nrun: %s\nattach: %s", j.episode.title, j.name, fmt.Sprintf(format, args...), faultBrief(j.first), faultBrief(j.last))
	}
}

func faultBrief(r world.Result) string {
	return fmt.Sprintf("status %d, %d bytes on stdout, stderr %q", r.Status, len(r.Stdout), r.Stderr)
}

// settle finds what motor finally says of the job, checks that for itself, and names the outcome.
func (j *faultJob) settle(started bool) string {
	const killed, refused, unknown, cancelled = -1, 200, 201, 203
	final, how, terminal := j.first, "", j.first.Terminal
	if id := final.JobID(); id != "" && (final.Status == killed || final.Status == unknown) {
		j.last = j.worktree.Motor("attach", id)
		var reply struct{ Terminal contract.Terminal }
		if status := j.worktree.Motor("attach", id, "--status"); status.Stdout != "" {
			if err := json.Unmarshal([]byte(status.Stdout), &reply); err != nil {
				j.blame("unreadable status %q: %v", status.Stdout, err)
			}
		}
		final, how, terminal = j.last, ", learned by attach", reply.Terminal
	}

	want := j.output()
	for _, r := range []world.Result{j.first, j.last} {
		if !strings.HasPrefix(want, r.Stdout) || strings.Count(r.Stderr, j.halfway()) > 1 {
			j.blame("output is out of order, or repeated")
		}
	}
	switch final.Status {
	case j.status:
		j.verdict = faultExited
		if final.Stdout != want || !strings.Contains(final.Stderr, j.halfway()) {
			j.blame("output is lost: want %d bytes", len(want))
		}
		return "true status and whole output" + how
	case refused, cancelled:
		if terminal.Killed == contract.KilledCancel && j.interrupted {
			j.verdict = faultStopped
			return "stopped by its caller's Ctrl-C" + how
		}
		j.verdict = faultNotRun
		outcome := terminal.Outcome
		if outcome.Type == "" {
			return "never submitted" + how
		}
		return strings.TrimSpace(fmt.Sprintf("did not run: %s %s", outcome.Type, outcome.Reason)) + how
	case unknown, killed:
		if j.first.JobID() == "" {
			j.verdict = faultUnnamed
			return "ended before it told the job's ID"
		}
		if !started {
			return "outcome unknown; it had not started"
		}
		return "outcome unknown; it had started"
	}
	j.blame("false exit status: want %d", j.status)
	return "false exit status"
}

// check holds the verdict against the count of each line that the witness has heard.
func (j *faultJob) check(heard map[string]int) {
	starts, ends := heard["start "+j.name], heard["end "+j.name]
	switch {
	case starts > 1:
		j.blame("ran %d times", starts)
	case heard["locked "+j.name] > 0:
		j.blame("found a lock that an earlier job had left")
	case j.verdict == faultNotRun && starts > 0:
		j.blame("ran, though motor said that it had not")
	case j.verdict == faultExited && ends != 1:
		j.blame("has an exit status, but never reached its end")
	case j.verdict == faultUnknown && !j.episode.mayLose:
		j.blame("has no known outcome, though the fault destroyed nothing (started %d, ended %d)", starts, ends)
	}
}
