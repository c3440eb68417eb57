// Package broker carries calls to Nomad through a companion program, so that ck-motor itself neither links Nomad's API
// nor pays for its initialization. The companion keeps nothing but connections, and every call may be repeated, so its
// death costs only a new start. Calls and replies are lines of JSON on its stdin and stdout, and it leaves when stdin ends.
package broker

import (
	"os"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/config"
)

// Program is the companion's name.
const Program = "ck-motor-nomad"

// greeting is the companion's first line. Its number changes with any message.
const greeting = Program + " 1\n"

// HostKey is the key in a node's metadata that holds its SSH destination.
const HostKey = "motor_ssh"

// Op is what a Call asks for.
type Op string

// The operations.
const (
	// Reserve registers Job to make the Reservation, and gives Nomad's first verdict: Blocked, or nothing if it found a node.
	Reserve Op = "reserve"
	// Await waits until Job has an allocation, and gives its node's ID in Node.
	Await Op = "await"
	// Release ends Job, whether it has an allocation, waits for one or does not exist.
	Release Op = "release"
	// Read gives the Node whose ID is NodeID.
	Read Op = "read"
	// List gives the pool's Nodes with their IDs, names and sizes only.
	List Op = "list"
)

// Call is one request to a pool's Nomad.
type Call struct {
	Op   Op
	Pool config.Pool
	// Env holds the NOMAD_ variables that apply, as NAME=value.
	Env []string

	Job         string       `json:",omitempty"`
	Reservation *Reservation `json:",omitempty"`
	NodeID      string       `json:",omitempty"`
}

// Variables returns this process's NOMAD_ variables.
func Variables() []string {
	return slices.DeleteFunc(os.Environ(), func(pair string) bool { return !strings.HasPrefix(pair, "NOMAD_") })
}

// Reservation is one raw_exec task with its cores and memory.
type Reservation struct {
	Command          []string
	Cores, MemoryMiB int
	// The task goes to one of the nodes in Among, or to any if that is empty, but to none in Avoid.
	Among, Avoid []string
}

// Reply holds what the Call's Op gives.
type Reply struct {
	Blocked *Blocked `json:",omitempty"`
	Node    Node     `json:",omitzero"`
	Nodes   []Node   `json:",omitempty"`
}

// Blocked says why Nomad found no node.
type Blocked struct {
	// Full says that some node would do but for its load or a quota.
	Full bool
	// Constraints are those that ruled nodes out.
	Constraints []string
}

// Node is what Nomad knows of a machine.
type Node struct {
	ID, Name string
	// Host is the value of HostKey, unchecked.
	Host string
	// Closed says why it takes no new work, or is empty.
	Closed string
	// Down says that Nomad has lost touch with it.
	Down             bool
	Cores, MemoryMiB int
	// Revision changes with every change of the node.
	Revision uint64
}

// Error is a call's failure at Nomad or on the way there.
type Error struct {
	Text string
	// Denied says that Nomad's ACLs refused the call.
	Denied bool
}

func (e *Error) Error() string { return e.Text }

// request is a line to the companion. Without a Call it withdraws the earlier one with its ID.
type request struct {
	ID   uint64
	Call *Call
}

// response is a line from the companion.
type response struct {
	ID    uint64
	Reply Reply
	Error *Error
}
