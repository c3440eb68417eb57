package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

const mebibyte = 1 << 20

// bytesSent counts what crosses the link toward the runner, ssh's own framing included.
func (b *bench) bytesSent() {
	encoder, err := zstd.NewWriter(nil)
	testrig.Check(b.t, err)
	b.eachSize([]string{"medium"}, func(c *corpus) {
		for _, m := range b.sharedField().only(serviceDoor, daemonDoor, mcpDoor).motors {
			m.reach(farHost)
			count := func(title string, from *corpus, limit int) {
				m.far.ResetStats()
				m.run(job{farHost, from.Dir, "true"}, nil)
				stats := m.far.Stats()
				b.report.addLimit(fmt.Sprintf("Bytes sent: %s, %s", c.name, title), m.name,
					fmt.Sprintf("%d; round trips: %d", stats.Up, stats.RoundTrips), fmt.Sprint("at most ", limit), stats.Up <= int64(limit))
			}
			verify([]contender{m.contender}, farHost, c)
			count("no change", c, 2<<10)
			c.edit(1)
			count("1 edit", c, len(encoder.EncodeAll([]byte(c.Read(c.edited)), nil))+2<<10)
			count("second worktree", c.worktree(), 64<<10)
		}
	})
}

// byteCounter discards what it counts.
type byteCounter int64

func (n *byteCounter) Write(p []byte) (int, error) {
	*n += byteCounter(len(p))
	return len(p), nil
}

func (b *bench) output() {
	f := b.sharedField().only(serviceDoor, daemonDoor)
	if len(f.motors) == 0 {
		return
	}
	// The job prints one file again and again. It is far longer than a compressor's memory.
	pieces := (b.outputMiB + 63) / 64
	size := b.outputMiB * mebibyte / pieces
	dir := testrig.TempDir(b.t)
	testrig.WriteFiles(b.t, dir, testrig.Files{"random": randomBytes(0, size), "logs": buildLog(size)})
	for _, m := range f.motors {
		m.world.Mount(dir)
	}
	contenders := f.against(f.scripts.plain())
	for _, host := range b.links {
		f.reach(host)
		rounds := 5
		if host == farHost {
			rounds = 1 // The link sets the pace, and that is steady.
		}
		for _, kind := range []struct {
			file, title string
			want        target
		}{{"random", "random bytes", target{0.6, 0.6}}, {"logs", "build logs", target{far: 2}}} {
			script := "cat" + strings.Repeat(" "+testrig.Quote(filepath.Join(dir, kind.file)), pieces)
			var times samples
			for range b.roundsOr(rounds) {
				var got byteCounter
				b.round(&times, contenders, job{host, f.motors[0].world.Dir, script}, &got, nil)
				if want := len(contenders) * pieces * size; int(got) != want {
					b.t.Fatalf("the contenders printed %d bytes, not %d", got, want)
				}
			}
			b.report.addRace(fmt.Sprintf("Output: %d MiB of %s", b.outputMiB, kind.title), host, contenders, times, kind.want.on(host))
		}
	}
}

// buildLog returns n bytes like the output of a verbose build.
func buildLog(n int) string {
	r := rand.New(rand.NewPCG(1, 2))
	var log strings.Builder
	for step := 0; log.Len() < n; step++ {
		path := nested(r.IntN(100_000))
		switch r.IntN(8) {
		case 0:
			fmt.Fprintf(&log, "%s:%d:%d: warning: unused variable 'step%x' [-Wunused-variable]\n", path, r.IntN(900), r.IntN(80), r.Uint32())
		case 1, 2:
			fmt.Fprintf(&log, "--- PASS: TestStep%x (%.2fs)\n", r.Uint32(), r.Float64())
		default:
			fmt.Fprintf(&log, "[%d/999999] cc -O2 -g -Wall -Iinclude -c src/%s -o build/%[2]s.o\n", step, path)
		}
	}
	return log.String()[:n]
}

// atMostTwice times two contenders and reports whether the first takes at most twice as long as the second.
func (b *bench) atMostTwice(title, door string, pair []contender, j job, rounds int) {
	var times samples
	for range b.roundsOr(rounds) {
		b.round(&times, pair, j, nil, nil)
	}
	ours, theirs := median(times[0]), median(times[1])
	ratio := float64(ours) / float64(theirs)
	b.report.addLimit(title, door, fmt.Sprintf("%.2fx (%s ms against %s)", ratio, milliseconds(ours), milliseconds(theirs)), "at most 2x", ratio <= 2)
}

func (b *bench) startup() {
	dir := testrig.TempDir(b.t)
	testrig.WriteFiles(b.t, dir, testrig.Files{"empty.go": "package main\n\nfunc main() {}\n"})
	build := exec.Command("go", "build", "-ldflags=-s -w", "empty.go")
	build.Dir, build.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
	testrig.Output(b.t, build)
	program := func(path string) contender {
		return contender{run: func(_ job, stdout io.Writer) { runCommand(b.t, exec.Command(path, "--version"), stdout) }}
	}
	b.atMostTwice("Start-up, against an empty Go program", "", []contender{program(b.binary), program(filepath.Join(dir, "empty"))}, job{}, 51)
}

func (b *bench) retained() {
	b.eachSize([]string{"small"}, func(c *corpus) {
		for _, door := range b.doors {
			full, empty := b.newMotor(door), b.newMotor(door)
			full.reach(nearHost)
			const callers = 4
			var filling sync.WaitGroup
			for caller := range callers {
				dir := full.world.Worktree(fmt.Sprint("caller", caller)).Dir
				filling.Go(func() {
					for n := caller; n < b.jobs; n += callers {
						full.run(job{nearHost, dir, "true"}, nil)
					}
				})
			}
			filling.Wait()
			empty.reach(nearHost)
			pair := []contender{full.contender, empty.contender}
			verify(pair, nearHost, c)
			b.atMostTwice(fmt.Sprintf("Warm run with %d retained jobs, against none", b.jobs), door, pair, job{nearHost, c.Dir, "true"}, 31)
		}
	})
}

func (b *bench) memory() {
	const limit = 100 * mebibyte
	b.eachSize([]string{"large"}, func(c *corpus) {
		second := c.worktree()
		for _, door := range b.doors {
			if door == poolDoor {
				continue // its runners are not the world's own
			}
			m := b.newMotor(door)
			m.reach(nearHost)
			track := func(c *corpus) [2]int64 {
				for range 5 {
					m.run(job{nearHost, c.Dir, "true"}, nil)
				}
				(&field{motors: []*motor{m}}).awaitIdle()
				time.Sleep(3 * time.Second) // Memory is given back only after a rest.
				return [2]int64{m.memory(world.Service, world.Module), m.memory(world.Runner)}
			}
			one, two := track(c), track(second)
			for i, side := range []string{"client", "runner"} {
				b.report.addLimit(fmt.Sprintf("Memory of the %s: %s", side, c.name), door,
					fmt.Sprintf("%d MiB", one[i]/mebibyte), "under 100 MiB", one[i] < limit)
				b.report.addLimit(fmt.Sprintf("Memory of the %s: a further worktree", side), door,
					fmt.Sprintf("%+d MiB", (two[i]-one[i])/mebibyte), "under 50 MiB", two[i]-one[i] < limit/2)
			}
		}
	})
}
