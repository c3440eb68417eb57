// Package testrig makes the real things that tests and benchmarks run against: git checkouts written as
// literals, a real sshd on loopback, a client machine with its own home, and a link that adds delay and faults.
//
// Of motor it imports only package shell, so any other package's tests may use it. It compiles everywhere, but
// machines and their processes work on Linux only. Helpers fail the test rather than return errors.
package testrig

import (
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

// T is what the rig needs of a test. *testing.T, *testing.B and *rapid.T all have it.
type T interface {
	Helper()
	Cleanup(func())
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Patience bounds every wait for something that is sure to happen. It is long because test machines are busy.
const Patience = 90 * time.Second

// Check fails the test at once if err is not nil.
func Check(t T, err error) {
	if err != nil {
		t.Helper()
		t.Fatalf("%v", err)
	}
}

// Eventually waits until done reports true, and fails the test if that takes longer than Patience.
func Eventually(t T, what string, done func() bool) {
	t.Helper()
	if !Within(Patience, done) {
		t.Fatalf("gave up waiting for %s", what)
	}
}

// Within polls done until it reports true or the limit has passed, and returns its last answer.
func Within(limit time.Duration, done func() bool) bool {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// Scale returns the number in the environment variable, or quick if it is unset. It sizes the long tests.
func Scale(t T, variable string, quick int) int {
	t.Helper()
	text := os.Getenv(variable)
	if text == "" {
		return quick
	}
	n, err := strconv.Atoi(text)
	if err != nil {
		t.Fatalf("%s must be a whole number: %v", variable, err)
	}
	return n
}

// TempDir returns a new directory that goes when the test ends, unreadable parts included. Unlike that of
// testing.T, its path is canonical, short enough for sockets, and open to the runner's account.
func TempDir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "rig")
	Check(t, err)
	t.Cleanup(func() {
		if err := RemoveAll(dir); err != nil {
			t.Errorf("removing a test directory: %v", err)
		}
	})
	Check(t, os.Chmod(dir, 0o755))
	canonical, err := filepath.EvalSymlinks(dir)
	Check(t, err)
	return canonical
}

// RemoveAll is os.RemoveAll that also removes directories whose mode forbids it.
func RemoveAll(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(dir)
}
