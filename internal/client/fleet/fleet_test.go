package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/cortexkit/ck-motor/internal/client/fleet/broker"
	"github.com/cortexkit/ck-motor/internal/client/fleet/nomad"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/testrig"
)

// TestMain lets this program be its own companion, so that the race detector sees both sides.
func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) != broker.Program {
		m.Run()
	} else if err := broker.Serve(context.Background(), os.Stdin, os.Stdout, new(nomad.Clients).Answer); err != nil {
		log.Fatal(err)
	}
}

// fleetBehind returns a fleet whose pool "team" is a server that answers as told. It is for faults that a real Nomad
// cannot be made to have.
func fleetBehind(t *testing.T, handler http.HandlerFunc) *Fleet {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Nomad-Index", "1")
		w.Header().Set("X-Nomad-LastContact", "0")
		handler(w, r)
	}))
	t.Cleanup(server.Close)
	self, err := os.Executable()
	testrig.Check(t, err)
	companion := filepath.Join(t.TempDir(), broker.Program)
	testrig.Check(t, os.Symlink(self, companion))
	settings := &config.Client{Pools: map[string]config.Pool{"team": {Address: server.URL}}}
	f := New(Options{File: filepath.Join(t.TempDir(), "pools.json"), Config: func() *config.Client { return settings }, Log: slog.New(slog.DiscardHandler)})
	f.broker = broker.New(func(context.Context, func(string)) (string, error) { return companion, nil })
	t.Cleanup(f.Close)
	return f
}

func TestAJobBehindASlowPlacementIsToldThatItWaits(t *testing.T) {
	f, where := New(Options{}), place{"pool", "/workspace"}
	_, done, err := f.shareOrLead(t.Context(), where, &search{})
	if err != nil {
		t.Fatal(err)
	}
	defer done()
	told := errors.New("told")
	if _, _, err := f.shareOrLead(t.Context(), where, &search{Need: Need{Waiting: func(string) error { return told }}}); !errors.Is(err, told) {
		t.Errorf("the wait ended with %v", err)
	}
}

func TestAWarmNodeIsWaitedForWhileItsIdleAllocationEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, where := New(Options{Log: slog.New(slog.DiscardHandler)}), place{"team", "/workspace"}
		defer f.Close()
		absent := broker.New(func(context.Context, func(string)) (string, error) { return "", os.ErrNotExist })
		a := &allocation{cluster: &cluster{name: where.pool, broker: absent}, node: Node{Node: broker.Node{ID: "warm"}}, users: 1}
		f.current[where] = a
		(&Lease{f: f, place: where, a: a}).Release(Ended)
		time.Sleep(idleFor + time.Second)
		if f.vacate(a.cluster, []string{"other"}) || !f.vacate(a.cluster, []string{"warm"}) {
			t.Error("room is not expected on the warm node alone")
		}
		if time.Sleep(vacatePatience); f.vacate(a.cluster, nil) {
			t.Error("room is still expected")
		}
	})
}

func TestANodeThatCannotBeReadDoesNotHideTheOthers(t *testing.T) {
	hosts := map[string]string{"good": "motor@good", "misnamed": "-oProxyCommand=x", "other": ""}
	f := fleetBehind(t, func(w http.ResponseWriter, r *http.Request) {
		id := filepath.Base(r.URL.Path)
		switch host, ok := hosts[id]; {
		case id == "nodes":
			var stubs []api.NodeListStub
			for _, id := range []string{"unread", "other", "misnamed", "good", "purged"} {
				stubs = append(stubs, api.NodeListStub{ID: id, Name: id, NodePool: api.NodePoolDefault})
			}
			_ = json.NewEncoder(w).Encode(stubs)
		case ok:
			_ = json.NewEncoder(w).Encode(api.Node{Name: id, Meta: map[string]string{broker.HostKey: host}})
		case id == "purged":
			http.NotFound(w, r)
		default:
			http.Error(w, "no leader", http.StatusInternalServerError)
		}
	})
	nodes, err := f.Nodes(t.Context(), "team", "")
	testrig.Check(t, err)
	var got []string
	for _, node := range nodes {
		got = append(got, fmt.Sprint(node.Name, " ", node.Fault != nil))
	}
	if got, want := strings.Join(got, ", "), "good false, misnamed true, unread true"; got != want {
		t.Errorf("the nodes and whether they have a fault: %s; want %s", got, want)
	}
}

func TestANodeThatLeftItsPoolIsForgotten(t *testing.T) {
	var lists atomic.Int32
	f := fleetBehind(t, func(w http.ResponseWriter, r *http.Request) {
		if filepath.Base(r.URL.Path) == "nodes" {
			_ = json.NewEncoder(w).Encode([]api.NodeListStub{{ID: fmt.Sprint("node", lists.Add(1)), NodePool: api.NodePoolDefault}})
		} else {
			_ = json.NewEncoder(w).Encode(api.Node{Meta: map[string]string{broker.HostKey: "motor@node"}})
		}
	})
	f.seen[member{"another", "node1"}] = Node{}
	for range 3 {
		_, err := f.Nodes(t.Context(), "team", "")
		testrig.Check(t, err)
	}
	if len(f.seen) != 2 {
		t.Errorf("want the last node and the other pool's, got %v", f.seen)
	}
}

func TestEachCallHasTheVariablesOfItsMoment(t *testing.T) {
	var token atomic.Value
	f := fleetBehind(t, func(w http.ResponseWriter, r *http.Request) {
		token.Store(r.Header.Get("X-Nomad-Token"))
		http.Error(w, "Permission denied", http.StatusForbidden)
	})
	for _, want := range []string{"first", "second", ""} {
		if t.Setenv("NOMAD_TOKEN", want); want == "" {
			testrig.Check(t, os.Unsetenv("NOMAD_TOKEN"))
		}
		if _, err := f.Nodes(t.Context(), "team", ""); err == nil || !strings.Contains(err.Error(), "set NOMAD_TOKEN") || token.Load() != want {
			t.Errorf("with the token %q, Nomad saw %q and the error is %v", want, token.Load(), err)
		}
	}
}

func TestAPlacementThatIsGivenUpIsWithdrawnAndRemoved(t *testing.T) {
	ctx, giveUp := context.WithCancel(t.Context())
	withdrawn, removed := make(chan struct{}), make(chan struct{})
	f := fleetBehind(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.Method {
		case http.MethodGet: // the evaluation, which never ends
			giveUp()
			<-r.Context().Done()
			close(withdrawn)
		case http.MethodDelete:
			close(removed)
		}
		_, _ = w.Write([]byte(`{"EvalID": "e"}`))
	})
	if _, err := f.Acquire(ctx, Need{Pool: "team"}); err == nil {
		t.Error("there is a lease")
	}
	<-withdrawn
	<-removed
}

func TestACompanionOfAnotherReleaseIsRefused(t *testing.T) {
	f := fleetBehind(t, http.NotFound)
	other := filepath.Join(t.TempDir(), broker.Program)
	testrig.Check(t, testrig.WriteProgram(other, []byte("#!/bin/sh\necho ck-motor-nomad 0; exec cat\n")))
	f.broker = broker.New(func(context.Context, func(string)) (string, error) { return other, nil })
	if _, err := f.Acquire(t.Context(), Need{Pool: "team"}); err == nil || !strings.Contains(err.Error(), "from the same release") {
		t.Errorf("the error is %v", err)
	}
}
