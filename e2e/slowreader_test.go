package e2e

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

// TestSlowReaderGetsEveryByte prints more than a runner keeps of a job's output, to a reader that pauses.
func TestSlowReaderGetsEveryByte(t *testing.T) {
	t.Parallel()
	const memoryLimit = 100 << 20
	// The job prints numbered copies of a block that does not compress, so a lost or repeated part shows.
	blocks := testrig.Scale(t, "MOTOR_OUTPUT_MIB", 320) / 8
	block := make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(block)
	w := newReleaseWorld(t, world.Options{})
	w.Write(testrig.Files{"block": string(block)})
	gate := w.NewGate()

	reader, writer, err := os.Pipe()
	testrig.Check(t, err)
	defer reader.Close()
	cmd := w.RunCommand(fmt.Sprintf("for i in $(seq %d); do printf %%08d $i; cat block; done; %s; exit 7", blocks, gate.Wait))
	cmd.Stdout = writer
	call := w.Launch(cmd)
	testrig.Check(t, writer.Close())

	got := make([]byte, 8+len(block))
	for i := 1; i <= blocks; i++ {
		pause := 20 * time.Millisecond
		if i%128 == 2 {
			pause = 3 * time.Second // long enough for a job that is not held back to run far ahead
		}
		time.Sleep(pause)
		testrig.Check(t, reader.SetReadDeadline(time.Now().Add(testrig.Patience)))
		if _, err := io.ReadFull(reader, got); err != nil {
			t.Fatalf("block %d: %v\n%s", i, err, call.Stderr())
		}
		if string(got[:8]) != fmt.Sprintf("%08d", i) || !bytes.Equal(got[8:], block) {
			t.Fatalf("block %d is wrong; it begins %q", i, got[:8])
		}
	}

	peaks := map[world.Role]int64{}
	for _, p := range w.Processes() {
		role := world.RoleOf(p)
		peaks[role] = max(peaks[role], p.PeakMemory())
	}
	for _, role := range []world.Role{world.CommandLine, world.Service, world.Connector, world.Runner, world.Supervisor} {
		t.Logf("%s: peak %d MiB", role, peaks[role]>>20)
		if peaks[role] >= memoryLimit || peaks[role] == 0 && role != world.Connector {
			t.Errorf("%s: peak memory is %d bytes", role, peaks[role])
		}
	}
	gate.Open()
	call.Wait().Expect(7)
	if rest, err := io.ReadAll(reader); len(rest) > 0 || err != nil {
		t.Errorf("after the end came %d bytes, and %v", len(rest), err)
	}
}
