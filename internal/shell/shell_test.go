package shell_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/cortexkit/ck-motor/internal/shell"
)

func TestBashGivesTheWordsBack(t *testing.T) {
	piece := rapid.OneOf(
		rapid.SampledFrom([]string{"", " ", "'", `"`, `\`, "$HOME", "*", "\n", "~", "#", "!", "{a,b}", "`id`", ";", "\xff", "a=~", "-n"}),
		rapid.StringMatching(`[ -~]{0,4}`),
	)
	word := rapid.Map(rapid.SliceOfN(piece, 0, 3), func(pieces []string) string { return strings.Join(pieces, "") })
	rapid.Check(t, func(r *rapid.T) {
		words := rapid.SliceOfN(word, 1, 12).Draw(r, "words")
		source := shell.Join(append([]string{"printf", `%s\0`}, words...)...)
		out, err := exec.CommandContext(t.Context(), "bash", "-c", source).Output()
		if got := strings.Split(strings.TrimSuffix(string(out), "\x00"), "\x00"); err != nil || !slices.Equal(got, words) {
			r.Fatalf("%s printed %q, %v", source, got, err)
		}
	})
}

func TestFirstWordIsAlwaysAProgram(t *testing.T) {
	for want, words := range map[string][]string{
		"go test ./... -run=X": {"go", "test", "./...", "-run=X"},
		"'A=1' env":            {"A=1", "env"},
		"'if' if":              {"if", "if"},
		"'-x' -x":              {"-x", "-x"},
	} {
		if got := shell.Join(words...); got != want {
			t.Errorf("Join(%q) = %s, want %s", words, got, want)
		}
	}
}
