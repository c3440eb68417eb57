//go:build unix

package state

import "os"

// keepOpen returns a reference that keeps the file's blocks alive after its
// name is gone, or nil if there is no such file.
func keepOpen(path string) *os.File {
	file, _ := os.Open(path)
	return file
}
