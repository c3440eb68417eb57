package snapshot

import (
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/cortexkit/ck-motor/internal/tree"
)

// inclusion selects the ignored files that the user asked for.
type inclusion struct {
	globs []string
	// used tells, for each glob, whether it has selected a file.
	used []atomic.Bool
}

func newInclusion(globs []string) *inclusion {
	return &inclusion{globs: append([]string(nil), globs...), used: make([]atomic.Bool, len(globs))}
}

func (in *inclusion) selects(path string, isDir bool) bool {
	selected := false
	for i, glob := range in.globs {
		if glob = strings.TrimSuffix(glob, "/"); isDir {
			selected = selected || covers(glob, path) || mayMatchBelow(glob, path)
		} else if covers(glob, path) {
			selected = true
			in.used[i].Store(true)
		}
	}
	return selected
}

// covers reports whether glob matches path or a directory above it.
func covers(glob, path string) bool {
	for ; path != ""; path, _ = tree.Split(path) {
		if doublestar.MatchUnvalidated(glob, path) {
			return true
		}
	}
	return false
}

// mayMatchBelow keeps the tracker out of ignored directories that glob cannot
// reach. In doubt it says yes.
func mayMatchBelow(glob, dir string) bool {
	for name := range strings.SplitSeq(dir, "/") {
		first, rest, more := strings.Cut(glob, "/")
		if strings.Contains(first, "**") || !doublestar.ValidatePattern(first) { // braces may span a slash
			return true
		}
		if !more || !doublestar.MatchUnvalidated(first, name) {
			return false
		}
		glob = rest
	}
	return true
}

// unmatched has a line for each glob that has had no effect.
func (in *inclusion) unmatched() []string {
	var notes []string
	for i, glob := range in.globs {
		if !in.used[i].Load() {
			notes = append(notes, fmt.Sprintf("include %q matches no ignored file", glob))
		}
	}
	return notes
}
