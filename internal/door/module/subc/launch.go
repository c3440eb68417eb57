package subc

import (
	"fmt"
	"os"
	"strings"
)

// Launch is what the daemon hands to a module that it starts.
type Launch struct {
	// ModuleID is the name to register under, or empty.
	ModuleID string
	// Nonce proves that this is the process the daemon started. It is a
	// secret, and empty if none was given.
	Nonce string
}

// TakeLaunch reads the launch nonce and removes every trace of the launch from
// what a child process would inherit. Call it once, before starting any.
func TakeLaunch() (Launch, error) {
	launch := Launch{ModuleID: os.Getenv("SUBC_MODULE_ID"), Nonce: os.Getenv("SUBC_LAUNCH_NONCE")}
	if pipe, ok := os.LookupEnv("SUBC_LAUNCH_NONCE_FD"); ok {
		var err error
		if launch.Nonce, err = readNonce(pipe); err != nil {
			return Launch{}, fmt.Errorf("read the launch nonce from SUBC_LAUNCH_NONCE_FD=%s: %w", pipe, err)
		}
	}
	withholdSocket(os.Getenv("SUBC_REGISTRATION_FD"))
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "SUBC_") {
			if err := os.Unsetenv(name); err != nil {
				return Launch{}, err
			}
		}
	}
	return launch, nil
}
