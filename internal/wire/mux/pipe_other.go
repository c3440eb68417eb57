//go:build !linux

package mux

import "os"

// Widen does nothing: only Linux can resize a pipe.
func Widen(*os.File) {}
