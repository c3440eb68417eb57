//go:build !race

package fault

import "time"

// Slack is added to each short limit whose passing is a failure. It is zero except under the race detector, whose
// builds are slow and run on busy machines.
const Slack time.Duration = 0
