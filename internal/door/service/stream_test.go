package service

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/client/snapshot"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/resident"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// dying stands in for a service that dies at chosen moments: the nth connection gets the nth script
// and is then closed, and later ones are closed unanswered. It returns the door and the requests so far.
func dying(t *testing.T, scripts ...func(*wire.Conn, wire.Frame)) (*Door, func() []wire.Kind) {
	t.Helper()
	place := resident.Place{Dir: testrig.TempDir(t), Name: "service"}
	claim, err := place.Claim(t.Context())
	testrig.Check(t, err)
	listener, err := claim.Listen()
	testrig.Check(t, err)
	var (
		mu      sync.Mutex
		kinds   []wire.Kind
		serving sync.WaitGroup
	)
	serving.Go(func() {
		for i := 0; ; i++ {
			socket, err := listener.Accept()
			if err != nil {
				return
			}
			conn := wire.NewConn(socket, false)
			_, _ = conn.Read()
			request, _ := conn.Read()
			mu.Lock()
			kinds = append(kinds, request.Kind)
			mu.Unlock()
			if i < len(scripts) {
				scripts[i](conn, request)
			}
			_ = conn.Close()
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		serving.Wait()
		_ = claim.Close()
	})
	return NewDoor(place, Program{Path: "/nonexistent"}), func() []wire.Kind {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(kinds)
	}
}

func sends(messages ...wire.Message) func(*wire.Conn, wire.Frame) {
	return func(conn *wire.Conn, _ wire.Frame) {
		for _, m := range messages {
			_ = conn.Send(m)
		}
	}
}

func submitting() event {
	return event{Submitting: &client.Submitting{Ticket: client.Ticket{JobID: "job", Host: "box", Ledger: "ledger"}}}
}

func isRefusal(err error) bool {
	_, ok := errors.AsType[*contract.Refusal](err)
	return ok
}

func ignoring() client.Listener {
	return client.Listener{Emit: func(client.Event) error { return nil }, Patience: 50 * time.Millisecond}
}

func TestRunIsRepeatedOnlyUntilSubmitting(t *testing.T) {
	var resumed attachCall
	d, kinds := dying(t,
		sends(event{Notice: &wire.Notice{Phase: wire.PhaseSnapshot}}),
		func(conn *wire.Conn, _ wire.Frame) {
			_ = conn.Write(submitting())
			_ = conn.WriteOutput(wire.Output{Seq: 41, Bytes: []byte("x")})
			_ = conn.Flush()
		},
		sends(),
		func(conn *wire.Conn, request wire.Frame) {
			_ = request.Decode(&resumed)
			_ = conn.Send(event{Result: &client.Result{}})
		})
	to := ignoring()
	to.Patience = testrig.Patience
	testrig.Check(t, d.Run(t.Context(), client.Request{}, to))
	if got := kinds(); !slices.Equal(got, []wire.Kind{kindRun, kindRun, kindAttach, kindAttach}) {
		t.Errorf("the requests were %v", got)
	}
	if resumed.Job.Ticket != submitting().Submitting.Ticket || resumed.FromSeq != 42 {
		t.Errorf("it resumed with %+v", resumed)
	}
}

func TestOnlyAnUnsubmittedRunIsRefused(t *testing.T) {
	d, _ := dying(t)
	if err := d.Run(t.Context(), client.Request{}, ignoring()); !isRefusal(err) {
		t.Errorf("a service that never answers gave %v", err)
	}
	d, _ = dying(t, sends(submitting()))
	if err := d.Run(t.Context(), client.Request{}, ignoring()); isRefusal(err) || err == nil || !strings.Contains(err.Error(), "no contact") {
		t.Errorf("a service that never came back gave %v", err)
	}
	d, _ = dying(t, sends(submitting(), wire.Failure{Reason: contract.Unreachable, Message: "down"}))
	if err := d.Run(t.Context(), client.Request{}, ignoring()); isRefusal(err) || err == nil {
		t.Errorf("a runner that was lost after submission gave %v", err)
	}
}

func TestHangingUpStillHearsOfASubmissionUnderWay(t *testing.T) {
	for _, late := range [][]wire.Message{nil, {submitting()}} {
		ctx, hangUp := context.WithCancel(t.Context())
		d, _ := dying(t, func(conn *wire.Conn, request wire.Frame) {
			hangUp()
			if _, err := conn.Read(); errors.Is(err, io.EOF) {
				sends(late...)(conn, request)
			}
		})
		heard := 0
		err := d.Run(ctx, client.Request{}, client.Listener{Emit: func(client.Event) error { heard++; return nil }})
		if err == nil || heard != len(late) || isRefusal(err) != (heard == 0) {
			t.Errorf("with %d late events it heard %d and gave %v", len(late), heard, err)
		}
	}
}

func TestDetachedRunEndsOnceARestartedServiceShowsTheJob(t *testing.T) {
	d, _ := dying(t, sends(submitting()), sends(event{Notice: &wire.Notice{Phase: wire.PhaseQueue}}))
	var last client.Event
	testrig.Check(t, d.Run(t.Context(), client.Request{Detach: true}, client.Listener{Emit: func(e client.Event) error { last = e; return nil }}))
	if last.Accepted == nil || last.Accepted.JobID != "job" {
		t.Errorf("the last event was %+v", last)
	}
}

func TestDetachedRunTakesNoWaitForAnAcceptance(t *testing.T) {
	waiting := event{Notice: &wire.Notice{Phase: wire.PhaseQueue}} // for a pool's node, and then on the runner
	d, _ := dying(t, sends(waiting, submitting(), waiting, event{Accepted: &contract.Accepted{JobID: "job", QueuePosition: 3}}))
	var last client.Event
	testrig.Check(t, d.Run(t.Context(), client.Request{Detach: true}, client.Listener{Emit: func(e client.Event) error { last = e; return nil }}))
	if last.Accepted == nil || last.Accepted.QueuePosition != 3 {
		t.Errorf("the last event was %+v", last)
	}
}

func TestARemarkIsNotRepeatedByAnAttach(t *testing.T) {
	first, second := event{Notice: &wire.Notice{Text: "first"}}, event{Notice: &wire.Notice{Text: "second"}}
	d, _ := dying(t, sends(submitting(), first), sends(first, second, event{Result: &client.Result{}}))
	var remarks []string
	testrig.Check(t, d.Run(t.Context(), client.Request{}, client.Listener{Emit: func(e client.Event) error {
		if e.Notice != nil {
			remarks = append(remarks, e.Notice.Text)
		}
		return nil
	}}))
	if !slices.Equal(remarks, []string{"first", "second"}) {
		t.Errorf("the remarks were %q", remarks)
	}
}

func TestServiceLeavesWhenIdle(t *testing.T) {
	place := resident.Place{Dir: testrig.TempDir(t), Name: "service"}
	testrig.Check(t, Serve(t.Context(), Options{Place: place, Idle: time.Millisecond}))
	if log := testrig.ReadFile(t, place.LogPath()); !strings.Contains(log, "reason=idle") {
		t.Errorf("the log is %s", log)
	}
}

func TestTypedGlobsStartAtTheRoot(t *testing.T) {
	paths := snapshot.Paths{Key: "/nowhere/[app]", Cwd: "/nowhere/[app]/a*"}
	for typed, want := range map[string]string{
		"*.xml": `a\*/*.xml`, "./out/": `a\*/out`, "../dist/**": "dist/**", "..": "**", "/nowhere/[app]/b/*": "b/*",
		"../../other": "", "/etc/passwd": "",
	} {
		got, err := fromRoot([]string{typed}, paths)
		if strings.Join(got, "") != want || (err != nil) != (want == "") {
			t.Errorf("%s gave %q and %v, want %q", typed, got, err, want)
		}
	}
}
