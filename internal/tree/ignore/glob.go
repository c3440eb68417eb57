package ignore

import "strings"

// The glob libraries match runes, know braces or lack POSIX classes; git matches
// bytes. A near miss here would send a secret or drop a source file.

// part is the piece of a pattern between two slashes.
type part struct {
	// anyDepth is "**": any number of directories, none included.
	anyDepth bool
	tokens   []token
}

// token is a star, one byte from a set, or one given byte.
type token struct {
	star    bool
	literal byte
	set     *byteSet
}

type byteSet [4]uint64

func (s *byteSet) has(c byte) bool { return s[c/64]&(1<<(c%64)) != 0 }

func (s *byteSet) add(low, high byte) {
	for c := int(low); c <= int(high); c++ {
		s[c/64] |= 1 << (c % 64)
	}
}

func (s *byteSet) invert() *byteSet { return &byteSet{^s[0], ^s[1], ^s[2], ^s[3]} }

// compile splits a pattern into parts, of which the last matches one name. It
// reports false for a malformed pattern, which in git matches nothing. With
// foldCase the parts expect folded text.
func compile(pattern string, foldCase bool) ([]part, bool) {
	var parts []part
	var tokens []token
	// endPart is told whether a "**" here may stand for no directory at all.
	endPart := func(mayBeEmpty bool) {
		stars := 0
		for stars < len(tokens) && tokens[stars].star {
			stars++
		}
		doubleStar := stars >= 2 && stars == len(tokens)
		if doubleStar {
			parts = append(parts, part{anyDepth: true})
		}
		if !doubleStar || !mayBeEmpty {
			parts = append(parts, part{tokens: tokens})
		}
		tokens = nil
	}
	for pattern != "" {
		c := pattern[0]
		pattern = pattern[1:]
		switch c {
		case '/':
			endPart(true)
		case '*':
			tokens = append(tokens, token{star: true})
		case '?':
			tokens = append(tokens, token{set: new(byteSet).invert()})
		case '[':
			var set *byteSet
			if set, pattern = compileBracket(pattern, foldCase); set == nil {
				return nil, false
			}
			tokens = append(tokens, token{set: set})
		case '\\':
			if pattern == "" {
				return nil, false
			}
			if c, pattern = pattern[0], pattern[1:]; c == '/' {
				endPart(false)
			} else {
				tokens = append(tokens, token{literal: c})
			}
		default:
			if foldCase {
				c = lower(c)
			}
			tokens = append(tokens, token{literal: c})
		}
	}
	endPart(false)
	return parts, true
}

// compileBracket reads what follows a "[" and returns the rest of the pattern.
// The set is nil if the expression is malformed. As in git, folding applies to
// ranges and classes but not to single letters.
func compileBracket(p string, foldCase bool) (*byteSet, string) {
	set := new(byteSet)
	addRange := func(low, high byte) {
		set.add(low, high)
		if low, high = max(low, 'A'), min(high, 'Z'); foldCase && low <= high {
			set.add(lower(low), lower(high))
		}
	}
	negated := strings.HasPrefix(p, "!") || strings.HasPrefix(p, "^")
	if negated {
		p = p[1:]
	}
	var previous byte // what a "-" would start a range from; 0 for nothing
	for first := true; p != ""; first = false {
		if p[0] == ']' && !first {
			if negated {
				set = set.invert()
			}
			return set, p[1:]
		}
		if name, rest, ok := cutClass(p); ok {
			ranges := classRanges(name)
			if ranges == "" {
				break
			}
			for ; ranges != ""; ranges = ranges[2:] {
				addRange(ranges[0], ranges[1])
			}
			p, previous = rest, 0
			continue
		}
		isRange := p[0] == '-' && previous != 0 && len(p) > 1 && p[1] != ']'
		if isRange {
			p = p[1:]
		}
		if p = strings.TrimPrefix(p, `\`); p == "" {
			break
		}
		if isRange {
			addRange(previous, p[0])
			previous = 0
		} else {
			set.add(p[0], p[0])
			previous = p[0]
		}
		p = p[1:]
	}
	return nil, ""
}

// cutClass takes a leading "[:name:]" off p.
func cutClass(p string) (name, rest string, ok bool) {
	if p, ok = strings.CutPrefix(p, "[:"); !ok {
		return "", "", false
	}
	name, rest, closed := strings.Cut(p, "]")
	name, ok = strings.CutSuffix(name, ":")
	return name, rest, ok && closed
}

// classRanges gives a POSIX class as pairs of first and last byte.
func classRanges(name string) string {
	return map[string]string{
		"alnum": "09AZaz", "alpha": "AZaz", "blank": "\t\t  ", "cntrl": "\x00\x1f\x7f\x7f",
		"digit": "09", "graph": "!~", "lower": "az", "print": " ~", "punct": "!/:@[`{~",
		"space": "\t\n\r\r  ", "upper": "AZ", "xdigit": "09AFaf",
	}[name]
}

func (t *token) accepts(c byte) bool {
	if t.set != nil {
		return t.set.has(c)
	}
	return t.literal == c
}

// matches backs up only to the latest star, which is enough and keeps the
// time polynomial.
func (p *part) matches(name string) bool {
	tokens := p.tokens
	// Matching the fixed tail first settles "*.o" and plain names at once.
	for len(tokens) > 0 && !tokens[len(tokens)-1].star {
		if name == "" || !tokens[len(tokens)-1].accepts(name[len(name)-1]) {
			return false
		}
		tokens, name = tokens[:len(tokens)-1], name[:len(name)-1]
	}
	afterStar, resume := -1, 0
	for t, n := 0, 0; ; {
		switch {
		case t == len(tokens):
			return t > 0 || name == ""
		case tokens[t].star:
			t++
			afterStar, resume = t, n
		case n < len(name) && tokens[t].accepts(name[n]):
			t, n = t+1, n+1
		case afterStar < 0 || resume == len(name):
			return false
		default:
			resume++
			t, n = afterStar, resume
		}
	}
}

// matchPath matches parts against the names in path; "" has none.
func matchPath(parts []part, path string) bool {
	afterStars, resume := -1, ""
	for i := 0; ; {
		if i < len(parts) && parts[i].anyDepth {
			i++
			afterStars, resume = i, path
			continue
		}
		if path == "" {
			return i == len(parts)
		}
		name, rest, _ := strings.Cut(path, "/")
		switch {
		case i < len(parts) && parts[i].matches(name):
			i, path = i+1, rest
		case afterStars < 0:
			return false
		default:
			_, resume, _ = strings.Cut(resume, "/")
			i, path = afterStars, resume
		}
	}
}
