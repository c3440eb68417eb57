//go:build !unix

package daemon

import "io/fs"

func inode(fs.FileInfo) uint64 { return 0 }
