package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/daemon"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

const (
	// moduleStreams is how many runs the module serves at once.
	moduleStreams = 56
	// healthLimit is how long the daemon waits for an answer.
	healthLimit = 5 * time.Second
)

// health times the module's answers to the daemon's probe: idle, and while every run that it admits prints without pause.
func (b *bench) health() {
	w := world.New(b.t, b.binary, world.Options{RunnerConfig: fmt.Sprint(`"vcpus": `, moduleStreams)})
	cortex := w.BehindDaemon()
	probe := func() (times []time.Duration) {
		for range b.roundsOr(100) {
			time.Sleep(rest)
			start := time.Now()
			cortex.Motor.Health()
			times = append(times, time.Since(start))
		}
		return times
	}
	add := func(title string, times []time.Duration) {
		b.report.addLimit("Health answers: "+title, daemonDoor,
			fmt.Sprintf("median %s ms, slowest %s", milliseconds(median(times)), milliseconds(slices.Max(times))),
			"each under "+milliseconds(healthLimit)+" ms", slices.Max(times) < healthLimit)
	}
	w.Run("true").OK()
	add("idle", probe())

	ctx, detach := context.WithCancel(b.t.ctx)
	var streams sync.WaitGroup
	defer streams.Wait()
	defer detach()
	var flowing, ended, received atomic.Int64
	begin, end := w.NewGate(), w.NewGate()
	dirs := make([]string, moduleStreams)
	for i := range dirs {
		dirs[i] = w.Worktree(fmt.Sprint("stream", i)).Dir
		job := w.In(dirs[i]).Job("echo up; " + begin.Wait + "; yes a line of a very noisy build & " + end.Wait)
		job.RepositoryRoot, job.WeightHint, job.Env, job.Siblings = w.Dir, new(uint32(1)), map[string]string{}, []string{}
		caller, records := cortex.Bind(daemon.AFT()), 0
		streams.Go(func() {
			defer ended.Add(1)
			_, _ = caller.Consumer.Stream(ctx, caller.Route, daemon.Request(contract.OpRun, job), func(record []byte) error {
				// The third is the first output, after accepted and started.
				if records++; records == 3 {
					flowing.Add(1)
				}
				received.Add(int64(len(record)))
				return nil
			})
		})
	}
	testrig.Eventually(b.t, "every job to start", func() bool { return flowing.Load() == moduleStreams })
	begin.Open()
	start := time.Now()
	times := probe()
	if n := ended.Load(); n > 0 {
		b.t.Fatalf("%d streams ended early", n)
	}
	add(fmt.Sprintf("%d streams, with %.0f MiB/s of records", moduleStreams, float64(received.Load())/mebibyte/time.Since(start).Seconds()), times)
	end.Open()
	detach()
	core := cortex.Bind(daemon.Core())
	for _, dir := range dirs {
		daemon.Reply[contract.Dropped](core, daemon.Request(contract.OpDrop, contract.DropParams{WorkspaceKey: dir}))
	}
}
