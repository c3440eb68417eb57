package main

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

// The ssh aliases of a runner, by link.
const (
	nearHost = "loopback"
	farHost  = "40ms"
)

const farRoundTrip = 40 * time.Millisecond

// rest comes before each timed run, so that no contender pays for the clean-up of the one before it.
const rest = 30 * time.Millisecond

// pause is the rest. It first has the disk empty its own cache, by syncing one byte: else the next contender that syncs
// anything waits for all that the last one wrote, which for git on the large checkout is three indexes of 8 MB.
// Nobody's files leave the kernel's cache for that.
func (b *bench) pause() {
	if b.flush {
		_, err := b.flusher.WriteAt([]byte{0}, 0)
		testrig.Check(b.t, errors.Join(err, b.flusher.Sync()))
	}
	time.Sleep(rest)
}

// job is a script to run on host from the checkout at dir.
type job struct{ host, dir, script string }

// contender is one way to run a job, which must succeed. A nil stdout discards the output.
type contender struct {
	name string
	run  func(j job, stdout io.Writer)
}

// field is all the contenders, each with an empty runner of its own.
type field struct {
	motors  []*motor
	scripts *scripts
	spent   time.Duration // the motors' CPU time when they were last seen idle
}

func (b *bench) newField() *field {
	f := &field{scripts: newScripts(b.t)}
	for _, door := range b.doors {
		f.motors = append(f.motors, b.newMotor(door))
	}
	return f
}

func (b *bench) sharedField() *field {
	if b.shared == nil {
		b.shared = b.newField()
	}
	return b.shared
}

// reach makes the next runs of every motor go over the link, with the runner installed and the link open.
func (f *field) reach(host string) {
	for _, m := range f.motors {
		m.reach(host)
	}
}

// awaitIdle waits out the work that motor puts off until after a first run, so that it slows no other contender.
func (f *field) awaitIdle() {
	for range 30 {
		var spent time.Duration
		for _, m := range f.motors {
			for _, p := range m.world.Processes() {
				spent += p.CPU()
			}
		}
		if spent == f.spent {
			return
		}
		f.spent = spent
		time.Sleep(700 * time.Millisecond)
	}
}

// only returns the field with just the motors behind these doors.
func (f *field) only(doors ...string) *field {
	motors := slices.DeleteFunc(slices.Clone(f.motors), func(m *motor) bool { return !slices.Contains(doors, m.name) })
	return &field{motors: motors, scripts: f.scripts}
}

// against lists the motors, then the baselines.
func (f *field) against(baselines ...contender) []contender {
	var all []contender
	for _, m := range f.motors {
		all = append(all, m.contender)
	}
	return append(all, baselines...)
}

func (f *field) contenders() []contender { return f.against(f.scripts.rsync(), f.scripts.git()) }

// samples holds the times of each contender.
type samples [][]time.Duration

// round times each contender once, starting with another in each round. before runs ahead of each, untimed.
func (b *bench) round(s *samples, contenders []contender, j job, stdout io.Writer, before func()) {
	if *s == nil {
		*s = make(samples, len(contenders))
	}
	first := len((*s)[0])
	for turn := range contenders {
		i := (first + turn) % len(contenders)
		b.pause()
		if before != nil {
			before()
		}
		start := time.Now()
		contenders[i].run(j, stdout)
		(*s)[i] = append((*s)[i], time.Since(start))
	}
}

func median[T ~int64](values []T) T {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func (b *bench) roundsOr(usual int) int { return cmp.Or(b.rounds, usual) }

// verify fails unless every contender's job sees the last edit, so that no stale tree is timed as a fast one.
func verify(contenders []contender, host string, c *corpus) {
	for _, contender := range contenders {
		var got strings.Builder
		contender.run(job{host, c.Dir, "sha256sum <" + testrig.Quote(c.edited)}, &got)
		if got.String() != fmt.Sprintf("%x  -\n", sha256.Sum256([]byte(c.Read(c.edited)))) {
			c.t.Fatalf("%s ran on a stale %s", contender.name, c.edited)
		}
	}
}

func runCommand(t *scope, cmd *exec.Cmd, stdout io.Writer) {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = stdout, &stderr
	if err := cmd.Run(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &stderr)
	}
}
