package runner

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/runner/ledger"
	"github.com/cortexkit/ck-motor/internal/runner/supervisor"
)

const (
	// tallyWindow is the span of a report's counts.
	tallyWindow = time.Hour
	// A job is reported as underusing its claim if it ran this long on under a quarter of it.
	underuseAfter = 10 * time.Minute
)

// waitBounds are the upper bounds of the histogram of queue waits, in seconds.
var waitBounds = [...]float64{0.01, 0.1, 1, 10, 60, 300, 1800}

// tally counts what a runner does, since it started and over the last hour. The zero value is ready.
type tally struct {
	mu      sync.Mutex
	total   totals
	minutes []minute
}

// totals covers the runner's whole life.
type totals struct {
	contract.Counts
	// waits counts the started jobs whose wait was within each of waitBounds.
	waits       [len(waitBounds)]uint64
	started     uint64
	waitSeconds float64
}

type minute struct {
	began time.Time
	contract.Counts
	underused []contract.Underuse
}

// current returns the minute that now falls in, and forgets those that have left the window. The caller holds mu.
func (t *tally) current() *minute {
	t.minutes = slices.DeleteFunc(t.minutes, func(m minute) bool { return time.Since(m.began) > tallyWindow })
	if len(t.minutes) == 0 || time.Since(t.minutes[len(t.minutes)-1].began) >= time.Minute {
		t.minutes = append(t.minutes, minute{began: time.Now()})
	}
	return &t.minutes[len(t.minutes)-1]
}

func (t *tally) add(more contract.Counts) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.total.Add(more)
	t.current().Add(more)
}

func (t *tally) accepted() { t.add(contract.Counts{Accepted: 1}) }

func (t *tally) ended(terminal contract.Terminal) {
	if reason := terminal.Outcome.Reason; reason != "" {
		t.add(contract.Counts{Refusals: map[contract.Reason]uint64{reason: 1}})
	}
}

func (t *tally) ran(record ledger.Record, result supervisor.Result) {
	if result.OutOfMemory {
		t.add(contract.Counts{OOMStops: 1})
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	wait := float64(record.Started.QueueWaitMS) / 1000
	t.total.started++
	t.total.waitSeconds += wait
	for i, bound := range waitBounds {
		if wait <= bound {
			t.total.waits[i]++
		}
	}
	if use := result.CPU.Seconds() / result.Wall.Seconds() / float64(record.VCPUs); result.Wall > underuseAfter && use < 0.25 {
		m := t.current()
		m.underused = append(m.underused, contract.Underuse{
			JobID: record.JobID, WorkspaceKey: record.Workspace, VCPUs: record.VCPUs,
			CPUTimeNS: uint64(result.CPU), WallMS: uint64(result.Wall.Milliseconds()), AverageUsePPM: uint64(use * 1e6),
		})
	}
}

func (t *tally) lastHour() (sum contract.Counts, underused []contract.Underuse) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.current()
	for _, m := range t.minutes {
		sum.Add(m.Counts)
		underused = append(underused, m.underused...)
	}
	return sum, underused
}

func (t *tally) sinceStart() totals {
	t.mu.Lock()
	defer t.mu.Unlock()
	total := t.total
	total.Refusals = maps.Clone(total.Refusals)
	return total
}
