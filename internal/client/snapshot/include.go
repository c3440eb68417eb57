package snapshot

import (
	"fmt"
	"sync/atomic"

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
		if isDir {
			selected = selected || tree.Glob(glob).Reaches(path)
		} else if tree.Glob(glob).Covers(path) {
			selected = true
			in.used[i].Store(true)
		}
	}
	return selected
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
