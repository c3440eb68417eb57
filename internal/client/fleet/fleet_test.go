package fleet

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
)

func TestAJobBehindASlowPlacementIsToldThatItWaits(t *testing.T) {
	f, where := New(Options{}), place{"pool", "/workspace"}
	_, done, err := f.shareOrLead(t.Context(), where, claim{}, Need{})
	if err != nil {
		t.Fatal(err)
	}
	defer done()
	told := errors.New("told")
	if _, _, err := f.shareOrLead(t.Context(), where, claim{}, Need{Waiting: func(string) error { return told }}); !errors.Is(err, told) {
		t.Errorf("the wait ended with %v", err)
	}
}

func TestAnAllocationIsKeptOnlyAfterAPromptEnd(t *testing.T) {
	for how, wantKept := range map[Parting]bool{Ended: true, Late: false} {
		var removals atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			removals.Add(1)
			_, _ = w.Write([]byte("{}"))
		}))
		defer server.Close()
		api, err := nomad.NewClient(&nomad.Config{Address: server.URL})
		if err != nil {
			t.Fatal(err)
		}
		f, where := New(Options{Log: slog.New(slog.DiscardHandler)}), place{"pool", "/workspace"}
		a := &allocation{cluster: &cluster{api: api}, users: 1}
		f.current[where] = a
		(&Lease{f: f, place: where, a: a}).Release(how)
		if kept := f.current[where] != nil; kept != wantKept {
			t.Errorf("parting %d: kept is %v", how, kept)
		}
		if f.Close(); removals.Load() != 1 {
			t.Errorf("parting %d: %d removals", how, removals.Load())
		}
	}
}
