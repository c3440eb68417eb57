package client

import (
	"testing"

	"github.com/cortexkit/ck-motor/internal/wire"
)

func TestARunnerThatKeepsFailingIsNoContact(t *testing.T) {
	body, err := wire.Marshal(wire.Failure{Message: "input/output error"})
	if err != nil {
		t.Fatal(err)
	}
	failure := wire.Frame{Kind: wire.KindFailure, Body: body}
	output := wire.Frame{Kind: wire.KindOutput, Body: []byte{0, 0, 0, 0, 0, 0, 0, 1, 0}}
	f := &follower{to: Listener{Emit: func(Event) error { return nil }}}
	for i, step := range []struct {
		frame   wire.Frame
		contact bool
	}{{failure, true}, {failure, false}, {output, true}, {failure, true}} {
		f.contact = true
		over, err := f.handle(step.frame)
		if over || (err != nil) != (step.frame.Kind == wire.KindFailure) || f.contact != step.contact {
			t.Errorf("step %d: over=%v, contact=%v: %v", i, over, f.contact, err)
		}
	}
}
