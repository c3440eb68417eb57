package supervisor

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"syscall"

	"github.com/cortexkit/ck-motor/internal/runner/sandbox"
	"github.com/cortexkit/ck-motor/internal/wire"
	"golang.org/x/sys/unix"
)

// The descriptors that a supervisor starts with. A proxy has its lifeline as the first.
const (
	firstFile = 3 + iota
	secondFile
)

// Main is `ck-motor runner supervise`, which only a Pool starts. It must be called from the main goroutine.
func Main(args []string) int {
	var err error
	if len(args) > 0 && args[0] == proxyWord {
		err = serveProxy(args[1:])
	} else {
		err = enterAndSupervise()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "ck-motor runner supervise:", err)
		return 1
	}
	return 0
}

func enterAndSupervise() error {
	// The job must get no descriptor that the runner was started with.
	if err := unix.CloseRange(firstFile, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil && !errors.Is(err, unix.EINVAL) {
		return err
	}
	socket, err := unixConn(os.NewFile(firstFile, "control"))
	if err != nil {
		return fmt.Errorf("this is for the runner to start: %w", err)
	}
	control := wire.NewConn(socket, false)
	request, err := wire.Expect[setUp](control)
	if errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	b := &box{socket: socket, cgroup: -1}
	answer, err := b.enter(request)
	if err != nil {
		errno, _ := errors.AsType[syscall.Errno](err)
		_ = control.Send(built{Failure: err.Error(), Errno: uint32(errno)})
		return nil
	}
	if control.Send(answer) != nil {
		return nil // the runner has left, and there will be no job
	}
	return supervise(b, control)
}

// enter builds the sandbox. From then on the job must be started from the calling goroutine.
func (b *box) enter(request setUp) (answer built, err error) {
	if b.sandbox, err = sandbox.Build(request.Plan); err != nil {
		return answer, err
	}
	answer.Seen = b.sandbox.Seen
	if request.Network {
		if answer.Proxy, b.lifeline, err = offerProxy(); err != nil {
			return answer, fmt.Errorf("listening for the proxy: %w", err)
		}
	}
	if err := b.openPipes(); err != nil {
		return answer, err
	}
	return answer, sandbox.Confine(request.Plan)
}
