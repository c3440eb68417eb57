package runner

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
)

// serveMetrics serves Prometheus metrics until the runner leaves, if the config named an address when it started.
func (r *Runner) serveMetrics() {
	address := r.config.Current().MetricsAddress
	if address == "" {
		return
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		_, _ = w.Write([]byte(r.metrics())) // the scraper may have gone
	})
	server := &http.Server{Addr: address, Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second}
	defer context.AfterFunc(r.life, func() { _ = server.Close() })()
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		r.log.Error("cannot serve metrics", "address", address, "error", err)
	}
}

// exposition is a page in Prometheus' text format. It is written by hand because the client libraries do their
// set-up at program start, which every command line would pay for.
type exposition struct{ strings.Builder }

func (e *exposition) family(name, kind, help string) {
	fmt.Fprintf(e, "# HELP motor_%s %s\n# TYPE motor_%[1]s %[3]s\n", name, help, kind)
}

func (e *exposition) sample(series string, value uint64) {
	fmt.Fprintf(e, "motor_%s %d\n", series, value)
}

func (e *exposition) single(name, kind, help string, value uint64) {
	e.family(name, kind, help)
	e.sample(name, value)
}

func (r *Runner) metrics() string {
	report, total := r.describe(""), r.tally.sinceStart()
	var e exposition

	jobs := map[contract.JobState]uint64{}
	for _, job := range report.Jobs {
		jobs[job.State]++
	}
	e.single("jobs_running", "gauge", "Jobs that are running.", jobs[contract.StateRunning])
	e.single("jobs_queued", "gauge", "Jobs that are accepted and not yet running.", jobs[contract.StateQueued])
	e.single("vcpus", "gauge", "vCPUs that jobs may claim.", uint64(report.VCPUs))
	e.single("vcpus_claimed", "gauge", "vCPUs that jobs hold.", uint64(r.scheduler.Claimed().VCPUs))
	e.single("jobs_accepted_total", "counter", "Jobs accepted.", total.Accepted)
	e.single("oom_stops_total", "counter", "Jobs stopped for their use of memory.", total.OOMStops)
	e.family("refusals_total", "counter", "Jobs refused before start.")
	for _, reason := range slices.Sorted(maps.Keys(total.Refusals)) {
		e.sample(fmt.Sprintf("refusals_total{reason=%q}", reason), total.Refusals[reason])
	}

	e.family("queue_wait_seconds", "histogram", "Time that jobs which ran waited for capacity.")
	for i, bound := range waitBounds {
		e.sample(fmt.Sprintf(`queue_wait_seconds_bucket{le="%v"}`, bound), total.waits[i])
	}
	e.sample(`queue_wait_seconds_bucket{le="+Inf"}`, total.started)
	e.sample("queue_wait_seconds_count", total.started)
	fmt.Fprintf(&e, "motor_queue_wait_seconds_sum %v\n", total.waitSeconds)

	if free := report.Disk.FreeBytes; free != nil {
		e.single("disk_free_bytes", "gauge", "Free space on the runner's disk.", *free)
	}
	e.single("disk_floor_bytes", "gauge", "Free space that the runner keeps.", report.Disk.FloorBytes)
	e.single("evictions_total", "counter", "Workspaces and caches removed to free disk.", total.Evictions)
	e.single("evicted_bytes_total", "counter", "Bytes freed by evictions.", total.EvictionBytes)
	e.single("goroutines", "gauge", "Goroutines in the runner.", uint64(runtime.NumGoroutine()))
	return e.String()
}
