package tree

import (
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Glob is a valid doublestar pattern for paths from a tree's root, as a user
// names files to send or to bring back. One that matches a directory takes all
// that is in it.
type Glob string

// Covers reports whether g matches path or a directory above it.
func (g Glob) Covers(path string) bool {
	for ; path != ""; path, _ = Split(path) {
		if doublestar.MatchUnvalidated(strings.TrimSuffix(string(g), "/"), path) {
			return true
		}
	}
	return false
}

// CoversAllIn reports whether g covers whatever is in dir, as "*" and "*.*" do, by trying a name that no file has.
func (g Glob) CoversAllIn(dir string) bool { return g.Covers(Join(dir, "\x00.\x00")) }

// Reaches reports whether g may cover something in dir. In doubt it says yes.
func (g Glob) Reaches(dir string) bool {
	rest := string(g)
	for name := range strings.SplitSeq(dir, "/") {
		var part string
		if rest == "" {
			break
		}
		// A part is not valid by itself if braces span the slash.
		if part, rest, _ = strings.Cut(rest, "/"); strings.Contains(part, "**") || !doublestar.ValidatePattern(part) {
			break
		}
		if !doublestar.MatchUnvalidated(part, name) {
			return false
		}
	}
	return true
}
