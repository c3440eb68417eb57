package supervisor

import (
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/resident"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	// killedStatus is the status of a process that we end. It is what a shell gives for SIGKILL.
	killedStatus = 137
	// emptyPoll is the pause between looks at a job that is ending. Windows does not promise to say when it has.
	emptyPoll = 5 * time.Millisecond
)

// What a Job Object posts to its completion port (JOB_OBJECT_MSG_*), and one message of our own.
const (
	processBegan   = 6
	processEnded   = 7
	processCrashed = 8
	memoryExceeded = 10
	shellEnded     = 1000
)

// box is a Job Object. Every process that the command starts is in it and cannot leave, and all of them end when its
// one handle closes, as it does if the supervisor dies.
type box struct {
	job, port windows.Handle
	claim     *resident.Claim
	launch    launch
	shell     windows.ProcessInformation
	// wide gets, once the shell has ended, the last status past 255 that a process of the job had.
	wide        chan uint32
	outOfMemory atomic.Bool

	mu sync.Mutex
	// console is the job's terminal, or 0.
	console windows.Handle
}

func newBox() (b *box, err error) {
	b = &box{wide: make(chan uint32, 1)}
	if b.job, err = windows.CreateJobObject(nil, nil); err != nil {
		return nil, err
	}
	if b.port, err = windows.CreateIoCompletionPort(windows.InvalidHandle, 0, 0, 1); err != nil {
		return nil, err
	}
	association := struct {
		key  uintptr
		port windows.Handle
	}{port: b.port}
	return b, setJob(b.job, windows.JobObjectAssociateCompletionPortInformation, &association)
}

func setJob[T any](job windows.Handle, class uint32, value *T) error {
	_, err := windows.SetInformationJobObject(job, class, uintptr(unsafe.Pointer(value)), uint32(unsafe.Sizeof(*value)))
	return err
}

func (b *box) start(l launch) (streams, error) {
	b.launch = l
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	// Without the second, a crash would wait for somebody to close its dialog.
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | windows.JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION
	if l.Memory > 0 {
		limits.BasicLimitInformation.LimitFlags |= windows.JOB_OBJECT_LIMIT_JOB_MEMORY
		limits.JobMemoryLimit = uintptr(l.Memory)
	}
	if err := setJob(b.job, windows.JobObjectExtendedLimitInformation, &limits); err != nil {
		return streams{}, err
	}
	go b.observe()
	s, err := b.spawn(l)
	if err != nil {
		b.release()
	}
	return s, err
}

// observe acts on what the Job Object reports.
func (b *box) observe() {
	processes := map[uint32]windows.Handle{}
	var wide uint32
	for {
		var message uint32
		var key uintptr
		var pid uintptr // in the place of a pointer
		if windows.GetQueuedCompletionStatus(b.port, &message, &key, (**windows.Overlapped)(unsafe.Pointer(&pid)), windows.INFINITE) != nil {
			close(b.wide)
			return
		}
		switch pid := uint32(pid); message {
		case processBegan:
			// A status can only be had from a handle that was opened in time.
			if process, err := windows.OpenProcess(windows.PROCESS_QUERY_LIMITED_INFORMATION|windows.SYNCHRONIZE, false, pid); err == nil {
				processes[pid] = process
			}
		case processEnded, processCrashed:
			if process, ok := processes[pid]; ok {
				// Git Bash's own processes tell each other a status in the second byte.
				if status, err := exitStatus(process); err == nil && status > 0xff && (status&0xff != 0 || status > 0xffff) {
					wide = status
				}
				_ = windows.CloseHandle(process)
				delete(processes, pid)
			}
		case memoryExceeded:
			b.outOfMemory.Store(true)
			b.kill()
		case shellEnded:
			b.wide <- wide
		}
	}
}

// exitStatus waits for a process to end.
func exitStatus(process windows.Handle) (status uint32, err error) {
	if _, err := windows.WaitForSingleObject(process, windows.INFINITE); err != nil {
		return 0, err
	}
	err = windows.GetExitCodeProcess(process, &status)
	return status, err
}

func (b *box) awaitCommand() contract.Outcome {
	status, err := exitStatus(b.shell.Process)
	if err != nil {
		return contract.Outcome{Type: contract.OutcomeUnknown}
	}
	if isBash(b.launch.Shell) && windows.PostQueuedCompletionStatus(b.port, shellEnded, 0, nil) == nil {
		status = widen(status, <-b.wide)
	}
	return contract.Outcome{Type: contract.WindowsExit, Code: int64(status)}
}

// accounting is JOBOBJECT_BASIC_ACCOUNTING_INFORMATION. Times count steps of 100 ns.
type accounting struct {
	user, kernel int64
	_            [2]int64
	_            [2]uint32
	active       uint32
	_            uint32
}

func (b *box) accounting() (a accounting) {
	// This fails only for a bad handle or size.
	_ = windows.QueryInformationJobObject(b.job, windows.JobObjectBasicAccountingInformation, uintptr(unsafe.Pointer(&a)), uint32(unsafe.Sizeof(a)), nil)
	return a
}

func (b *box) empty() bool { return b.accounting().active == 0 }

func (b *box) awaitEmpty() {
	for !b.empty() {
		time.Sleep(emptyPoll)
	}
}

// terminate sends Ctrl-Break, the nearest thing to SIGTERM. A job with a terminal is on another console, and has that
// closed instead.
func (b *box) terminate() {
	if b.launch.TTY != nil {
		go b.hangUp()
		return
	}
	_ = windows.GenerateConsoleCtrlEvent(windows.CTRL_BREAK_EVENT, b.shell.ProcessId) // kill follows in any case
}

func (b *box) kill() { _ = windows.TerminateJobObject(b.job, killedStatus) }

// hangUp closes the job's terminal, which then writes its last output and closes its pipe.
func (b *box) hangUp() {
	b.mu.Lock()
	console := b.console
	b.console = 0
	b.mu.Unlock()
	if console != 0 {
		windows.ClosePseudoConsole(console)
	}
}

func (b *box) resize(w wire.Window) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.console != 0 {
		_ = windows.ResizePseudoConsole(b.console, consoleSize(w))
	}
}

func (*box) limitsMemory() bool  { return true }
func (*box) exceeds(uint64) bool { return false }

func (b *box) account(result *Result) []string {
	used := b.accounting()
	result.CPU, result.OutOfMemory = time.Duration(used.user+used.kernel)*100, b.outOfMemory.Load()
	return nil
}

// release removes the job's temporary files. Any that something holds open go with the job's directory.
func (b *box) release() { _ = os.RemoveAll(tempDir(b.launch.JobDir)) }
