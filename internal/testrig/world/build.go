package world

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

// Variant is a way to build the binary. The zero value is the build that users get.
type Variant struct {
	Faults bool // with the steps of package fault
	Race   bool
}

// Source returns the root of motor's source, which must hold the current directory.
func Source() (string, error) {
	out, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("finding motor's source: %w", err)
	}
	return filepath.Dir(strings.TrimSpace(string(out))), nil
}

// Build builds ck-motor into a new directory below dir and returns its path. It keeps the last build of each
// variant under .tools, so that go can skip linking when nothing has changed.
func Build(dir string, variant Variant) (string, error) {
	source, err := Source()
	if err != nil {
		return "", err
	}
	name, cgo, args := "plain", "0", []string{"build", "-ldflags=-s -w"}
	if variant.Faults {
		name, args = "faults", append(args, "-tags=faults")
	}
	if variant.Race {
		name, cgo, args = name+"-race", "1", append(args, "-race")
	}
	kept, binary := filepath.Join(source, ".tools", "build", name), filepath.Join(dir, name, "ck-motor")
	for _, path := range []string{kept, binary} {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return "", err
		}
	}
	lock := flock.New(kept + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	cmd := exec.Command("go", append(args, "-o", kept, "./cmd/ck-motor")...)
	cmd.Dir, cmd.Env = source, append(os.Environ(), "CGO_ENABLED="+cgo)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building ck-motor: %w\n%s", err, out)
	}
	content, err := os.ReadFile(kept)
	if err != nil {
		return "", err
	}
	return binary, testrig.WriteProgram(binary, content)
}
