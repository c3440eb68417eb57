package ignore_test

import (
	"fmt"
	"os"
	"path"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/tree/ignore"
)

// ignored judges a path as a walk from the root would. files holds each
// directory's .gitignore.
func ignored(top ignore.Source, files map[string]string, name string, isDir bool) bool {
	var m *ignore.Matcher
	m = m.With(top)
	parts, dir := strings.Split(name, "/"), ""
	for i, part := range parts {
		m = m.With(ignore.Source{Dir: dir, Patterns: files[dir]})
		if m.Match(dir, part, isDir || i < len(parts)-1).Ignored {
			return true
		}
		dir = path.Join(dir, part)
	}
	return false
}

func TestPatterns(t *testing.T) {
	for _, c := range []struct{ patterns, yes, no string }{
		{"*.o", "a.o|d/.o|a.o/x", "a.oo|o"},
		{"/top", "top|top/x", "d/top"},
		{"d/f", "d/f", "e/d/f|d/e/f"},
		{"dir/", "dir/f|d/dir/f", "dir"},
		{"**/a/b", "a/b|x/y/a/b", "a/x/b"},
		{"a/**/b", "a/b|a/x/y/b", "x/a/b"},
		{"a/**", "a/b|a/b/c", "a"},
		{"*\n!keep\n!*/", "x|d/x", "keep|d/keep"},
		{"d\n!d/keep", "d/keep", "keep"},
		{"{a,b}", "{a,b}", "a|b"},
		{"?", "a|\xff", "é"},
		{"[[:digit:]x-z]\n[!a-y]q", "7|y|zq", "a|bq"},
		{"\xef\xbb\xbfa\r\nb  \nc\\ \n#d\n\\#e\n\\!f", "a|b|c |#e|!f", "b |c|#d|f"},
		{"[a\nb\\\n[[:nope:]]", "", "[a|a|b|b\\|n"},
		{strings.Repeat("*a", 40) + "*b*", strings.Repeat("a", 200) + "b", strings.Repeat("a", 200)},
	} {
		for want, names := range map[bool]string{true: c.yes, false: c.no} {
			for name := range strings.FieldsFuncSeq(names, func(r rune) bool { return r == '|' }) {
				if got := ignored(ignore.Source{Repository: true}, map[string]string{"": c.patterns}, name, false); got != want {
					t.Errorf("%q ignores %q: got %v", c.patterns, name, got)
				}
			}
		}
	}
}

func TestRulesStopAtARepository(t *testing.T) {
	var m *ignore.Matcher
	m = m.With(ignore.Source{Repository: true, Patterns: "*.o"}).With(ignore.Source{Dir: "sub", Repository: true, Patterns: "/x"})
	if m.Match("sub", "a.o", false).Ignored || m.Match("sub", "x", false).Line != "/x" {
		t.Error("a submodule has its own rules and none of its parent's")
	}
}

func patterns() *rapid.Generator[string] {
	piece := rapid.SampledFrom([]string{
		"a", "a", "b", "B", "ab", "/", "/", "/", "*", "*", "**", "/**/", "?", ".", "!", "#", " ", "\\", "\\ ", "-", "[", "]", "^", "\r", "é",
		"[ab]", "[!a]", "[^b]", "[A-Z]", "[a-b]", "[B]", "[]a]", "[a-]", "[\\]]", "[a/]", "[[:upper:]]", "[[:punct:]]", "[[:space:]]", "[[:", ":]",
	})
	line := rapid.Map(rapid.SliceOfN(piece, 1, 5), func(p []string) string { return strings.Join(p, "") }).Filter(func(line string) bool {
		// Against its own manual, git before 2.52 lets "a**/b" cross directories.
		at := strings.IndexAny(line, `*?[\`)
		return at <= 0 || line[at-1] == '/' || !strings.HasPrefix(line[at:], "**")
	})
	negatable := rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom([]string{"", "", "!"}).Draw(t, "sign") + line.Draw(t, "line")
	})
	return rapid.Map(rapid.SliceOfN(negatable, 0, 5), func(lines []string) string { return strings.Join(lines, "\n") })
}

func TestAgreesWithGit(t *testing.T) {
	c := testrig.NewCheckout(t, nil)
	isDir, files := map[string]bool{}, testrig.Files{}
	for _, dir := range []string{"", "a/", "a/a/", "a/a/b/", "a/B/", "ab/", "ab/a/"} {
		files[dir+"."+"/"], isDir[strings.TrimSuffix(dir, "/")] = "", true
		for _, name := range []string{"b", "A", "aa", "ba", "a.b", "a b", "b ", "]", "[", "-", "!", "#", "é", "*", "\\", "^"} {
			if dir+name != "a/a/b" {
				files[dir+name], isDir[dir+name] = "", false
			}
		}
	}
	delete(isDir, "")
	c.Write(files)
	var input strings.Builder
	for name := range isDir {
		input.WriteString("./" + name + "\x00")
	}
	rapid.Check(t, func(t *rapid.T) {
		top := ignore.Source{Repository: true, FoldCase: rapid.Bool().Draw(t, "fold"), Patterns: patterns().Draw(t, "exclude")}
		rules := map[string]string{"": patterns().Draw(t, "top"), "a": patterns().Draw(t, "a")}
		for name, text := range map[string]string{".git/info/exclude": top.Patterns, ".gitignore": rules[""], "a/.gitignore": rules["a"]} {
			testrig.Check(t, os.MkdirAll(path.Dir(c.Path(name)), 0o700))
			testrig.Check(t, os.WriteFile(c.Path(name), []byte(text), 0o600))
		}
		cmd := c.GitCommand("-c", fmt.Sprint("core.ignorecase=", top.FoldCase), "check-ignore", "-z", "--stdin")
		cmd.Stdin = strings.NewReader(input.String())
		out, err := cmd.Output()
		if err != nil && cmd.ProcessState.ExitCode() != 1 { // 1 is "none is ignored"
			t.Fatal(err)
		}
		for name, dir := range isDir {
			if want := strings.Contains("\x00"+string(out), "\x00./"+name+"\x00"); ignored(top, rules, name, dir) != want {
				t.Fatalf("git says of %q: ignored is %v", name, want)
			}
		}
	})
}

// FuzzMatch checks that no rules make the matcher fail, and that a name's own
// quoted spelling, put last, always decides.
func FuzzMatch(f *testing.F) {
	f.Add("a/**/[b-d]*\n![[:alpha:]]\\", "a/b", "c.o", true)
	f.Fuzz(func(t *testing.T, rules, dir, name string, fold bool) {
		var m *ignore.Matcher
		m = m.With(ignore.Source{Repository: true, FoldCase: fold, Patterns: rules})
		m.Match(dir, name, true)
		if name == "" || strings.ContainsAny(name, "/\n\r\x00") || fold {
			return
		}
		var quoted []byte
		for _, c := range []byte(name) {
			quoted = append(quoted, '\\', c)
		}
		if !m.With(ignore.Source{Patterns: string(quoted)}).Match(dir, name, false).Ignored {
			t.Errorf("%q does not match itself", name)
		}
	})
}
