package e2e

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

// TestOwnTestsThroughMotor runs unit tests of motor as a job, offline, with the runner account's Go and modules.
func TestOwnTestsThroughMotor(t *testing.T) {
	t.Parallel()
	packages := cmp.Or(os.Getenv("MOTOR_SELF_PACKAGES"), "./internal/runner/schedule ./internal/shell")
	source, err := world.Source()
	testrig.Check(t, err)
	inSource := func(name string, args ...string) string {
		cmd := exec.Command(name, args...)
		cmd.Dir = source
		return testrig.Output(t, cmd)
	}

	goBin := filepath.Join(inSource("go", "env", "GOROOT"), "bin")
	w := newWorld(t, world.Options{Server: testrig.ServerOptions{Files: testrig.Files{
		".profile": "PATH=" + testrig.Quote(goBin) + ":$PATH\n",
	}}})
	inSource("cp", "-R", "go.mod", "go.sum", "cmd", "internal", w.Dir)
	w.Commit("motor")

	// The account has downloaded the modules before, which here means a copy of the ones that this test was built from.
	cache := inSource("go", "env", "GOMODCACHE")
	list := append([]string{"list", "-deps", "-test", "-f", "{{with .Module}}{{if not .Main}}{{.Dir}} {{.GoMod}}{{end}}{{end}}"}, strings.Fields(packages)...)
	modules := w.Runner.Path("go/pkg/mod")
	copied := map[string]bool{}
	for path := range strings.FieldsSeq(inSource("go", list...)) {
		if strings.HasSuffix(path, ".mod") {
			path = filepath.Dir(path)
		}
		if !copied[path] {
			copied[path] = true
			testrig.Check(t, os.CopyFS(filepath.Join(modules, strings.TrimPrefix(path, cache)), os.DirFS(path)))
		}
	}
	w.Runner.Write(testrig.Files{".config/go/env": "GOPROXY=off\n"})
	w.Runner.Own(w.Runner.Home)

	script := "CGO_ENABLED=0 go test -vet=off " + packages
	cold := w.Start(script).WaitFor(20 * time.Minute).OK()
	warm := w.Run(script).OK()
	passed := strings.Count("\n"+cold.Stdout, "\nok ")
	if passed == 0 || strings.Contains(cold.Stdout, "(cached)") || strings.Count(warm.Stdout, "(cached)") != passed {
		t.Errorf("want each package run the first time and cached the second; got\n%s\n%s", cold.Stdout, warm.Stdout)
	}
	t.Logf("%d packages: %d ms cold, %d ms warm", passed, cold.Terminal.WallMS, warm.Terminal.WallMS)
}
