package broker

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Broker is the client's side. It starts the companion when a call first needs it, and again after its death.
// It is safe for concurrent use.
type Broker struct {
	find func(ctx context.Context, progress func(string)) (path string, err error)
	// turn holds the latest companion, or nil. Whoever has taken it out may replace it.
	turn chan *companion
}

// New does no I/O. find returns the companion's path, and tells progress if that will take long.
func New(find func(ctx context.Context, progress func(string)) (string, error)) *Broker {
	b := &Broker{find: find, turn: make(chan *companion, 1)}
	b.turn <- nil
	return b
}

// Start makes sure that the companion runs.
func (b *Broker) Start(ctx context.Context, progress func(string)) error {
	_, err := b.running(ctx, progress)
	return err
}

func (b *Broker) running(ctx context.Context, progress func(string)) (*companion, error) {
	var c *companion
	select {
	case c = <-b.turn:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	defer func() { b.turn <- c }()
	if c != nil && !c.ended() {
		return c, nil
	}
	path, err := b.find(ctx, progress)
	if err == nil {
		c, err = start(ctx, path)
	}
	return c, err
}

// Call makes a call, once more if the companion dies over it. A patience other than zero bounds the wait for the
// reply, but not that for the companion's start. If Nomad fails the call or stays silent, the error is an *Error.
func (b *Broker) Call(ctx context.Context, patience time.Duration, call Call) (Reply, error) {
	reply, err := b.try(ctx, patience, call)
	if errors.Is(err, errEnded) {
		return b.try(ctx, patience, call)
	}
	return reply, err
}

func (b *Broker) try(ctx context.Context, patience time.Duration, call Call) (Reply, error) {
	c, err := b.running(ctx, func(string) {})
	if err != nil {
		return Reply{}, err
	}
	if patience > 0 {
		var stop context.CancelFunc
		ctx, stop = context.WithTimeoutCause(ctx, patience, &Error{Text: fmt.Sprintf("no answer in %v", patience)})
		defer stop()
	}
	return c.call(ctx, call)
}

// Close ends the companion. All calls must have returned.
func (b *Broker) Close() {
	if c := <-b.turn; c != nil {
		c.kill()
		<-c.done
	}
	b.turn <- nil
}
