package mcp

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/wire"
)

func TestAWaitOfZeroIsNotTheDefault(t *testing.T) {
	for arguments, want := range map[string]time.Duration{
		`{}`: 45 * time.Second, `{"wait_seconds": 0}`: time.Second, `{"wait_seconds": 7}`: 7 * time.Second, `{"wait_seconds": 4000000000}`: time.Hour,
	} {
		var how reading
		err := json.Unmarshal([]byte(arguments), &how)
		if got := new(server).newReader(how, cursor{}, false).wait; err != nil || got != want {
			t.Errorf("%s: waits %v, %v", arguments, got, err)
		}
	}
}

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
