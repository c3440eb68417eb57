//go:build unix

package fetch

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// markName is the extended attribute that holds a mark.
const markName = "user.ck-motor.returned"

func (m mark) write(path string) {
	data, _ := binary.Append(nil, binary.BigEndian, m) // It has a fixed size.
	_ = unix.Lsetxattr(path, markName, data, 0)        // Without it, the file is spared as the user's.
}

// readMark returns the zero mark for a file that has none.
func readMark(path string) (m mark) {
	data := make([]byte, binary.Size(m))
	if _, err := unix.Lgetxattr(path, markName, data); err == nil {
		_, _ = binary.Decode(data, binary.BigEndian, &m)
	}
	return m
}
