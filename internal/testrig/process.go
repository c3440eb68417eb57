package testrig

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// Process is a live process of a Machine.
type Process struct {
	PID, Parent int
	Args        []string
}

// markArgs are the words that go before a command to mark it as this machine's.
//
// The mark is a random soft RLIMIT_LOCKS. The kernel no longer enforces that limit, anyone may read it, and
// it is inherited through setsid, a cleared environment and new namespaces. So it names exactly the
// processes that a test started, however many other tests run on the same host.
func (m *Machine) markArgs() []string {
	return []string{"prlimit", fmt.Sprintf("--locks=%d:", m.mark), "--"}
}

// Processes lists the machine's processes, zombies aside.
func (m *Machine) Processes() []Process {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		m.t.Errorf("listing processes: %v", err)
	}
	mark := fmt.Appendf(nil, " %d ", m.mark)
	var found []Process
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		p := Process{PID: pid}
		if !bytes.Contains(p.read("limits"), mark) || !p.Alive() {
			continue
		}
		p.Parent = p.status("PPid")
		p.Args = strings.Split(strings.TrimRight(string(p.read("cmdline")), "\x00"), "\x00")
		found = append(found, p)
	}
	return found
}

// KillAll kills the machine's processes, as a power cut would, and waits until they are gone.
func (m *Machine) KillAll() {
	gone := Within(Patience, func() bool {
		left := m.Processes()
		for _, p := range left {
			p.Signal(os.Kill)
		}
		return len(left) == 0
	})
	if !gone {
		m.t.Errorf("processes outlive SIGKILL: %v", m.Processes())
	}
}

// String gives the ID and the command line.
func (p Process) String() string { return fmt.Sprintf("%d %.200s", p.PID, strings.Join(p.Args, " ")) }

// Signal sends a signal, if the process is still there.
func (p Process) Signal(signal os.Signal) {
	if process, err := os.FindProcess(p.PID); err == nil {
		_ = process.Signal(signal)
		_ = process.Release()
	}
}

// Alive reports whether any thread of the process still runs. Until the last has gone it keeps its files and locks.
func (p Process) Alive() bool {
	fields := p.stat()
	return len(fields) > 0 && (fields[0] != "Z" && fields[0] != "X" || p.status("Threads") > 1)
}

// Memory returns the resident size in bytes, or 0 once the process has ended.
func (p Process) Memory() int64 { return int64(p.status("VmRSS")) << 10 }

// PeakMemory returns the highest resident size so far in bytes, or 0 once the process has ended.
func (p Process) PeakMemory() int64 { return int64(p.status("VmHWM")) << 10 }

// Descriptors counts the open file descriptors.
func (p Process) Descriptors() int {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.PID))
	return len(entries)
}

// CPU returns the user and system time used so far, in steps of 10 ms.
func (p Process) CPU() time.Duration {
	const userField, systemField = 11, 12
	fields := p.stat()
	if len(fields) <= systemField {
		return 0
	}
	user, _ := strconv.Atoi(fields[userField])
	system, _ := strconv.Atoi(fields[systemField])
	return time.Duration(user+system) * 10 * time.Millisecond
}

// read returns a file of /proc/PID, empty if the process has ended.
func (p Process) read(name string) []byte {
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.PID, name))
	return content
}

// stat returns the fields of /proc/PID/stat that follow the name.
func (p Process) stat() []string {
	content := p.read("stat")
	return strings.Fields(string(content[bytes.LastIndexByte(content, ')')+1:]))
}

func (p Process) status(key string) (n int) {
	_, rest, _ := strings.Cut(string(p.read("status")), "\n"+key+":")
	_, _ = fmt.Sscan(rest, &n)
	return n
}
