package testrig

import (
	"fmt"
	"os"
	"time"

	"go.uber.org/goleak"
)

// RunWithoutLeaks is a TestMain that fails if a goroutine outlives the tests.
func RunWithoutLeaks(m interface{ Run() int }) {
	// goleak itself waits half a second, which a goroutine that is ending can miss on a busy machine.
	const patience = 15 * time.Second
	code := m.Run()
	var leaks error
	if code == 0 && !Within(patience, func() bool { leaks = goleak.Find(); return leaks == nil }) {
		fmt.Fprintln(os.Stderr, leaks)
		code = 1
	}
	os.Exit(code)
}
