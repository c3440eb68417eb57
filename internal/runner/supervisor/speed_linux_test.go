package supervisor

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

// BenchmarkTrue gives the median time of each step of a run that has a spare. Its ns/op is all of them.
func BenchmarkTrue(t *testing.B) {
	for name, files := range map[string]testrig.Files{
		"plain": nil, "three caches": {"go/pkg/mod/": "", ".cargo/registry/": "", ".npm/_cacache/": ""},
	} {
		t.Run(name, func(t *testing.B) {
			b := newBench(t, files)
			times := map[string][]time.Duration{}
			step := func(name string, do func()) {
				began := time.Now()
				do()
				times[name] = append(times[name], time.Since(began))
			}
			before := childrenCPU()
			for t.Loop() {
				var ready *Ready
				var process *Process
				var err error
				step("build", func() { b.pool.Prepare(b.spec); <-b.pool.spares[0].built })
				step("take", func() { ready = b.take() })
				step("start", func() { process, err = ready.Start(b.fill(Command{Script: "true"})) })
				testrig.Check(t, err)
				step("wait", func() { process.Wait() })
				step("leave", func() { <-ready.child.process.reaped })
			}
			for name, all := range times {
				slices.Sort(all)
				t.ReportMetric(float64(all[len(all)/2].Microseconds()), name+"-µs")
			}
			t.ReportMetric(float64((childrenCPU()-before).Microseconds())/float64(t.N), "cpu-µs")
		})
	}
}

func childrenCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_CHILDREN, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkOutput follows a job that writes in blocks, and one that writes a line at a time.
func BenchmarkOutput(t *testing.B) {
	for name, c := range map[string]struct {
		block int
		size  int64
	}{"blocks": {128 << 10, 1 << 30}, "lines": {80, 80 << 20}} {
		t.Run(name, func(t *testing.B) {
			b := newBench(t, nil)
			t.SetBytes(c.size)
			chunks, own := 0, -childrenCPU()
			for t.Loop() {
				r := b.start(Command{Script: fmt.Sprintf("dd if=/dev/zero bs=%d count=%d status=none", c.block, c.size/int64(c.block))})
				for _, err := r.reader.Next(t.Context()); err == nil; _, err = r.reader.Next(t.Context()) {
					chunks++
				}
				t.StopTimer()
				<-r.child.process.reaped
				own -= r.Wait().CPU
				t.StartTimer()
			}
			t.ReportMetric(float64(chunks/t.N), "chunks")
			t.ReportMetric(float64((own+childrenCPU()).Milliseconds())/float64(t.N), "supervisor-cpu-ms")
		})
	}
}
