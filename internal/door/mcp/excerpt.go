package mcp

import (
	"fmt"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/cortexkit/ck-motor/internal/wire"
)

// A cursor is a place in a job's output: so many bytes into the chunk with that sequence number, or past its end.
type cursor struct{ seq, skip uint64 }

// end is past all output.
const end = math.MaxInt64

func (c cursor) String() string { return fmt.Sprintf("%d.%d", c.seq, c.skip) }

func parseCursor(text string) (c cursor, err error) {
	if text == "" {
		return c, nil
	}
	if _, err := fmt.Sscanf(text, "%d.%d", &c.seq, &c.skip); err != nil || c.String() != text {
		return c, fmt.Errorf("%q is not a cursor; pass one from an earlier reply, or none to read from the start", text)
	}
	return c, nil
}

// An excerpt keeps the head and the tail of the output that it is given, in bounded memory.
type excerpt struct {
	headLimit, tailLimit int
	head, tail           []byte
	// skip is what remains of the first cursor's; total counts the bytes after it.
	skip, total uint64
	// marks hold the chunks in which a cut can fall: those of the head, and the last few.
	marks     []mark
	headMarks int
}

// A mark says that the byte at position is the one at a cursor.
type mark struct {
	position uint64
	at       cursor
}

// newExcerpt keeps up to limit bytes from a cursor on. A page has no tail.
// Otherwise the tail gets most, since that is where builds and tests put their verdict.
func newExcerpt(from cursor, limit int, page bool) *excerpt {
	e := &excerpt{headLimit: limit, skip: from.skip, marks: []mark{{0, from}}, headMarks: 1}
	if !page {
		e.headLimit, e.tailLimit = limit/4, limit-limit/4
	}
	return e
}

func (e *excerpt) add(chunk wire.Output) {
	if chunk.Truncated {
		e.skip = 0
	}
	skipped := min(e.skip, uint64(len(chunk.Bytes)))
	e.skip -= skipped
	data := chunk.Bytes[skipped:]
	if len(data) == 0 {
		return
	}
	if len(e.marks) > e.headMarks+utf8.UTFMax {
		e.marks = append(e.marks[:e.headMarks], e.marks[e.headMarks+1:]...)
	}
	e.marks = append(e.marks, mark{e.total, cursor{chunk.Seq, skipped}})
	if len(e.head) < e.headLimit {
		e.headMarks = len(e.marks)
	}
	e.total += uint64(len(data))

	room := min(e.headLimit-len(e.head), len(data))
	e.head, e.tail = append(e.head, data[:room]...), append(e.tail, data[room:]...)
	if len(e.tail) > 2*e.tailLimit {
		e.tail = append(e.tail[:0], e.tail[len(e.tail)-e.tailLimit:]...)
	}
}

// overflowed reports whether some output has no place in the excerpt.
func (e *excerpt) overflowed() bool { return e.total > uint64(e.headLimit+e.tailLimit) }

func (e *excerpt) cursorAt(position uint64) cursor {
	var nearest mark
	for _, m := range e.marks {
		if m.position <= position {
			nearest = m
		}
	}
	return cursor{nearest.at.seq, nearest.at.skip + position - nearest.position}
}

// A passage is what a reply shows of an excerpt.
type passage struct {
	text string
	// next is where the output goes on after text.
	next cursor
	// omitted bytes were left out of the middle, from gap on.
	omitted uint64
	gap     cursor
}

// passage cuts only between characters. Unless the output is complete, it holds back one that is half there.
func (e *excerpt) passage(complete bool) passage {
	if !e.overflowed() {
		all := append(e.head[:len(e.head):len(e.head)], e.tail...)
		if !complete {
			all = wholeCharacters(all)
		}
		return passage{text: readable(all), next: e.cursorAt(uint64(len(all)))}
	}
	head := wholeCharacters(e.head)
	p := passage{text: readable(head), next: e.cursorAt(uint64(len(head)))}
	if e.tailLimit == 0 {
		return p
	}
	tail := e.tail[len(e.tail)-e.tailLimit:]
	for i := 0; i < utf8.UTFMax-1 && !utf8.RuneStart(tail[0]); i++ {
		tail = tail[1:]
	}
	tailStart := e.total - uint64(len(tail))
	if !complete {
		tail = wholeCharacters(tail)
	}
	p.omitted, p.gap, p.next = tailStart-uint64(len(head)), p.next, e.cursorAt(tailStart+uint64(len(tail)))
	p.text += fmt.Sprintf("\n[... %d bytes left out; to read them, attach with cursor=%q and page=true ...]\n", p.omitted, p.gap) + readable(tail)
	return p
}

// wholeCharacters drops the start of a character whose rest is missing.
func wholeCharacters(b []byte) []byte {
	for i := len(b) - 1; i >= 0 && i > len(b)-utf8.UTFMax; i-- {
		if utf8.RuneStart(b[i]) {
			if !utf8.FullRune(b[i:]) {
				return b[:i]
			}
			break
		}
	}
	return b
}

func readable(b []byte) string { return strings.ToValidUTF8(string(b), "\uFFFD") }
