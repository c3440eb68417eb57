// Command bench times motor beside two tuned scripts, over a real sshd, and prints Markdown tables.
// Run "go run ./bench -h" for its options; docs/testing.md describes the method.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

// settings are the command line's choices.
type settings struct {
	rows, sizes, doors, links []string
	rounds, jobs, outputMiB   int
	cache, binary             string
	strict, flush             bool
}

// bench is one run of the benchmark.
type bench struct {
	settings
	t       *scope
	report  *report
	corpora map[string]*corpus
	flusher *os.File // see pause
	shared  *field   // for the rows that may share a warm runner
}

func main() {
	log.SetFlags(0)
	s := parseFlags()
	b := &bench{settings: s, report: &report{}, corpora: map[string]*corpus{}}
	start := time.Now()
	ok := runScope(func(t *scope) {
		// Removing the runners' copies can take minutes, so the tables come first.
		defer func() {
			b.report.print(os.Stdout)
			log.Printf("took %v; cleaning up", time.Since(start).Round(time.Second))
		}()
		b.t = t
		b.run()
	})
	if !ok || s.strict && b.report.missed() {
		os.Exit(1)
	}
}

func (b *bench) run() {
	var err error
	b.flusher, err = os.Create(filepath.Join(testrig.TempDir(b.t), "flush"))
	testrig.Check(b.t, err)
	defer b.flusher.Close()
	if b.binary == "" {
		b.binary, err = world.Build(testrig.TempDir(b.t), world.Variant{})
		testrig.Check(b.t, err)
		if slices.Contains(b.doors, mcpDoor) {
			b.buildMCPServer()
		}
	}
	for _, row := range allRows() {
		if slices.Contains(b.rows, row.name) {
			row.measure(b)
		}
	}
}

func parseFlags() settings {
	cache, err := os.UserCacheDir()
	if err != nil {
		log.Fatal(err)
	}
	var rows, shapes []string
	for _, row := range allRows() {
		rows = append(rows, row.name)
	}
	for _, shape := range allShapes() {
		shapes = append(shapes, shape.name)
	}
	s := settings{rows: rows, doors: []string{serviceDoor}, links: []string{"loopback", "40ms"}}
	listFlag(&s.rows, "rows", "rows to measure, by default all", rows)
	listFlag(&s.sizes, "sizes", "checkouts, by default those for which a row has a target", shapes)
	listFlag(&s.doors, "doors", "ways into motor, by default the first", doorNames())
	listFlag(&s.links, "links", "links to the runner, by default both", s.links)
	flag.IntVar(&s.rounds, "rounds", 0, "timed runs of each contender in each case (default: from 1 to 15, by the case's cost)")
	flag.IntVar(&s.jobs, "jobs", 10_000, "jobs kept in the store for the row \"retained\"")
	flag.IntVar(&s.outputMiB, "output", 1024, "MiB that a job prints in the row \"output\"")
	flag.StringVar(&s.cache, "cache", filepath.Join(cache, "ck-motor-bench"), "`directory` that keeps the checkouts between runs")
	flag.Func("binary", "time this ck-motor `file` instead of building one", func(path string) (err error) {
		s.binary, err = filepath.Abs(path)
		return err
	})
	flag.BoolVar(&s.strict, "strict", false, "exit 1 if a target is missed")
	flag.BoolVar(&s.flush, "flush", true, "have the disk empty its write cache before each timed run")
	flag.Parse()
	if flag.NArg() > 0 || s.rounds < 0 || s.jobs < 1 || s.outputMiB < 1 {
		flag.Usage()
		os.Exit(2)
	}
	return s
}

func listFlag(into *[]string, name, usage string, choices []string) {
	all := strings.Join(choices, ",")
	flag.Func(name, usage+"; a `list` from "+all, func(text string) error {
		*into = strings.Split(text, ",")
		for _, word := range *into {
			if !slices.Contains(choices, word) {
				return fmt.Errorf("%q is not one of %s", word, all)
			}
		}
		return nil
	})
}
