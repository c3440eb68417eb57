package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

// A docMark is the line above an sh block, if that says how the block is run. Without one it runs in the sample project.
type docMark string

const (
	// docInClone runs at the root of a fresh clone of motor.
	docInClone docMark = "<!-- run in a clone -->"
	// A test of its own runs the blocks with each of these.
	docUntilInterrupted docMark = "<!-- run until interrupted -->"
	docWithDaemon       docMark = "<!-- run with the daemon -->"
	docWithPool         docMark = "<!-- run with a pool -->"
	docWithRelease      docMark = "<!-- run with a release -->"
	docWithWindows      docMark = "<!-- run with Windows -->"
	// docNotRun starts a mark that gives a reason. Only the block's syntax and its ck-motor options are checked.
	docNotRun = "<!-- not run: "
)

// docPatience bounds a page's commands, which may compile Go's library.
const docPatience = 10 * time.Minute

// A docBlock is a fenced block of a page.
type docBlock struct {
	line           int
	language, text string
	mark           docMark
}

func docBlocks(page string) []docBlock {
	var blocks []docBlock
	var open *docBlock
	var above, indent string
	for i, line := range strings.Split(page, "\n") {
		language, fence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case fence && open == nil:
			open, indent = &docBlock{line: i + 1, language: language, mark: docMark(above)}, line[:strings.Index(line, "`")]
		case fence:
			blocks, open, above = append(blocks, *open), nil, ""
		case open != nil:
			open.text += strings.TrimPrefix(line, indent) + "\n"
		case strings.TrimSpace(line) != "":
			above = strings.TrimSpace(line)
		}
	}
	return blocks
}

func docPages(t *testing.T) map[string][]docBlock {
	t.Helper()
	pages := map[string][]docBlock{}
	for _, pattern := range []string{"README.md", "docs/*.md", "skills/*/*.md"} {
		paths, err := filepath.Glob(filepath.Join("..", pattern))
		testrig.Check(t, err)
		for _, path := range paths {
			pages[strings.TrimPrefix(path, "../")] = docBlocks(testrig.ReadFile(t, path))
		}
	}
	return pages
}

// docScripts returns the blocks with a mark, in the order of the pages' names.
func docScripts(t *testing.T, mark docMark) (scripts []string) {
	t.Helper()
	pages := docPages(t)
	for _, page := range slices.Sorted(maps.Keys(pages)) {
		for _, block := range pages[page] {
			if block.mark == mark {
				scripts = append(scripts, block.text)
			}
		}
	}
	if scripts == nil {
		t.Fatalf("no block has the mark %s", mark)
	}
	return scripts
}

// docLines is docScripts line by line, for a test that knows what to do with exactly so many.
func docLines(t *testing.T, mark docMark, want int) []string {
	t.Helper()
	lines := slices.Collect(strings.Lines(strings.Join(docScripts(t, mark), "")))
	if len(lines) != want {
		t.Fatalf("the test knows %d commands with the mark %s, and there are %q", want, mark, lines)
	}
	return lines
}

// docReplace puts the test's own values in place of a page's examples, given in pairs.
func docReplace(t *testing.T, text string, pairs ...string) string {
	t.Helper()
	for pair := range slices.Chunk(pairs, 2) {
		if !strings.Contains(text, pair[0]) {
			t.Fatalf("there is no %q in:\n%s", pair[0], text)
		}
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

// docStart runs commands as a user would, in the world's checkout, until one fails.
func docStart(w *world.World, script string, env ...string) *world.Call {
	cmd := w.Client.Command("bash", "-e", "-o", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = w.Dir, append(cmd.Env, env...)
	return w.Launch(cmd)
}

// docProject is the checkout that the pages' commands expect to be in.
func docProject() testrig.Files {
	return testrig.Files{
		"go.mod":       "module example.com/app\n\ngo 1.22\n",
		"main.go":      "package main\n\nfunc main() {  println(\"hello\") }\n",
		"main_test.go": "package main\n\nimport \"testing\"\n\nfunc TestMainRuns(*testing.T) { main() }\n",
		"Makefile":     "all check test:\n\t@echo $@ done\n",
		".gitignore":   "*.db\n.env\n*.out\n/app\n",
	}
}

func TestEveryCommandInTheDocsRuns(t *testing.T) {
	t.Parallel()
	goEnv := strings.Fields(testrig.Output(t, exec.Command("go", "env", "GOROOT", "GOCACHE", "GOMODCACHE")))
	profile := testrig.Files{".profile": "PATH=" + goEnv[0] + "/bin:$PATH\n"}
	// The pages share one workspace, and so one Go build cache.
	shared := newReleaseWorld(t, world.Options{Server: testrig.ServerOptions{Files: profile}})
	shared = shared.In(testrig.NewCheckoutAt(t, filepath.Join(testrig.TempDir(t), "app"), docProject()).Dir)
	testrig.NewCheckoutAt(t, shared.Path("../lib"), testrig.Files{"README": "lib\n"})
	shared.Git("tag", "sample")
	clone := filepath.Join(testrig.TempDir(t), "ck-motor")
	shared.Git("clone", "-q", "--config", "advice.detachedHead=false", "file://"+cliSource(t), clone)

	fresh := func(t *testing.T) *world.World {
		w := shared.For(t)
		w.Git("reset", "-q", "--hard", "sample")
		w.Git("clean", "-qfdx")
		w.Write(testrig.Files{"fixture.db": "rows\n", ".env": "SECRET=1\n"})
		w.Configure("")
		w.ConfigureRunner("")
		return w
	}
	t.Run("until interrupted", func(t *testing.T) { docInterrupted(t, fresh(t)) })

	pages := docPages(t)
	// A page that drops the workspace goes last, since the next would have to compile Go's library again.
	drops := func(page string) int { return strings.Count(fmt.Sprint(pages[page]), "ck-motor drop") }
	order := slices.SortedFunc(maps.Keys(pages), func(a, b string) int { return cmp.Or(drops(a)-drops(b), cmp.Compare(a, b)) })
	for _, page := range order {
		var script strings.Builder
		for _, block := range pages[page] {
			where := fmt.Sprintf("%s:%d", page, block.line)
			switch {
			case block.language == "jsonc":
				docLoad(t, where, block.text)
			case block.language == "sh" && strings.HasPrefix(string(block.mark), docNotRun):
				docParse(t, shared, where, block.text)
			case block.language == "sh" && block.mark == docInClone:
				// Without this world's ssh and private temporary directory, since the benchmark makes worlds of its own.
				fmt.Fprintf(&script, "echo '== %s' >&2\n(cd %s; PATH=${PATH#*:}; export TMPDIR=%s\n%s)\n", where, clone, testrig.TempDir(t), block.text)
			case slices.Contains([]docMark{docUntilInterrupted, docWithDaemon, docWithPool, docWithRelease, docWithWindows}, block.mark):
			case strings.HasPrefix(string(block.mark), "<!--"):
				t.Errorf("%s: no test knows the mark %s", where, block.mark)
			case block.language == "sh":
				fmt.Fprintf(&script, "echo '== %s' >&2\n%s", where, block.text)
			case block.language == "" || block.language == "bash" || block.language == "shell" || block.language == "console":
				t.Errorf("%s: fence commands as sh, so that they are run, and anything else as what it is", where)
			}
		}
		if script.Len() == 0 {
			continue
		}
		t.Run(page, func(t *testing.T) {
			docStart(fresh(t), script.String(), "PATH="+shared.Client.Getenv("PATH")+":"+goEnv[0]+"/bin",
				"GOCACHE="+goEnv[1], "GOMODCACHE="+goEnv[2], "GOPROXY=off", "CGO_ENABLED=0").WaitFor(docPatience).OK()
		})
	}
}

func cliSource(t *testing.T) string {
	t.Helper()
	source, err := world.Source()
	testrig.Check(t, err)
	return source
}

// docLoad loads a block whose first line names one of the config files.
func docLoad(t *testing.T, where, text string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "block.jsonc")
	testrig.Check(t, os.WriteFile(path, []byte(text), 0o600))
	var err error
	switch title, _, _ := strings.Cut(text, "\n"); {
	case strings.Contains(title, "runner.jsonc"):
		_, err = config.LoadRunner(path, config.MainInstance)
	case strings.Contains(title, config.ProjectFile):
		_, err = config.LoadProject(path)
	case strings.Contains(title, "config.jsonc"):
		_, err = config.LoadClient(path)
	}
	if err != nil {
		t.Errorf("%s: %v", where, err)
	}
}

// docParse checks a block that cannot run here: bash must parse it, and ck-motor must know each verb and option.
func docParse(t *testing.T, w *world.World, where, text string) {
	t.Helper()
	if out, err := exec.Command("bash", "-n", "-c", text).CombinedOutput(); err != nil {
		t.Errorf("%s: %s", where, out)
	}
	for line := range strings.Lines(strings.ReplaceAll(text, "ck motor ", "ck-motor ")) {
		words := strings.Fields(line)
		if len(words) < 2 || words[0] != "ck-motor" || words[1] == "runner" || strings.HasPrefix(words[1], "-") {
			continue
		}
		help := w.Motor(words[1], "--help").OK().Stdout
		for _, word := range words[2:] {
			if word == "--" || word == "#" || word == "|" {
				break
			}
			if option, _, _ := strings.Cut(word, "="); strings.HasPrefix(option, "--") && !strings.Contains(help, option+" ") {
				t.Errorf("%s: %s has no option %s", where, words[1], option)
			}
		}
	}
}
