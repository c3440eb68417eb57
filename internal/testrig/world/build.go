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

// name tells the variants' files apart.
func (v Variant) name() string {
	name := "plain"
	if v.Faults {
		name = "faults"
	}
	if v.Race {
		name += "-race"
	}
	return name
}

// Build builds ck-motor into a new directory below dir and returns its path.
func Build(dir string, variant Variant) (string, error) {
	binary := filepath.Join(dir, variant.name(), "ck-motor")
	return binary, provide(binary, variant)
}

// provide builds the program under cmd that path is named after, unless path exists. It keeps the last build of each
// program and variant under .tools, so that go can skip linking when nothing has changed.
func provide(path string, variant Variant) error {
	source, err := Source()
	if err != nil {
		return err
	}
	cgo, args := "0", []string{"build", "-ldflags=-s -w"}
	if variant.Faults {
		args = append(args, "-tags=faults")
	}
	if variant.Race {
		cgo, args = "1", append(args, "-race")
	}
	program := filepath.Base(path)
	kept := filepath.Join(source, ".tools", "build", program+"-"+variant.name())
	for _, path := range []string{kept, path} {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
	}
	lock := flock.New(kept + ".lock")
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	cmd := exec.Command("go", append(args, "-o", kept, "./cmd/"+program)...)
	cmd.Dir, cmd.Env = source, append(os.Environ(), "CGO_ENABLED="+cgo)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building %s: %w\n%s", program, err, out)
	}
	content, err := os.ReadFile(kept)
	if err != nil {
		return err
	}
	return testrig.WriteProgram(path, content)
}
