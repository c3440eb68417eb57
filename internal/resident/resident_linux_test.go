package resident

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == "reside" {
		fmt.Fprintln(os.Stderr, reside(Place{Dir: os.Args[2], Name: "test"}))
		os.Exit(1)
	}
	m.Run()
}

// reside notes each start in a file, and tells every caller its process ID. It panics if a caller says anything.
func reside(place Place) error {
	starts, err := os.OpenFile(place.file(".starts"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	fmt.Fprintln(starts, os.Getpid())
	claim, err := place.Claim(context.Background())
	if err != nil {
		return err
	}
	if reason, err := os.ReadFile(place.file(".broken")); err == nil {
		return errors.New(string(reason))
	}
	listener, err := claim.Listen()
	for err == nil {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil {
			fmt.Fprintln(conn, os.Getpid())
			go func() {
				if said, _ := io.ReadAll(conn); len(said) > 0 {
					panic(string(said))
				}
			}()
		}
	}
	return errors.Join(err, claim.Close())
}

func newPlace(t *testing.T, dir string) Place {
	return Place{Dir: filepath.Join(t.TempDir(), dir), Name: "test"}
}

func connect(t *testing.T, place Place) (net.Conn, error) {
	return place.Connect(t.Context(), exec.Command(os.Args[0], "reside", place.Dir))
}

// meet connects and returns the resident's process ID. The process is killed when the test ends.
func meet(t *testing.T, place Place) (pid int) {
	conn, err := connect(t, place)
	if err == nil {
		defer conn.Close()
		_, err = fmt.Fscanln(bufio.NewReader(conn), &pid)
	}
	if err != nil {
		t.Error(err)
		return 0
	}
	process, _ := os.FindProcess(pid)
	t.Cleanup(func() { _ = process.Kill() })
	return pid
}

func TestThirtyCallersStartOneProcess(t *testing.T) {
	place := newPlace(t, strings.Repeat("too-long-for-a-socket/", 8))
	if _, err := place.Dial(t.Context()); !errors.Is(err, ErrAbsent) {
		t.Fatalf("Dial gave %v", err)
	}
	var callers sync.WaitGroup
	for range 30 {
		callers.Go(func() { meet(t, place) })
	}
	callers.Wait()
	if starts := testrig.ReadFile(t, place.file(".starts")); starts != fmt.Sprintln(meet(t, place)) {
		t.Errorf("these processes were started: %q", starts)
	}
	if _, err := place.Claim(t.Context()); !errors.Is(err, ErrRunning) {
		t.Errorf("a second Claim gave %v", err)
	}
}

func TestTheProcessKeepsNothingOfItsStarter(t *testing.T) {
	place := newPlace(t, "home")
	testrig.Check(t, os.Mkdir(place.Dir, 0o755))
	var inherited [2]int
	testrig.Check(t, unix.Pipe(inherited[:]))
	reader := os.NewFile(uintptr(inherited[0]), "pipe")
	defer reader.Close()

	pid := meet(t, place)
	testrig.Check(t, unix.Close(inherited[1]))
	_, err := io.ReadAll(reader) // This ends only if the process does not hold the other end.
	testrig.Check(t, err)
	for name, want := range map[string]string{"cwd": "/", "fd/0": os.DevNull, "fd/1": os.DevNull, "fd/2": os.DevNull} {
		if got, err := os.Readlink(fmt.Sprintf("/proc/%d/%s", pid, name)); got != want {
			t.Errorf("its %s is %q (%v)", name, got, err)
		}
	}
	if session, err := unix.Getsid(pid); session != pid {
		t.Errorf("it is in session %d (%v)", session, err)
	}
	if stat, err := os.Stat(place.Dir); err != nil || stat.Mode().Perm() != 0o700 {
		t.Errorf("its directory is %v (%v)", stat, err)
	}
}

func TestAFailedStartSaysWhy(t *testing.T) {
	place := newPlace(t, ".")
	testrig.WriteFiles(t, place.Dir, testrig.Files{"test.broken": "the store is unreadable"})
	if _, err := connect(t, place); err == nil || !strings.Contains(err.Error(), "the store is unreadable") {
		t.Fatalf("got %v", err)
	}
}

func TestACrashIsRecordedAndHealed(t *testing.T) {
	place := newPlace(t, ".")
	first := meet(t, place)
	conn, err := place.Dial(t.Context())
	testrig.Check(t, err)
	_, err = fmt.Fscanln(bufio.NewReader(conn), new(int))
	testrig.Check(t, err)
	fmt.Fprint(conn, "asked to crash")
	testrig.Check(t, conn.Close())
	testrig.Eventually(t, "the crash", func() bool { return syscall.Kill(first, 0) != nil })
	if trace := testrig.ReadFile(t, place.file(".crash")); !strings.Contains(trace, "panic: asked to crash") {
		t.Errorf("the trace is %q", trace)
	}
	if meet(t, place) == first {
		t.Error("no new process was started")
	}
}

func TestAClaimKnowsWhenItsDirectoryIsGone(t *testing.T) {
	place := newPlace(t, "home")
	claim, err := place.Claim(t.Context())
	testrig.Check(t, err)
	defer claim.Close()
	if claim.Lost() {
		t.Fatal("a new claim is lost")
	}
	testrig.Check(t, os.RemoveAll(place.Dir))
	successor, err := place.Claim(t.Context())
	testrig.Check(t, err)
	defer successor.Close()
	if !claim.Lost() || successor.Lost() {
		t.Errorf("lost: the first %v, its successor %v", claim.Lost(), successor.Lost())
	}
}
