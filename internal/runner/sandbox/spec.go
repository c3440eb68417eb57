// Package sandbox confines a job. It decides what a job may see (a Plan) and,
// on Linux, builds that view out of user, mount, PID, IPC and network
// namespaces. If any step fails there is no sandbox, and nothing runs.
package sandbox

// Spec is what one job's sandbox holds besides the system and the account's
// toolchains, which every sandbox has.
type Spec struct {
	// Mounts are made from the outermost target inward, whatever their order.
	Mounts []Mount
	// Home is the host directory that the job gets as its writable HOME.
	Home string
	// Network lets the job reach public addresses.
	Network bool
}

// Mount shows the host's file or directory Source at Target. Both are absolute.
type Mount struct {
	Source, Target string
	Writable       bool
}
