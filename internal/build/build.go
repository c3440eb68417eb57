// Package build says which build of motor is running, and which of two builds
// is newer. Neither answer reads or hashes the executable.
package build

import (
	"cmp"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"golang.org/x/mod/semver"
)

// A release sets these with the linker's -X flag. Without them the values
// come from what the go command recorded.
var version, commit string

// development is the version of a build that has no record of its source.
const development = "devel"

// Info identifies a build. Builds of one release for different platforms have
// equal Infos, and == tells whether two Infos name the same build.
type Info struct {
	// Version is a semantic version with its leading "v", or "devel".
	Version string `json:"version"`
	// Commit is the source's git commit, or empty if that is not known.
	Commit string `json:"commit,omitempty"`
	// Stamp tells apart builds that Version does not: those of edited or
	// unversioned source. It is the executable's modification time in Unix
	// seconds, which installation preserves. Other builds have 0.
	Stamp int64 `json:"stamp,omitempty"`
}

// Current describes the running program. A resident process calls it once, at
// its start, because on some systems the file can be replaced under it.
func Current() Info {
	info := Info{Version: version, Commit: commit}
	if recorded, ok := debug.ReadBuildInfo(); ok {
		info.Version = cmp.Or(info.Version, recorded.Main.Version)
		for _, setting := range recorded.Settings {
			if setting.Key == "vcs.revision" {
				info.Commit = cmp.Or(info.Commit, setting.Value)
			}
		}
	}
	info.Version = "v" + strings.TrimPrefix(info.Version, "v")
	if !semver.IsValid(info.Version) {
		info.Version = development
	}
	if info.Version == development || strings.HasSuffix(info.Version, "+dirty") {
		if stat, err := os.Stat(Image()); err == nil {
			info.Stamp = stat.ModTime().Unix()
		}
	}
	return info
}

// Image returns a path from which this process can read or start its own
// executable. On Linux it stays right after the file is replaced or removed.
func Image() string {
	if runtime.GOOS == "linux" {
		return "/proc/self/exe"
	}
	path, err := os.Executable()
	if err != nil {
		return os.Args[0]
	}
	return path
}

// NewerThan reports whether i should replace other. Versions decide, and then
// stamps. Unversioned builds are older than every versioned one.
func (i Info) NewerThan(other Info) bool {
	return cmp.Or(semver.Compare(i.Version, other.Version), cmp.Compare(i.Stamp, other.Stamp)) > 0
}

// LinkerFlags returns the -ldflags with which another build of the same source
// reports i's version and commit.
func (i Info) LinkerFlags() string {
	const pkg = "github.com/cortexkit/ck-motor/internal/build"
	return "-X " + pkg + ".version=" + i.Version + " -X " + pkg + ".commit=" + i.Commit
}

// String gives the version, with the time of the build if it has a stamp.
func (i Info) String() string {
	if i.Stamp == 0 {
		return i.Version
	}
	return i.Version + " (built " + time.Unix(i.Stamp, 0).UTC().Format(time.RFC3339) + ")"
}
