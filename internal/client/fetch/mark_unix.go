//go:build unix

package fetch

import (
	"golang.org/x/sys/unix"

	"github.com/cortexkit/ck-motor/internal/tree"
)

// markName is the extended attribute that holds the ID with which a file came back.
const markName = "user.ck-motor.returned"

// mark notes that a file is a job's and not the user's, for as long as it has that ID.
func mark(path string, id tree.ID) {
	_ = unix.Lsetxattr(path, markName, id[:], 0) // without it, the file is spared as the user's
}

func marked(path string, id tree.ID) bool {
	var noted tree.ID
	_, err := unix.Lgetxattr(path, markName, noted[:])
	return err == nil && noted == id
}
