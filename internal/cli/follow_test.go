package cli

import (
	"os"
	"syscall"
	"testing"
	"time"
)

func TestOnlyAPromptRepeatOfASignalIsAnEcho(t *testing.T) {
	var last heardSignal
	for i, step := range []struct {
		signal os.Signal
		ms     int64
		echo   bool
	}{
		{syscall.SIGTERM, 0, false}, {syscall.SIGTERM, 1, true}, {os.Interrupt, 2, false}, {os.Interrupt, 40, true}, {os.Interrupt, 60, false},
	} {
		if got := last.echoedBy(step.signal, time.UnixMilli(step.ms)); got != step.echo {
			t.Errorf("step %d: got %v", i, got)
		}
	}
}
