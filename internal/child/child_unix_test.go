//go:build unix

package child

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

func TestAProcessLeftBehindDelaysNothing(t *testing.T) {
	// The cat keeps both outputs open until the test ends.
	held, release, err := os.Pipe()
	testrig.Check(t, err)
	defer func() { _, _ = held.Close(), release.Close() }()
	cmd := exec.Command("sh", "-c", "cat <&3 & head -c 300000 /dev/zero; echo why >&2; exit 3")
	var stderr strings.Builder
	cmd.ExtraFiles, cmd.Stderr = []*os.File{held}, &stderr
	out, err := Output(cmd)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 3 || len(out) != 300000 || stderr.String() != "why\n" {
		t.Errorf("got %d bytes, %q and %v", len(out), stderr.String(), err)
	}
}

func TestOutputNotYetReadAtTheExitIsKept(t *testing.T) {
	ours, theirs, err := os.Pipe()
	testrig.Check(t, err)
	want := bytes.Repeat([]byte("late"), 4000)
	_, err = theirs.Write(want)
	testrig.Check(t, err)
	// A copy that was starved until its deadline.
	var got bytes.Buffer
	starved := &tap{ours: ours, theirs: theirs, to: &got, copied: make(chan error, 1)}
	starved.copied <- os.ErrDeadlineExceeded
	if err := starved.finish(); err != nil || !bytes.Equal(got.Bytes(), want) {
		t.Errorf("got %d of %d bytes: %v", got.Len(), len(want), err)
	}
}

func TestAProgramThatIsMissingIsNamed(t *testing.T) {
	if _, err := Output(exec.Command("no-such-program")); !errors.Is(err, exec.ErrNotFound) {
		t.Errorf("got %v", err)
	}
}
