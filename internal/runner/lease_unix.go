//go:build unix

package runner

import "syscall"

// leaseFlags make the open of a pipe that nobody reads fail at once.
const leaseFlags = syscall.O_NONBLOCK | syscall.O_NOFOLLOW
