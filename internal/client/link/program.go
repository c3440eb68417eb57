package link

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/build"
	"github.com/cortexkit/ck-motor/internal/contract"
)

// crossBuildTimeout bounds a build of the runner from source.
const crossBuildTimeout = 10 * time.Minute

// platform is a system and a processor, as Go names those that a runner can have.
type platform struct{ os, arch string }

// parsePlatform reads the output of `uname -sm`, or "Windows" and %PROCESSOR_ARCHITECTURE%.
func parsePlatform(text string) platform {
	system, processor, _ := strings.Cut(strings.ToLower(text), " ")
	switch processor {
	case "x86_64":
		processor = "amd64"
	case "aarch64":
		processor = "arm64"
	}
	return platform{system, processor}
}

func (p platform) String() string { return p.os + "/" + p.arch }

func (p platform) supported() bool {
	return (p.os == "linux" || p.os == "windows") && (p.arch == "amd64" || p.arch == "arm64")
}

// fileName is that of the platform's runner in a release.
func (p platform) fileName() string {
	if p.os == "windows" {
		return "ck-motor-windows-" + p.arch + ".exe"
	}
	return "ck-motor-" + p.os + "-" + p.arch
}

// findProgram returns the path of this build for a platform: this very program, or the one released beside it, or
// one built now from its source. The caller calls cleanUp when it has read it.
func (d *dialer) findProgram(ctx context.Context, target platform, report func(string)) (path string, cleanUp func(), err error) {
	if !target.supported() {
		e := d.permanent(StageInstall, fmt.Errorf("there is no runner for %q", target.String()),
			"A runner needs Linux, or Windows with cmd or PowerShell as its SSH shell, on amd64 or arm64.")
		e.Reason = contract.PlatformUnsupported
		return "", nil, e
	}
	if target == (platform{runtime.GOOS, runtime.GOARCH}) {
		return build.Image(), func() {}, nil
	}
	self, err := os.Executable()
	if err == nil {
		self, err = filepath.EvalSymlinks(self)
	}
	if err != nil {
		return "", nil, d.permanent(StageInstall, err, "Run `ck-motor service stop` and try again.")
	}
	beside := filepath.Join(filepath.Dir(self), "runners", target.fileName())
	for _, path := range []string{beside, filepath.Join(filepath.Dir(self), "..", "lib", "ck-motor", "runners", target.fileName())} {
		if _, err := os.Stat(path); err == nil {
			return path, func() {}, nil
		}
	}

	report("building the runner for " + target.String())
	dir, err := os.MkdirTemp("", "ck-motor-build-")
	if err != nil {
		return "", nil, d.permanent(StageInstall, err, "")
	}
	path, cleanUp = filepath.Join(dir, target.fileName()), func() { _ = os.RemoveAll(dir) }
	if err := d.crossBuild(ctx, target, path); err != nil {
		cleanUp()
		return "", nil, d.permanent(StageInstall, fmt.Errorf("no build of the runner for %s is at hand: %w", target, err),
			"Install ck-motor from a release archive, which carries one, or put one at "+beside+".")
	}
	return path, cleanUp, nil
}

// crossBuild builds the source that this program was built from, where the compiler saw it.
func (d *dialer) crossBuild(ctx context.Context, target platform, output string) error {
	_, thisFile, _, _ := runtime.Caller(0)
	source := strings.TrimSuffix(thisFile, "/internal/client/link/program.go")
	if _, err := os.Stat(filepath.Join(source, "go.mod")); err != nil || !filepath.IsAbs(source) {
		return errors.New("this program's source is not on this machine")
	}
	if err := unchangedSince(source, build.Image()); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, crossBuildTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-ldflags", "-s -w "+d.build.LinkerFlags(), "-o", output, "./cmd/ck-motor")
	cmd.Dir = source
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+target.os, "GOARCH="+target.arch)
	var complaint tail
	cmd.Stderr, cmd.WaitDelay = &complaint, exitGrace
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("build it in %s: %w %s", source, err, complaint.String())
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
