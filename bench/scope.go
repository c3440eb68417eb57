package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
)

// scope is a testrig.T outside go test. An interrupt ends it at the next call of Helper.
type scope struct {
	ctx      context.Context
	failed   atomic.Bool
	ending   atomic.Bool
	mu       sync.Mutex
	cleanups []func()
}

// runScope runs body and then the clean-ups, and reports whether nothing failed.
func runScope(body func(*scope)) bool {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	t := &scope{ctx: ctx}
	isolate(func() { body(t) })
	t.ending.Store(true)
	for _, cleanup := range slices.Backward(t.cleanups) {
		isolate(cleanup)
	}
	return !t.Failed()
}

// isolate runs f on a goroutine that Fatalf may end.
func isolate(f func()) {
	var done sync.WaitGroup
	done.Go(f)
	done.Wait()
}

func (t *scope) Helper() {
	if t.ctx.Err() != nil && !t.ending.Load() {
		t.Fatalf("interrupted")
	}
}

func (t *scope) Cleanup(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cleanups = append(t.cleanups, f)
}

func (t *scope) Failed() bool { return t.failed.Load() }

func (t *scope) Logf(format string, args ...any) { log.Printf(format, args...) }

func (t *scope) Errorf(format string, args ...any) {
	t.failed.Store(true)
	log.Printf(format, args...)
}

func (t *scope) Fatalf(format string, args ...any) {
	t.Errorf(format, args...)
	runtime.Goexit()
}
