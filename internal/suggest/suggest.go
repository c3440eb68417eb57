// Package suggest words the "did you mean" hint for a mistyped name.
package suggest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Nearest returns the known name that typed most likely stands for, or "" if none is close.
// Case and the choice between "-" and "_" count for nothing.
func Nearest(typed string, known []string) string {
	typed = fold(typed)
	best, bestDistance := "", max(1, min(3, (len(typed)+1)/3))+1
	for _, name := range known {
		folded := fold(name)
		distance := levenshtein.ComputeDistance(typed, folded)
		if distance == 2 && sameLetters(typed, folded) || abbreviates(typed, folded) || abbreviates(folded, typed) {
			distance = min(distance, 1)
		}
		if distance < bestDistance {
			best, bestDistance = name, distance
		}
	}
	return best
}

// Hint is a clause to append to an error: `; did you mean <prefix><name>?`, or "" if nothing is close.
func Hint(typed, prefix string, known []string) string {
	if name := Nearest(typed, known); name != "" {
		return fmt.Sprintf("; did you mean %s%s?", prefix, name)
	}
	return ""
}

func abbreviates(short, long string) bool { return len(short) >= 3 && strings.HasPrefix(long, short) }

// sameLetters spots two letters swapped, which is one slip but two edits.
func sameLetters(a, b string) bool {
	return slices.Equal(slices.Sorted(slices.Values([]byte(a))), slices.Sorted(slices.Values([]byte(b))))
}

func fold(name string) string {
	return strings.ToLower(strings.NewReplacer("-", "", "_", "").Replace(name))
}
