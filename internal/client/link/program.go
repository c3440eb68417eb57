package link

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/cortexkit/ck-motor/internal/build"
)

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

// staticProgram returns the path of a static build of this source for a platform: the one released beside this
// program, or one built now. The caller calls cleanUp when it has read it.
func (d *dialer) staticProgram(ctx context.Context, target platform, report func(string)) (path string, cleanUp func(), err error) {
	beside := filepath.Join("runners", target.fileName())
	if path, ok := build.Installed(beside); ok {
		return path, func() {}, nil
	}

	report("building the runner for " + target.String())
	dir, err := os.MkdirTemp("", "ck-motor-build-")
	if err != nil {
		return "", nil, d.permanent(StageInstall, err, "")
	}
	path, cleanUp = filepath.Join(dir, target.fileName()), func() { _ = os.RemoveAll(dir) }
	if err := d.build.Compile(ctx, "./cmd/ck-motor", target.os, target.arch, path); err != nil {
		cleanUp()
		return "", nil, d.permanent(StageInstall, fmt.Errorf("no build of the runner for %s is at hand: %w", target, err),
			"Install ck-motor from a release archive, which carries one, or put one at "+beside+" in the directory of ck-motor.")
	}
	return path, cleanUp, nil
}
