package daemon

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/cortexkit/ck-motor/internal/door/module/subc"
	"github.com/cortexkit/ck-motor/internal/testrig"
)

func TestMain(m *testing.M) { testrig.RunWithoutLeaks(m) }

func TestRouteHas32Credits(t *testing.T) {
	d := New(t, Options{})
	ends := make(chan func(), 40)
	module := d.Serve(MotorID, nil, func(_ subc.Principal, request subc.Frame, send func(subc.Frame)) {
		if open := d.Module(MotorID).OpenCalls(); open > credits {
			t.Errorf("%d calls are open", open)
		}
		ends <- func() { send(request.Reply(subc.Response, nil)) }
	})
	caller := d.Bind(AFT())
	var calls sync.WaitGroup
	for range 40 {
		calls.Go(func() {
			if _, err := caller.Ask(nil); err != nil {
				t.Error(err)
			}
		})
	}
	testrig.Eventually(t, "the credits to run out", func() bool { return module.OpenCalls() == credits })
	for range 40 {
		(<-ends)()
	}
	calls.Wait()
}

func TestOversizeReplyBecomesAnError(t *testing.T) {
	d := New(t, Options{})
	d.Serve(MotorID, nil, func(_ subc.Principal, request subc.Frame, send func(subc.Frame)) {
		send(request.Reply(subc.Response, make([]byte, subc.MaxReply-subc.HeaderSize+len(request.Body))))
	})
	caller := d.Bind(AFT())
	_, over := caller.Ask([]byte("1"))
	if _, atLimit := caller.Ask(nil); subc.ErrorCode(over) != "frame_too_large" || atLimit != nil {
		t.Errorf("over the limit: %v; at it: %v", over, atLimit)
	}
}

func TestSlowConsumerIsDropped(t *testing.T) {
	d := New(t, Options{SlowConsumer: RealSlowConsumer})
	d.Serve(MotorID, nil, func(_ subc.Principal, request subc.Frame, send func(subc.Frame)) {
		for range 1000 {
			if d.Dropped() == 0 {
				send(request.Reply(subc.StreamData, make([]byte, 1<<20)))
			}
		}
	})
	caller := d.Bind(AFT())
	_, err := caller.Consumer.Stream(context.Background(), caller.Route, nil, func([]byte) error {
		testrig.Within(testrig.Patience, func() bool { return d.Dropped() > 0 })
		return nil
	})
	if err == nil || errors.Is(err, subc.ErrNotSent) || d.Dropped() != 1 {
		t.Errorf("got %v and %d dropped", err, d.Dropped())
	}
}
