package wire

import "time"

// A pool's allocation runs no command. Its task reads a named pipe on the node, and ends when the last writer has closed
// that. The runner and the job's supervisor are the writers, so the kernel ties the allocation's life to the job's.

// LeaseLinger is how long a runner keeps a lease's pipe open after its last use.
const LeaseLinger = 15 * time.Second

// LeasePath is the pipe of the lease with this token, which is made of letters and digits.
func LeasePath(token string) string { return "/tmp/ck-motor-lease-" + token }

// Lease asks a runner to hold an allocation for LeaseLinger, and to say with Done that it would take a job now.
type Lease struct {
	Token string
	// Patience is how long the allocation's task may yet take to start.
	Patience time.Duration
}

func (Lease) Kind() Kind { return KindLease }
