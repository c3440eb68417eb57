//go:build !faults

// Package fault marks the places where tests crash a process, fill its disk or move its clock.
// Without the build tag "faults" it does nothing and costs nothing.
package fault

import "time"

// At marks a named step. In a test build it may kill the process or return the error of a full disk.
func At(string) error { return nil }

// Now is the wall clock, for times that are stored or compared. A test build may skew it.
func Now() time.Time { return time.Now() }
