package world

import (
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

// Gate holds jobs at a chosen line of their script until the test opens it.
type Gate struct {
	Wait string // a shell command that returns once the gate is open
	lock *flock.Flock
}

// NewGate makes a closed gate. It opens by itself when the test ends.
func (w *World) NewGate() *Gate {
	w.t.Helper()
	dir := filepath.Join(w.scratch, "gates")
	if os.Mkdir(dir, 0o755) == nil {
		w.Mount(dir)
	}
	file, err := os.CreateTemp(dir, "gate")
	testrig.Check(w.t, err)
	testrig.Check(w.t, file.Chmod(0o644))
	testrig.Check(w.t, file.Close())
	g := &Gate{Wait: "flock -s " + testrig.Quote(file.Name()) + " true", lock: flock.New(file.Name())}
	testrig.Check(w.t, g.lock.Lock())
	w.t.Cleanup(g.Open)
	return g
}

// Open lets waiting and later jobs through.
func (g *Gate) Open() { _ = g.lock.Unlock() }
