package runner

import (
	"cmp"
	"runtime"

	"github.com/cortexkit/ck-motor/internal/runner/schedule"
)

// Memory is short when less is available than a twentieth of it or this, whichever is less.
const memoryReserve = 1 << 30

// host is what the scheduler may hand out now.
func (r *Runner) host() schedule.Host {
	cfg := r.config.Current()
	return schedule.Host{
		Capacity: schedule.Resources{VCPUs: cmp.Or(cfg.VCPUs, uint32(runtime.NumCPU())), Memory: cmp.Or(uint64(cfg.Memory), r.memory)},
		MemoryShort: func() bool {
			total, available, err := readMemory()
			return err == nil && available < min(total/20, memoryReserve)
		},
	}
}
