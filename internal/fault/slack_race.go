//go:build race

package fault

import "time"

// Slack keeps a pause of a busy test machine from passing for a peer that does not answer.
const Slack = 20 * time.Second
