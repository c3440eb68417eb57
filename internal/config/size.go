package config

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Size is a number of bytes. Its text is a number with an optional unit: K, M, G and T, alone
// or followed by "iB", are powers of 1024, as in docker and systemd; KB, MB, GB and TB are powers of 1000.
type Size int64

// Binary units.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

// ParseSize reads text such as "512M", "1.5 GiB" or "1048576".
func ParseSize(text string) (Size, error) {
	trimmed := strings.TrimSpace(text)
	unit := strings.TrimLeft(trimmed, "0123456789.")
	number, err := strconv.ParseFloat(strings.TrimSuffix(trimmed, unit), 64)
	scale := unitScale(strings.ToUpper(strings.TrimSpace(unit)))
	if err != nil || scale == 0 || number*scale >= math.MaxInt64 {
		return 0, fmt.Errorf("%q is not a size; write it like 512MiB or 4GiB", text)
	}
	return Size(number * scale), nil
}

// MemoryClaims says what ParseMemory takes.
const MemoryClaims = "a size of at least 1M, such as 512M or 4G"

// ParseMemory reads a job's claim of memory.
func ParseMemory(text string) (bytes uint64, ok bool) {
	size, err := ParseSize(text)
	return uint64(size), err == nil && size >= MiB
}

// unitScale returns 0 for an unknown unit.
func unitScale(unit string) float64 {
	if unit == "" || unit == "B" {
		return 1
	}
	power := float64(strings.IndexByte("KMGT", unit[0]) + 1)
	switch {
	case power == 0:
		return 0
	case unit[1:] == "B":
		return math.Pow(1000, power)
	case unit[1:] == "" || unit[1:] == "I" || unit[1:] == "IB":
		return math.Pow(1024, power)
	}
	return 0
}

// String rounds the size for people, as in "1.5 GiB".
func (s Size) String() string {
	if s < KiB {
		return strconv.FormatInt(int64(s), 10) + " B"
	}
	value, unit := float64(s)/1024, 0
	for ; value >= 1024 && unit < 3; unit++ {
		value /= 1024
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + " " + "KMGT"[unit:unit+1] + "iB"
}

// UnmarshalJSON accepts a count of bytes or a string for ParseSize.
func (s *Size) UnmarshalJSON(data []byte) error {
	var text string
	if json.Unmarshal(data, &text) != nil {
		text = string(data)
	}
	size, err := ParseSize(text)
	*s = size
	return err
}
