package supervisor

import (
	"os"
	"strconv"
	"strings"
)

// memoryUse is the memory that the kernel cannot simply drop. Shared memory may also be a file in /tmp.
type memoryUse struct{ own, shared uint64 }

// exceeds reports whether the job's processes and temporary files take more than limit bytes.
func (b *box) exceeds(limit uint64) bool {
	scratch, _ := b.sandbox.Scratch()
	over := func(use memoryUse) bool { return use.own+max(use.shared, scratch) > limit }
	entries, _ := os.ReadDir("/proc")
	rough := map[string]memoryUse{}
	var total memoryUse
	for _, entry := range entries {
		if pid, _ := strconv.Atoi(entry.Name()); pid > 1 {
			use, _ := readMemory("/proc/"+entry.Name()+"/status", "RssAnon", "VmSwap", "RssShmem")
			rough[entry.Name()], total = use, memoryUse{total.own + use.own, total.shared + use.shared}
		}
	}
	if !over(total) {
		return false
	}
	// That counted a page once for each process that has it. Dividing it among them is slower.
	total = memoryUse{}
	for pid, fallback := range rough {
		use, err := readMemory("/proc/"+pid+"/smaps_rollup", "Pss_Anon", "SwapPss", "Pss_Shmem")
		if os.IsPermission(err) {
			use = fallback
		}
		total = memoryUse{total.own + use.own, total.shared + use.shared}
	}
	return over(total)
}

func readMemory(path, anonymous, swapped, shared string) (memoryUse, error) {
	data, err := os.ReadFile(path)
	text := string(data)
	return memoryUse{(count(text, anonymous+":") + count(text, swapped+":")) << 10, count(text, shared+":") << 10}, err
}

// count returns the number that follows key at the start of a line, or 0.
func count(text, key string) uint64 {
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(line, key) {
			continue
		}
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == key {
			n, _ := strconv.ParseUint(fields[1], 10, 64)
			return n
		}
	}
	return 0
}
