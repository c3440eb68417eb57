package mcp

import (
	"testing"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/wire"
)

func TestAcceptanceEndsEveryWaitButThatInTheQueue(t *testing.T) {
	for phase, want := range map[wire.Phase]string{wire.PhaseUpload: "", wire.PhaseQueue: "why"} {
		r := new(server).newReader(reading{}, cursor{}, false)
		r.safe = func() {}
		for _, e := range []client.Event{{Notice: &wire.Notice{Phase: phase, Text: "why"}}, {Accepted: &contract.Accepted{}}} {
			if err := r.emit(e); err != nil {
				t.Fatal(err)
			}
		}
		if got := r.reply().Message; got != want {
			t.Errorf("after %s the message is %q, want %q", phase, got, want)
		}
	}
}
