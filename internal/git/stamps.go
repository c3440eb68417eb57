package git

import (
	"io/fs"
	"os"
	"time"

	"github.com/cortexkit/ck-motor/internal/tree/disk"
)

// Stamps remembers the state of some files, present or absent, so that what was
// read from them can be reused for the price of one stat each. The zero value
// vouches for nothing.
type Stamps struct {
	files map[string]disk.Stat
	// recent is set if a file could change again without its times moving.
	recent bool
}

// Add notes the state of path. Call it before reading the file.
func (s *Stamps) Add(path string) {
	if _, ok := s.files[path]; ok {
		return
	}
	if s.files == nil {
		s.files = map[string]disk.Stat{}
	}
	now := time.Now()
	s.files[path] = statOrZero(path)
	s.recent = s.recent || s.files[path].Kind != 0 && !s.files[path].Settled(now, true)
}

// statOrZero leaves the error to whoever reads the file.
func statOrZero(path string) disk.Stat {
	stat, err := disk.StatPath(path)
	if err != nil {
		return disk.Stat{}
	}
	return stat
}

// ReadFile notes the state of path and reads it.
func (s *Stamps) ReadFile(path string) ([]byte, error) {
	s.Add(path)
	return os.ReadFile(path)
}

// ReadDir notes the state of the directory at path and lists it.
func (s *Stamps) ReadDir(path string) ([]fs.DirEntry, error) {
	s.Add(path)
	return os.ReadDir(path)
}

// Current reports whether every file is surely as it was.
func (s *Stamps) Current() bool {
	return s.files != nil && !s.recent && !s.Moved()
}

// Moved reports whether some file is surely not as it was.
func (s *Stamps) Moved() bool {
	for path, was := range s.files {
		if statOrZero(path) != was {
			return true
		}
	}
	return false
}
