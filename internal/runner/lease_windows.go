package runner

// A pool has no Windows nodes.
const leaseFlags = 0
