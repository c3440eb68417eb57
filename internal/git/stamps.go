package git

import (
	"io/fs"
	"os"
	"time"
)

// Stamps remembers the state of some files, present or absent, so that what was
// read from them can be reused for the price of one stat each. The zero value
// vouches for nothing.
type Stamps struct {
	files map[string]fs.FileInfo
	// recent is set if a file could change again without its times moving.
	recent bool
}

// Add notes the state of path. Call it before reading the file.
func (s *Stamps) Add(path string) {
	if _, ok := s.files[path]; ok {
		return
	}
	if s.files == nil {
		s.files = map[string]fs.FileInfo{}
	}
	now := time.Now()
	info, _ := os.Stat(path) // whoever reads the file reports the error
	s.files[path] = info
	if info != nil {
		grain := 20 * time.Millisecond
		if info.ModTime().Nanosecond() == 0 {
			grain = 2 * time.Second
		}
		s.recent = s.recent || now.Sub(info.ModTime()).Abs() < grain
	}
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
		if now, _ := os.Stat(path); !SameState(was, now) {
			return true
		}
	}
	return false
}

// SameState reports whether two stats, either of which may be nil for an absent
// file, show no change.
func SameState(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return os.SameFile(a, b) && a.Mode() == b.Mode() && a.Size() == b.Size() &&
		a.ModTime().Equal(b.ModTime()) && StatOf(a) == StatOf(b)
}
