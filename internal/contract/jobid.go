package contract

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/google/uuid"
)

// NewJobID mints a UUIDv7 that carries the given time.
func NewJobID(now time.Time) string {
	id := uuid.Must(uuid.NewV7())
	binary.BigEndian.PutUint64(id[:], uint64(now.UnixMilli())<<16|uint64(binary.BigEndian.Uint16(id[6:])))
	return id.String()
}

// JobIDTime returns the time inside a job ID. It fails on anything but a lowercase, hyphenated UUID,
// so an ID that passes is safe as a file name.
func JobIDTime(jobID string) (time.Time, error) {
	id, err := uuid.Parse(jobID)
	if err != nil || id.String() != jobID {
		return time.Time{}, fmt.Errorf("%.40q is not a job ID", jobID)
	}
	return time.UnixMilli(int64(binary.BigEndian.Uint64(id[:]) >> 16)), nil
}
