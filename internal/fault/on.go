//go:build faults

package fault

import (
	"fmt"
	"net/url"
	"os"
	"runtime"
	"syscall"
	"time"
)

// control is opened at start-up, so that it stays in reach inside a sandbox. It is nil if none is named.
var control, _ = os.OpenRoot(os.Getenv(Variable))

// At marks a named step, where it does what the control files ask.
func At(step string) error {
	if control == nil {
		return nil
	}
	name := url.PathEscape(step)
	if seen, err := control.OpenFile("seen", os.O_WRONLY|os.O_APPEND, 0); err == nil {
		_, _ = fmt.Fprintln(seen, name, os.Getpid(), runtime.NumGoroutine())
		_ = seen.Close()
	}
	full := exists("full")
	if action, err := control.ReadFile("armed." + name); err == nil && control.Rename("armed."+name, "fired."+name) == nil {
		switch Action(action) {
		case Crash:
			crash()
		case DiskFull:
			full = true
		case Hold:
			for exists("fired." + name) {
				time.Sleep(2 * time.Millisecond)
			}
		}
	}
	if full {
		return fmt.Errorf("%s: %w", step, syscall.ENOSPC)
	}
	return nil
}

func exists(name string) bool {
	_, err := control.Stat(name)
	return err == nil
}

func crash() {
	if self, err := os.FindProcess(os.Getpid()); err == nil {
		_ = self.Kill()
	}
	os.Exit(137) // the first process of a PID namespace is deaf to its own SIGKILL
}

// Now is the wall clock, skewed as the control files ask.
func Now() time.Time {
	if control == nil {
		return time.Now()
	}
	text, _ := control.ReadFile("clock")
	skew, _ := time.ParseDuration(string(text))
	// A real jump moves only the wall clock, so the monotonic reading must not move with it.
	return time.Now().Round(0).Add(skew)
}

// Env is what to add to a cleared environment so that a child motor process has the same faults.
func Env() []string { return []string{Variable + "=" + os.Getenv(Variable)} }
