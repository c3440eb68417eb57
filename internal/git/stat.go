package git

import (
	"time"

	"github.com/cortexkit/ck-motor/internal/tree/disk"
)

// Stat is what an index records of a file to tell that it has not changed,
// each number cut to 32 bits. The zero value makes git compare content.
type Stat struct {
	ChangeSec, ChangeNano uint32
	ModifySec, ModifyNano uint32
	Inode, Size           uint32
}

// StatOf is the Stat that git would record for a file.
func StatOf(s disk.Stamp) Stat {
	const second = int64(time.Second)
	return Stat{
		uint32(s.Changed / second), uint32(s.Changed % second),
		uint32(s.Modified / second), uint32(s.Modified % second),
		uint32(s.Inode), uint32(s.Size),
	}
}
