package resident

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// slack is the memory beyond its live heap that a process may hold in any case.
	slack = 12 << 20
	// restBeforeTrim is how long after a collection, if no other has come, a
	// burst of work is taken to be over.
	restBeforeTrim = time.Second
)

// KeepMemoryLow tunes the collector, for the life of the process, to a heap that
// is large and changes little, as the trees of big checkouts do. By default Go
// lets such a heap double, and takes minutes to give back what a burst of work
// left. Call it once. It adds no work while nothing is allocated, and it yields
// to $GOGC.
func KeepMemoryLow() {
	if os.Getenv("GOGC") != "" {
		return
	}
	trim := time.AfterFunc(restBeforeTrim, func() {
		if live, held := heapSizes(); held > live+2*headroom(live) {
			debug.FreeOSMemory()
		}
	})
	afterEachCollection(func() {
		live, _ := heapSizes()
		debug.SetGCPercent(int(min(100, 100*headroom(live)/max(live, 1))))
		trim.Reset(restBeforeTrim)
	})
}

// headroom is how far the heap may grow between collections.
func headroom(live uint64) uint64 { return max(slack, live/3) }

// heapSizes gives what the last collection found alive, and what the heap takes
// from the system.
func heapSizes() (live, held uint64) {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"},
		{Name: "/memory/classes/heap/free:bytes"},
	}
	metrics.Read(samples)
	return samples[0].Value.Uint64(), samples[1].Value.Uint64() + samples[2].Value.Uint64()
}

func afterEachCollection(do func()) {
	// An object with a pointer is never batched with others, so it goes at the next collection.
	runtime.AddCleanup(new(*byte), func(do func()) {
		do()
		afterEachCollection(do)
	}, do)
}
