package build

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"
)

// compileTimeout bounds Compile.
const compileTimeout = 10 * time.Minute

// LinksLibc reports whether this program was built with cgo, so that it starts only where a C library like the
// builder's is installed.
func LinksLibc() bool {
	recorded, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(recorded.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "1"})
}

// Installed finds a file that was released with this program: in the program's own directory, as in an archive, or
// else in ../lib/ck-motor from there, as in a system package.
func Installed(relative string) (path string, ok bool) {
	self, err := os.Executable()
	if err != nil {
		return "", false
	}
	// The program's own file may be gone by now, and its directory still right.
	if resolved, err := filepath.EvalSymlinks(self); err == nil {
		self = resolved
	}
	for _, dir := range []string{".", "../lib/ck-motor"} {
		path := filepath.Join(filepath.Dir(self), dir, relative)
		if _, err := os.Stat(path); err == nil {
			return path, true
		}
	}
	return "", false
}

// Compile builds a main package, such as "./cmd/ck-motor", from the source that this program was built from, so that
// it reports i's version. It needs Go, and that source unchanged in the place where the compiler saw it.
func (i Info) Compile(ctx context.Context, pkg, goos, goarch, output string) error {
	_, thisFile, _, _ := runtime.Caller(0)
	source := filepath.Dir(filepath.Dir(filepath.Dir(thisFile)))
	if _, err := os.Stat(filepath.Join(source, "go.mod")); err != nil || !filepath.IsAbs(source) {
		return errors.New("this program's source is not on this machine")
	}
	if err := unchangedSince(source, Image()); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, compileTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-ldflags", "-s -w "+i.LinkerFlags(), "-o", output, pkg)
	cmd.Dir, cmd.WaitDelay = source, time.Second
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+goos, "GOARCH="+goarch)
	if said, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("go build in %s: %w %.400s", source, err, said)
	}
	return nil
}

// unchangedSince fails if the source was edited after program was built, since a build of it would then claim a
// version that it is not.
func unchangedSince(source, program string) error {
	built, err := os.Stat(program)
	if err != nil {
		return err
	}
	return filepath.WalkDir(filepath.Join(source, "internal"), func(path string, entry os.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
			return err
		}
		info, err := entry.Info()
		if err == nil && info.ModTime().After(built.ModTime()) {
			return fmt.Errorf("%s has changed since this program was built; build it again", path)
		}
		return err
	})
}
