package sandbox

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/metrics"
	"strconv"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// spareThreads is more than the supervisor ever has busy at once, counting those that a loaded machine has yet to let
// go idle.
const spareThreads = 10

// Confine binds the calling goroutine to its thread for good, and makes any process started from there a job: one with
// no capabilities and no way to gain any, that can neither signal, inspect nor starve the calling process.
func Confine(p *Plan) error {
	runtime.LockOSThread()
	lastThread, err := stockThreads()
	if err != nil {
		return err
	}
	processes := p.MaxProcesses + uint64(lastThread)
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NPROC, &limit) // fails only for a bad address
	limit.Cur = min(processes, limit.Max)
	limit.Max = limit.Cur
	if err := errors.Join(
		unix.Setrlimit(unix.RLIMIT_NPROC, &limit),
		// This closes /proc/1/fd, /proc/1/mem and ptrace to the job, though it has the same user.
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0),
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
		dropSignalHandlers(),
		dropCapabilities(),
		installFilter(filter(uint32(lastThread), p.Hypervisor)),
	); err != nil {
		return fmt.Errorf("giving up privileges: %w", err)
	}
	return nil
}

// stockThreads starts the threads that the runtime will need, which it could not once a job has used up the limit on
// processes, and which the filter could not protect. The runtime keeps idle threads. The result is the highest thread ID.
func stockThreads() (int, error) {
	var locked, done sync.WaitGroup
	locked.Add(spareThreads)
	for range spareThreads {
		done.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	done.Wait()
	threads, err := listThreads()
	last := 0
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		last = max(last, id)
	}
	return last, err
}

// listThreads waits for those that the runtime has asked for and that do not exist yet.
func listThreads() ([]os.DirEntry, error) {
	asked := []metrics.Sample{{Name: "/sched/threads/total:threads"}}
	for {
		threads, err := os.ReadDir("/proc/self/task")
		if metrics.Read(asked); err != nil || uint64(len(threads)) >= asked[0].Value.Uint64() {
			return threads, err
		}
		time.Sleep(100 * time.Microsecond)
	}
}

// dropSignalHandlers removes the runtime's handlers. The first process of a PID namespace gets from inside it only the
// signals that it handles, and the job starts with none ignored, whatever the runner inherited.
func dropSignalHandlers() error {
	const lastSignal, maskSize = 64, 8
	var defaultAction [4]uint64
	for signal := unix.Signal(1); signal <= lastSignal; signal++ {
		// The runtime preempts goroutines with SIGURG, and shrugs off those of others.
		if signal == unix.SIGKILL || signal == unix.SIGSTOP || signal == unix.SIGURG {
			continue
		}
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&defaultAction)), 0, maskSize, 0, 0)
		if errno != 0 {
			return errno
		}
	}
	return nil
}

// dropCapabilities leaves the thread only permitted ones, which exec then clears. While it has those, the kernel does
// not let the job change its priority or affinity.
func dropCapabilities() error {
	for capability := uintptr(0); ; capability++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break
		} else if err != nil {
			return err
		}
	}
	// Emptying the inheritable set empties the ambient one.
	sets := [2]unix.CapUserData{{Permitted: 1 << unix.CAP_SETPCAP}}
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
}
