package service

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/resident"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// The test binary is also a real service, in the directory that this argument comes before.
const serveWord = "serve-in"

func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == serveWord {
		if err := Serve(context.Background(), Options{Place: resident.Place{Dir: os.Args[2], Name: "service"}, Idle: testrig.Patience}); err != nil {
			log.Fatal(err)
		}
		return
	}
	m.Run()
}

func TestASuspendedServiceIsNamedAndCanBeStopped(t *testing.T) {
	d := NewDoor(resident.Place{Dir: testrig.TempDir(t), Name: "service"}, Program{Path: "/nonexistent"})
	service := exec.CommandContext(t.Context(), os.Args[0], serveWord, d.place.Dir)
	testrig.Check(t, service.Start())
	testrig.Eventually(t, "the service to answer", func() bool { _, err := d.Info(t.Context()); return err == nil })
	d.beat = testrig.Patience
	testrig.Check(t, d.pulse(t.Context()))

	testrig.Check(t, service.Process.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(service.Process.Pid, nil, syscall.WUNTRACED, nil)
	testrig.Check(t, err)
	d.beat = 10 * time.Millisecond
	named := fmt.Sprintf("(process %d) does not answer", service.Process.Pid)
	if _, err := d.Info(t.Context()); !strings.Contains(fmt.Sprint(err), named) {
		t.Errorf("a question gave %v", err)
	}
	for _, command := range []string{"true", strings.Repeat("more than a socket holds", 1<<17)} {
		err := d.Run(t.Context(), client.Request{Job: wire.Job{Command: command}}, ignoring())
		if !isRefusal(err) || !strings.Contains(err.Error(), named) {
			t.Errorf("a run of %d bytes gave %v", len(command), err)
		}
	}
	if wasRunning, err := d.Stop(t.Context()); !wasRunning || err != nil {
		t.Fatalf("stopping gave %v and %v", wasRunning, err)
	}
	if err := service.Wait(); !strings.Contains(fmt.Sprint(err), "killed") {
		t.Errorf("the service ended with %v", err)
	}
}

func TestAHungServiceGivesARefusalOnlyIfItCanNoLongerSubmit(t *testing.T) {
	for _, early := range []bool{false, true} {
		wake, late := make(chan struct{}), make(chan error, 1)
		d, _ := dying(t, func(conn *wire.Conn, _ wire.Frame) {
			if early {
				late <- conn.Send(submitting())
			}
			if <-wake; !early {
				late <- conn.Send(submitting())
			}
		})
		d.beat = 10 * time.Millisecond
		err := d.Run(t.Context(), client.Request{}, ignoring())
		close(wake)
		// On a busy machine even the early event can come too late. Either way the two ends must agree.
		if submitted := <-late == nil; !strings.Contains(fmt.Sprint(err), "does not answer") || isRefusal(err) == submitted {
			t.Errorf("with submitted=%v the run gave %v", submitted, err)
		}
	}
}

// With a negative beat every deadline has passed before its call, as for a caller that is itself held up.
func TestALineThatIsFoundHungGivesWhatWasSaidAndEnds(t *testing.T) {
	for _, byWriter := range []bool{false, true} {
		said, wake := make(chan struct{}), make(chan struct{})
		d, _ := dying(t, func(conn *wire.Conn, _ wire.Frame) {
			_ = conn.Send(submitting())
			close(said)
			<-wake
		})
		defer close(wake)
		socket, err := d.place.Dial(t.Context())
		testrig.Check(t, err)
		for range 2 {
			testrig.Check(t, wire.NewConn(socket, false).Send(wire.Done{}))
		}
		<-said
		d.beat = -time.Second
		w := d.watched(socket)
		defer w.Close()
		if byWriter {
			if _, err := w.Write([]byte{0}); !isHung(err) {
				t.Fatalf("the write gave %v", err)
			}
			d.beat = 2 * testrig.Patience // The reader would find nothing by itself.
		}
		if left, err := io.ReadAll(w); len(left) == 0 || !isHung(err) {
			t.Errorf("found by the writer: %v; the read gave %q and %v", byWriter, left, err)
		}
	}
}
