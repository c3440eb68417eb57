package resident

import (
	"os"
	"os/exec"
	"runtime"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

func TestMemoryOfABurstIsGivenBack(t *testing.T) {
	const child = "MOTOR_TEST_BURST"
	if os.Getenv(child) == "" { // the tuning cannot be undone
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), child+"=1", "GOGC=")
		testrig.Output(t, cmd)
		return
	}
	KeepMemoryLow()
	kept, burst := make([]byte, 48<<20), make([]byte, 256<<20)
	runtime.KeepAlive(burst)
	runtime.GC()
	testrig.Eventually(t, "the heap to shrink", func() bool {
		live, held := heapSizes()
		return live >= 48<<20 && held < 80<<20
	})
	runtime.KeepAlive(kept)
}
