package ignore

import (
	"slices"
	"strings"
)

// Matcher holds the rules in force in one directory. It is immutable. A nil
// Matcher ignores nothing.
type Matcher struct {
	parent *Matcher
	source Source
	rules  []rule
}

// rule is one line of an ignore file.
type rule struct {
	line     string
	negated  bool
	dirsOnly bool
	// anchored rules match the path below their directory; others, the name.
	anchored bool
	parts    []part
}

// With returns m with the rules of source put above its own. A repository's
// source starts afresh; any other inherits m's treatment of case.
func (m *Matcher) With(source Source) *Matcher {
	if source.Repository {
		m = nil
	} else if m != nil {
		source.FoldCase = m.source.FoldCase
	}
	next := &Matcher{parent: m, source: source}
	for line := range strings.SplitSeq(strings.TrimPrefix(source.Patterns, ByteOrderMark), "\n") {
		if r, ok := parseRule(line, source.FoldCase); ok {
			next.rules = append(next.rules, r)
		}
	}
	slices.Reverse(next.rules) // the last match decides
	return next
}

// ByteOrderMark is skipped at the start of an ignore file.
const ByteOrderMark = "\xef\xbb\xbf"

// parseRule reports false for a line that can match nothing.
func parseRule(line string, foldCase bool) (rule, bool) {
	line, _, _ = strings.Cut(strings.TrimSuffix(line, "\r"), "\x00")
	line = trimUnquotedSpaces(line)
	if line == "" || line[0] == '#' {
		return rule{}, false
	}
	r := rule{line: line}
	line, r.negated = strings.CutPrefix(line, "!")
	line, r.dirsOnly = strings.CutSuffix(line, "/")
	r.anchored = strings.Contains(line, "/")
	var ok bool
	r.parts, ok = compile(strings.TrimPrefix(line, "/"), foldCase)
	return r, ok
}

func trimUnquotedSpaces(line string) string {
	end := 0
	for i := 0; i < len(line); i++ {
		if line[i] == '\\' {
			i++
		} else if line[i] == ' ' {
			continue
		}
		end = min(i+1, len(line))
	}
	return line[:end]
}

// Verdict says whether a path is ignored, and by which rule.
type Verdict struct {
	Ignored bool
	// Line is the deciding rule as written, or "" if none matched.
	Line string
	// Source holds that line.
	Source *Source
}

// Match judges the entry name of dir, which must be at or below the directory
// of every source in m. It looks at that entry alone: everything in an ignored
// directory is ignored too, and that is the caller's to remember.
func (m *Matcher) Match(dir, name string, isDir bool) Verdict {
	if m != nil && m.source.FoldCase {
		dir, name = Fold(dir), Fold(name)
	}
	for ; m != nil; m = m.parent {
		below := strings.TrimPrefix(dir[len(m.source.Dir):], "/")
		for i := range m.rules {
			if r := &m.rules[i]; (isDir || !r.dirsOnly) && r.matches(below, name) {
				return Verdict{Ignored: !r.negated, Line: r.line, Source: &m.source}
			}
		}
	}
	return Verdict{}
}

func (r *rule) matches(dir, name string) bool {
	last := len(r.parts) - 1
	return r.parts[last].matches(name) && (!r.anchored || matchPath(r.parts[:last], dir))
}

// Fold lowers ASCII letters, which is all that core.ignoreCase does.
func Fold(s string) string {
	var folded []byte
	for i := range len(s) {
		if c := lower(s[i]); c != s[i] {
			if folded == nil {
				folded = []byte(s)
			}
			folded[i] = c
		}
	}
	if folded == nil {
		return s
	}
	return string(folded)
}

func lower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + ('a' - 'A')
	}
	return c
}
