package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

// shape is a kind of checkout. Each has files named *.go, for the rows to edit.
type shape struct {
	name   string
	rounds int // of a warm run, fewer where the baselines are slow
	fill   func(testrig.T, *testrig.Checkout)
}

// allShapes lists the three checkouts that have targets, then those that look for costs in other places.
func allShapes() []shape {
	return []shape{
		{"small", 15, sources(500, nested)},
		{"medium", 9, goSource},
		{"large", 5, sources(100_000, nested)},
		{"deep", 9, sources(10_000, func(i int) string {
			return fmt.Sprintf("top%d/%sf%d.go", i/200, strings.Repeat("d/", i%200/2), i)
		})},
		{"flat", 5, sources(50_000, func(i int) string { return fmt.Sprintf("all/f%06d.go", i) })},
		{"binaries", 9, binaries},
		{"history", 9, longHistory},
		{"submodules", 9, submodules},
		{"ignored", 9, ignoredModules},
		{"huge", 3, sources(1_000_000, nested)},
	}
}

// nested puts 20 files in a directory, and 20 directories in each one above.
func nested(i int) string {
	return fmt.Sprintf("area%d/group%d/pkg%d/file%d.go", i/8000, i/400%20, i/20%20, i%20)
}

func sources(n int, path func(int) string) func(testrig.T, *testrig.Checkout) {
	return func(_ testrig.T, c *testrig.Checkout) {
		for i := range n {
			c.Write(testrig.Files{path(i): sourceText(i)})
		}
	}
}

// sourceText returns about 1 KiB that compresses as code does and differs for each seed.
func sourceText(seed int) string {
	r := rand.New(rand.NewPCG(uint64(seed), 1))
	var text strings.Builder
	fmt.Fprintf(&text, "package p%d\n", seed)
	for range 2 + r.IntN(14) {
		fmt.Fprintf(&text, "\n// step%x checks its input.\nfunc step%[1]x(n int) (int, error) {\n\treturn scale(n, %d), nil\n}\n", r.Uint32(), r.IntN(1e6))
	}
	return text.String()
}

func randomBytes(seed byte, n int) string {
	content := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(content)
	return string(content)
}

func goSource(t testrig.T, c *testrig.Checkout) {
	root := testrig.Output(t, exec.Command("go", "env", "GOROOT"))
	testrig.Check(t, os.CopyFS(c.Dir, os.DirFS(filepath.Join(root, "src"))))
}

func binaries(t testrig.T, c *testrig.Checkout) {
	sources(500, nested)(t, c)
	for i := range byte(8) {
		c.Write(testrig.Files{fmt.Sprintf("assets/%d.bin", i): randomBytes(i, 64<<20)})
	}
}

// longHistory is 2,000 files with 50,000 commits behind them and a tag on every hundredth.
func longHistory(t testrig.T, c *testrig.Checkout) {
	var stream strings.Builder
	for i := range 50_000 {
		text := sourceText(i)
		fmt.Fprintf(&stream, "commit refs/heads/main\ncommitter Test <test@example.invalid> %d +0000\ndata 4\nstep\n", 1_500_000_000+i*600)
		fmt.Fprintf(&stream, "M 100644 inline %s\ndata %d\n%s\n", nested(i%2000), len(text), text)
		if i%100 == 0 {
			fmt.Fprintf(&stream, "reset refs/tags/v%d\nfrom refs/heads/main\n\n", i/100)
		}
	}
	cmd := c.GitCommand("fast-import", "--quiet")
	cmd.Stdin = strings.NewReader(stream.String())
	testrig.Output(t, cmd)
	c.Git("reset", "-q", "--hard")
}

func submodules(t testrig.T, c *testrig.Checkout) {
	sources(500, nested)(t, c)
	for i := range 50 {
		library := testrig.NewCheckout(t, nil)
		sources(100, nested)(t, library)
		library.Write(testrig.Files{"NAME": fmt.Sprint(i)})
		library.Commit("library")
		c.Git("submodule", "add", "-q", library.Dir, fmt.Sprintf("third_party/lib%d", i))
	}
}

func ignoredModules(t testrig.T, c *testrig.Checkout) {
	sources(500, nested)(t, c)
	c.Write(testrig.Files{".gitignore": "node_modules/\n"})
	sources(200_000, func(i int) string { return "node_modules/" + nested(i) })(t, c)
}
