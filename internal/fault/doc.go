// Package fault marks the places where tests crash a process, fill its disk or move its clock.
// Without the build tag "faults" it does nothing and costs nothing.
//
// With the tag, a process obeys the files in the directory that $CK_MOTOR_FAULTS names:
//
//	seen        At appends a line: the step, path-escaped, the process ID and its count of goroutines
//	armed.STEP  holds an Action, done once by the first process to reach STEP, which renames it fired.STEP
//	full        while it exists, every step fails as on a full disk
//	clock       holds a duration that Now adds
package fault

// Variable names the directory of control files.
const Variable = "CK_MOTOR_FAULTS"

// Action is what happens at an armed step.
type Action string

// The actions.
const (
	Crash    Action = "crash" // the process dies at once
	DiskFull Action = "full"  // the step fails with ENOSPC
	Hold     Action = "hold"  // the step waits until its fired file is removed
)
