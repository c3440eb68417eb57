package runner

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// memoryStatus is MEMORYSTATUSEX.
type memoryStatus struct {
	length, _        uint32
	total, available uint64
	_                [5]uint64
}

// readMemory returns the machine's memory, and how much of it new work could have without paging.
func readMemory() (total, available uint64, err error) {
	status := memoryStatus{length: uint32(unsafe.Sizeof(memoryStatus{}))}
	if ok, _, err := windows.NewLazySystemDLL("kernel32.dll").NewProc("GlobalMemoryStatusEx").Call(uintptr(unsafe.Pointer(&status))); ok == 0 {
		return 0, 0, err
	}
	return status.total, status.available, nil
}
