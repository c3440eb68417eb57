package runner

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

// readMemory returns the machine's memory, and how much of it new work could have without swapping.
func readMemory() (total, available uint64, err error) {
	text, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return 0, 0, err
	}
	field := func(name string, into *uint64) error {
		_, rest, _ := strings.Cut(string(text), name)
		_, err := fmt.Sscan(rest, into)
		return err
	}
	err = errors.Join(field("MemTotal:", &total), field("MemAvailable:", &available))
	return total << 10, available << 10, err
}
