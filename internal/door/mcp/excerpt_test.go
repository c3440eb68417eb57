package mcp

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/cortexkit/ck-motor/internal/wire"
)

// replay reads a log as an attach would, up to the given number of chunks.
func replay(log [][]byte, available int, from cursor, limit int, page bool) (p passage, finished bool) {
	e := newExcerpt(from, limit, page)
	for seq := max(from.seq, 1); seq <= uint64(available); seq++ {
		if e.add(wire.Output{Seq: seq, Bytes: log[seq-1]}); page && e.overflowed() {
			return e.passage(false), false
		}
	}
	return e.passage(available == len(log)), available == len(log)
}

// However output is cut into chunks and whenever it is read, cursors lose and repeat nothing.
func TestCursorsCoverTheOutputExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOfN(rapid.RuneFrom([]rune("ab\né世😀")), 0, 400, -1).Draw(t, "text")
		var log [][]byte
		for rest := []byte(text); len(rest) > 0; {
			size := min(len(rest), rapid.SampledFrom([]int{1, 1, 2, 7, 200}).Draw(t, "size"))
			log, rest = append(log, rest[:size]), rest[size:]
		}
		limit := rapid.IntRange(16, 80).Draw(t, "limit")

		var got strings.Builder
		at, available := cursor{}, 0
		for finished := false; !finished; {
			available = min(len(log), available+rapid.IntRange(1, 40).Draw(t, "more"))
			var p passage
			p, finished = replay(log, available, at, limit, rapid.Bool().Draw(t, "page"))
			head, rest, _ := strings.Cut(p.text, "\n[... ")
			_, tail, _ := strings.Cut(rest, " ...]\n")
			if len(head)+len(tail) > limit {
				t.Fatalf("%q is past the limit", p.text)
			}
			var gap string
			for from := p.gap; uint64(len(gap)) < p.omitted; {
				page, _ := replay(log, len(log), from, limit, true)
				gap, from = gap+page.text, page.next
			}
			got.WriteString(head + gap[:p.omitted] + tail)
			at = p.next
		}
		if got.String() != text {
			t.Fatalf("read %q", got.String())
		}
	})
}

func FuzzCursor(f *testing.F) {
	f.Add("12.34")
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := parseCursor(text); err == nil && text != "" && c.String() != text {
			t.Errorf("%q was read as %v", text, c)
		}
	})
}
