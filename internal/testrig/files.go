package testrig

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Files is a file tree as a literal: slash-separated paths and their content. A path that ends in a slash is
// a directory, content that begins with "#!" is executable, and content made by Symlink is a link.
type Files map[string]string

const symlinkMark = "\x00symlink\x00"

// Symlink is the content, in Files, of a link to target.
func Symlink(target string) string { return symlinkMark + target }

// WriteFiles writes files below dir, making parents. A regular file is rewritten in place; anything else
// that stands at a file's path is removed first.
func WriteFiles(t T, dir string, files Files) {
	t.Helper()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		path := filepath.Join(dir, filepath.FromSlash(name))
		if strings.HasSuffix(name, "/") {
			Check(t, os.MkdirAll(path, 0o755))
			continue
		}
		Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		Check(t, writeFile(path, files[name]))
	}
}

func writeFile(path, content string) error {
	target, isLink := strings.CutPrefix(content, symlinkMark)
	if info, err := os.Lstat(path); err == nil && (isLink || !info.Mode().IsRegular()) {
		if err := os.RemoveAll(path); err != nil {
			return err
		}
	}
	if isLink {
		return os.Symlink(target, path)
	}
	if strings.HasPrefix(content, "#!") {
		return WriteProgram(path, []byte(content))
	}
	return os.WriteFile(path, []byte(content), 0o644)
}

// WriteProgram writes an executable file that can be run at once.
func WriteProgram(path string, content []byte) error {
	// A child forked meanwhile would hold the file open for writing, and running it would be "text file busy".
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := os.WriteFile(path, content, 0o755); err != nil {
		return err
	}
	return os.Chmod(path, 0o755)
}

// ReadFile returns the content of the file at the joined path.
func ReadFile(t T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	Check(t, err)
	return string(content)
}
