package main

import (
	"fmt"
	"maps"
	"os/exec"
	"slices"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

// row is a group of cases that the command line can choose.
type row struct {
	name    string
	measure func(*bench)
}

func allRows() []row {
	return []row{
		{"warm", (*bench).warm},
		{"edits", (*bench).manyEdits},
		{"commit", (*bench).commit},
		{"switch", (*bench).switchBranch},
		{"bytes", (*bench).bytesSent},
		{"scan", (*bench).scan},
		{"worktree", (*bench).secondWorktree},
		{"cold", (*bench).cold},
		{"verbs", (*bench).verbs},
		{"output", (*bench).output},
		{"startup", (*bench).startup},
		{"retained", (*bench).retained},
		{"memory", (*bench).memory},
		{"health", (*bench).health},
	}
}

// target is how many times faster than the faster baseline motor should be, on each link. Zero is no target.
type target struct{ near, far float64 }

// targets holds a row's target for each checkout that has one.
type targets map[string]target

func (t target) on(host string) float64 {
	if host == farHost {
		return t.far
	}
	return t.near
}

// eachSize calls measure for the chosen checkouts, or else for those named in usual.
func (b *bench) eachSize(usual []string, measure func(*corpus)) {
	if b.sizes != nil {
		usual = b.sizes
	}
	for _, shape := range allShapes() {
		if slices.Contains(usual, shape.name) {
			measure(b.corpus(shape.name))
		}
	}
}

func (t targets) sizes() []string { return slices.Collect(maps.Keys(t)) }

// race times warm runs of "true" on each link, with change made just before each run.
func (b *bench) race(title string, c *corpus, want targets, rounds int, change func()) {
	f := b.sharedField()
	contenders := f.contenders()
	for _, host := range b.links {
		f.reach(host)
		verify(contenders, host, c)
		f.awaitIdle()
		var times samples
		for range b.roundsOr(rounds) {
			b.round(&times, contenders, job{host, c.Dir, "true"}, nil, change)
		}
		verify(contenders[:len(f.motors)], host, c)
		b.report.addRace(fmt.Sprintf(title, c.name), host, contenders, times, want[c.name].on(host))
	}
}

func (b *bench) warm() {
	want := targets{"small": {3, 4.5}, "medium": {8, 5.5}, "large": {50, 15}}
	b.eachSize(want.sizes(), func(c *corpus) {
		b.race("Warm: %s, no change", c, want, c.rounds, nil)
		b.race("Warm: %s, 1 edit", c, want, c.rounds, func() { c.edit(1) })
	})
}

func (b *bench) manyEdits() {
	want := targets{"medium": {5, 5}}
	b.eachSize(want.sizes(), func(c *corpus) {
		b.race("Warm: %s, 100 edits", c, want, c.rounds, func() { c.edit(100) })
	})
}

func (b *bench) scan() {
	want := targets{"medium": {3, 4}, "large": {4, 4}}
	configure := func(members string) {
		for _, m := range b.sharedField().motors {
			m.configure(members)
		}
	}
	configure(`"watch_files": false`)
	b.eachSize(want.sizes(), func(c *corpus) {
		b.race("Scan path: %s, 1 edit", c, want, c.rounds, func() { c.edit(1) })
	})
	configure("")
}

func (b *bench) commit() {
	want := targets{"medium": {3, 3}}
	b.eachSize(want.sizes(), func(c *corpus) {
		b.race("Commit, then run: %s", c, want, min(c.rounds, 5), func() {
			c.edit(1)
			c.Git("commit", "-qam", "edit")
		})
	})
}

func (b *bench) switchBranch() {
	want := targets{"medium": {3, 3}}
	b.eachSize(want.sizes(), func(c *corpus) {
		branches := [2]string{"other", "main"}
		c.Git("switch", "-qC", "other")
		c.edit(1000)
		c.Git("commit", "-qam", "other")
		f := b.sharedField()
		f.reach(b.links[0])
		for _, branch := range branches {
			c.Git("switch", "-q", branch)
			verify(f.contenders(), b.links[0], c)
		}
		runs := 0
		b.race("Switch branch, 1,000 files: %s", c, want, min(c.rounds, 5), func() {
			// Each contender runs straight after a switch, so the later ones of a round go back first.
			round := runs / len(f.contenders())
			runs++
			c.Git("switch", "-q", branches[(round+1)%2])
			c.Git("switch", "-q", branches[round%2])
		})
	})
}

// firstRuns times the first run from a checkout that next returns, with the field to run it on.
func (b *bench) firstRuns(title string, want targets, next func(c *corpus, host string) (*field, *corpus)) {
	b.eachSize(want.sizes(), func(base *corpus) {
		for _, host := range b.links {
			var times samples
			var contenders []contender
			for range b.roundsOr(3) {
				f, c := next(base, host)
				contenders = f.contenders()
				// Each starts with a quiet disk, not behind the writes of the one before.
				b.round(&times, contenders, job{host, c.Dir, "true"}, nil, func() {
					f.awaitIdle()
					testrig.Check(b.t, exec.Command("sync").Run())
				})
				verify(contenders[:len(f.motors)], host, c)
				f.awaitIdle()
			}
			b.report.addRace(fmt.Sprintf(title, base.name), host, contenders, times, want[base.name].on(host))
		}
	})
}

func (b *bench) secondWorktree() {
	b.firstRuns("Second worktree, first run: %s", targets{"medium": {2, 2}}, func(c *corpus, host string) (*field, *corpus) {
		f := b.sharedField()
		f.reach(host)
		verify(f.contenders(), host, c)
		return f, c.worktree()
	})
}

func (b *bench) cold() {
	b.firstRuns("Cold: %s", targets{"medium": {1, 1}}, func(c *corpus, host string) (*field, *corpus) {
		f := b.newField()
		f.reach(host)
		return f, c
	})
}
