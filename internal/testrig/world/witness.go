package world

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

// Witness hears from jobs directly, through a named pipe, so that a test knows what ran whatever motor says.
type Witness struct {
	t    testrig.T
	pipe *os.File

	mu    sync.Mutex
	lines []string
	syncs chan struct{}
}

// NewWitness makes a witness that later jobs can reach.
func (w *World) NewWitness() *Witness {
	w.t.Helper()
	dir := testrig.TempDir(w.t)
	path := filepath.Join(dir, "witness")
	testrig.Output(w.t, exec.Command("mkfifo", "-m", "666", path))
	pipe, err := os.OpenFile(path, os.O_RDWR, 0)
	testrig.Check(w.t, err)
	w.Mount(dir)
	witness := &Witness{t: w.t, pipe: pipe, syncs: make(chan struct{}, 1)}
	var listening sync.WaitGroup
	listening.Go(witness.listen)
	w.t.Cleanup(func() {
		_ = pipe.Close()
		listening.Wait()
	})
	return witness
}

func (w *Witness) listen() {
	for lines := bufio.NewScanner(w.pipe); lines.Scan(); {
		if lines.Text() == "" {
			w.syncs <- struct{}{}
			continue
		}
		w.mu.Lock()
		w.lines = append(w.lines, lines.Text())
		w.mu.Unlock()
	}
}

// Tell returns a shell command that tells the witness one short line, which must not be empty.
func (w *Witness) Tell(line string) string {
	return testrig.Quote("echo", line) + " >" + testrig.Quote(w.pipe.Name())
}

// Heard returns, in order, every line that was told before the call.
func (w *Witness) Heard() []string {
	w.t.Helper()
	_, err := w.pipe.WriteString("\n") // comes out behind all earlier lines
	testrig.Check(w.t, err)
	<-w.syncs
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clip(w.lines)
}
