package ledger

import (
	"time"

	"github.com/cortexkit/ck-motor/internal/wire"
)

// Record is what a runner must not forget about a job. It never holds the command or its environment.
type Record struct {
	JobID     string `cbor:"1,keyasint"`
	Client    string `cbor:"2,keyasint"`
	Workspace string `cbor:"3,keyasint,omitempty"`
	// Accepted is nil for a tombstone: an ID that was ended before it was accepted.
	Accepted *wire.Accepted `cbor:"4,keyasint,omitempty"`
	// Started is stored before the command is released, so without it the command did not run.
	Started  *wire.Started  `cbor:"5,keyasint,omitempty"`
	Finished *wire.Finished `cbor:"6,keyasint,omitempty"`
	EndedMS  int64          `cbor:"7,keyasint,omitempty"`

	// The rest is what a restarted runner needs to adopt the job.
	VCPUs    uint32   `cbor:"8,keyasint,omitempty"`
	Memory   uint64   `cbor:"9,keyasint,omitempty"`
	TreeHash string   `cbor:"10,keyasint,omitempty"`
	Bytes    uint64   `cbor:"11,keyasint,omitempty"`
	Return   []string `cbor:"12,keyasint,omitempty"`
}

// Retention is how long a record is kept after the later of its job's end and the time in its ID.
const Retention = 24 * time.Hour

// formatVersion is the version of the ledger's file.
const formatVersion = 1

// header is the first record of the file.
type header struct {
	Version   int    `cbor:"1,keyasint"`
	Identity  string `cbor:"2,keyasint"`
	CreatedMS int64  `cbor:"3,keyasint"`
	// Horizons holds, for each client, the time in the newest ID whose record has expired. It is by that client's
	// own clock, so no disagreement between clocks lets a forgotten ID pass for a new one.
	Horizons map[string]int64 `cbor:"4,keyasint"`
}
