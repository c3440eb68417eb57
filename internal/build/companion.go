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

	"github.com/gofrs/flock"

	"github.com/cortexkit/ck-motor/internal/child"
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

// Companion returns the path of another of motor's programs, which holds a library that this one must not pay for:
// the one that is Installed, or else, after a call of building, one that Compile keeps in the user's cache.
func (i Info) Companion(ctx context.Context, name string, building func()) (string, error) {
	if path, ok := Installed(name); ok {
		return path, nil
	}
	building()
	path, err := i.compileIntoCache(ctx, name)
	if err != nil {
		self, _ := os.Executable() // only for the message
		return "", fmt.Errorf("%s is not beside %s, and cannot be built: %w; install all of motor's programs, "+
			"from a release archive or with `go install ./cmd/...`", name, self, err)
	}
	return path, nil
}

// compileIntoCache keeps one build of a program. go does next to nothing when that is up to date.
func (i Info) compileIntoCache(ctx context.Context, name string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(cache, "ck-motor", name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	return path, errors.Join(i.Compile(ctx, "./cmd/"+name, runtime.GOOS, runtime.GOARCH, path), lock.Close())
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
	var said strings.Builder
	cmd.Dir, cmd.Stderr = source, &said
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+goos, "GOARCH="+goarch)
	if _, err := child.Output(cmd); err != nil {
		return fmt.Errorf("go build in %s: %w %.400s", source, err, said.String())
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
