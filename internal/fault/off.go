//go:build !faults

package fault

import "time"

// At marks a named step. In a test build it may kill the process or return the error of a full disk.
func At(string) error { return nil }

// Now is the wall clock, for times that are stored or compared. A test build may skew it.
func Now() time.Time { return time.Now() }

// Env is what to add to a cleared environment so that a child motor process has the same faults.
func Env() []string { return nil }
