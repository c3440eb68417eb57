package supervisor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"

	"github.com/cortexkit/ck-motor/internal/wire"
)

// Main is `ck-motor runner supervise`, which only a Pool starts. Its stdin and stdout are the control connection.
func Main([]string) int {
	// The job shares our console, and may send Ctrl-C or Ctrl-Break to all who do.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	b, err := newBox()
	if err == nil {
		err = supervise(b, wire.NewConn(pipes{os.Stdin, os.Stdout}, false))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "ck-motor runner supervise:", err)
		return 1
	}
	return 0
}

// receive locks the job's directory for the rest of this process's life, and waits for the command.
func (b *box) receive(control *wire.Conn) (launch, error) {
	request, err := wire.Expect[claim](control)
	if err != nil {
		return launch{}, err
	}
	if b.claim, err = placeOf(request.JobDir).Claim(context.Background()); err != nil {
		return launch{}, errors.Join(err, control.Send(wire.Fail(err)))
	}
	if err := control.Send(wire.Done{}); err != nil {
		return launch{}, err
	}
	return wire.Expect[launch](control)
}

func listenForRunner(jobDir string) (net.Listener, error) { return placeOf(jobDir).ListenPipe() }
