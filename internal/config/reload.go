package config

import (
	"io/fs"
	"os"
	"sync"
	"time"
)

// clockGrain is the coarsest mtime in common use. A file read within it of its last write
// could change again without its stat changing, so it is read again next time.
const clockGrain = 2 * time.Second

// A Reloader keeps a config in step with its file, at the cost of one stat per use.
// It is safe for concurrent use.
type Reloader[T any] struct {
	path string
	load func(path string) (*T, error)

	mu      sync.Mutex
	value   *T
	err     error
	stat    fs.FileInfo // nil when the file was absent
	settled bool
}

// NewReloader follows the file at path. It holds fallback until the file first loads.
func NewReloader[T any](path string, fallback *T, load func(path string) (*T, error)) *Reloader[T] {
	return &Reloader[T]{path: path, load: load, value: fallback}
}

// FollowClient follows a client config.
func FollowClient(path string) *Reloader[Client] {
	return NewReloader(path, DefaultClient(), LoadClient)
}

// FollowRunner follows a runner config for one instance.
func FollowRunner(path, instance string) *Reloader[Runner] {
	return NewReloader(path, DefaultRunner(), func(path string) (*Runner, error) { return LoadRunner(path, instance) })
}

// Load returns the config as the file has it now. While the file is broken it returns the error
// along with the last good value, so that new work can be refused while old work goes on.
func (r *Reloader[T]) Load() (*T, error) {
	stat, _ := os.Stat(r.path) // A failure that matters is reported by load.
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.settled && sameStat(r.stat, stat) {
		return r.value, r.err
	}
	value, err := r.load(r.path)
	if err == nil {
		r.value = value
	}
	r.stat, r.err = stat, err
	r.settled = err == nil && (stat == nil || time.Since(stat.ModTime()).Abs() > clockGrain)
	return r.value, r.err
}

// Current is Load without the error: the last good config.
func (r *Reloader[T]) Current() *T {
	value, _ := r.Load()
	return value
}

func sameStat(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime()) && a.Mode() == b.Mode()
}
