//go:build !linux && !windows

package runner

import (
	"errors"
	"runtime"
)

func readMemory() (total, available uint64, err error) {
	return 0, 0, errors.New("a runner needs Linux or Windows, not " + runtime.GOOS)
}
