//go:build !unix

package subc

import (
	"errors"
	"io/fs"
)

var errPlatform = errors.New("the CortexKit daemon is supported on Linux and macOS only")

func checkPrivate(fs.FileInfo) error { return errPlatform }

func readNonce(string) (string, error) { return "", errPlatform }

func withholdSocket(string) {}
