//go:build !unix

package state

import "os"

// keepOpen keeps nothing: here an open file cannot be renamed over.
func keepOpen(string) *os.File { return nil }
