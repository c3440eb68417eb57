package testrig

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Vectors returns the contents, by base name, of the upstream test vectors that
// match a pattern. They are not part of this repository: they are read from
// shared/vectors beside its root, and the test is skipped if that is absent.
func Vectors(t testing.TB, pattern string) map[string][]byte {
	t.Helper()
	goMod := Output(t, exec.Command("go", "env", "GOMOD"))
	dir := filepath.Join(filepath.Dir(goMod), "..", "shared", "vectors")
	if _, err := os.Stat(dir); err != nil {
		t.Skipf("no upstream vectors: %v", err)
	}
	paths, err := filepath.Glob(filepath.Join(dir, pattern))
	if len(paths) == 0 {
		t.Fatalf("no vector matches %s: %v", pattern, err)
	}
	vectors := map[string][]byte{}
	for _, path := range paths {
		vectors[filepath.Base(path)] = []byte(ReadFile(t, path))
	}
	return vectors
}
