package client

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// minSecret is the length from which an environment value is taken for a possible secret.
const minSecret = 8

// redact takes environment values and the storage root out of the text of a failed snapshot, which may quote git,
// and cuts it to its first line. Of motor's own variables, those that hold a path stay: HOME and PWD are no secrets,
// and are part of the very path that the text must name.
func redact(text string, jobEnv []string, storageRoot string) string {
	swaps := [][2]string{{storageRoot, "snapshot state"}}
	for i, pair := range slices.Concat(jobEnv, os.Environ()) {
		if _, value, _ := strings.Cut(pair, "="); len(value) >= minSecret && (i < len(jobEnv) || !filepath.IsAbs(value)) {
			swaps = append(swaps, [2]string{value, "client environment"})
		}
	}
	slices.SortStableFunc(swaps, func(a, b [2]string) int { return cmp.Compare(len(b[0]), len(a[0])) })
	var pairs []string
	for _, swap := range swaps {
		pairs = append(pairs, swap[:]...)
	}
	line, _, _ := strings.Cut(strings.NewReplacer(pairs...).Replace(text), "\n")
	return line
}
