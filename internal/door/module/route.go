package module

import (
	"context"
	"sync"

	"github.com/cortexkit/ck-motor/internal/client/state"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
)

// route is one admitted caller and its open calls.
type route struct {
	subc.Route
	role      role
	principal subc.Principal
	scope     *subc.Scope
	session   string

	mu     sync.Mutex
	closed bool
	calls  map[uint64]context.CancelFunc
	// submitted holds the jobs that a direct route may reach without a secret.
	submitted map[string]bool
}

func newRoute(bind subc.Bind, role role) *route {
	return &route{
		Route: subc.Route{Channel: bind.Channel, Epoch: bind.Epoch},
		role:  role, principal: bind.Principal, scope: bind.Scope, session: bind.Identity.Session,
		calls: map[uint64]context.CancelFunc{}, submitted: map[string]bool{},
	}
}

// begin opens a call, unless one of that number is open. Its context ends when
// the caller cancels it or the route closes.
func (r *route) begin(corr uint64) (context.Context, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.calls[corr] != nil {
		return nil, false
	}
	ctx, cancel := context.WithCancel(context.Background())
	r.calls[corr] = cancel
	return ctx, true
}

func (r *route) cancel(corr uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if cancel := r.calls[corr]; cancel != nil {
		cancel()
	}
}

// finish closes a call and reports whether anyone is left to hear of it.
func (r *route) finish(corr uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls[corr]()
	delete(r.calls, corr)
	return !r.closed
}

func (r *route) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	for _, cancel := range r.calls {
		cancel()
	}
}

func (r *route) remember(jobID string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.submitted[jobID] = true
}

func (r *route) didSubmit(jobID string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.submitted[jobID]
}

// attribution is nil unless the route has a scope. The preset is not checked.
func (r *route) attribution(preset *string) *state.Attribution {
	if r.scope == nil {
		return nil
	}
	return &state.Attribution{Session: r.session, Preset: preset, ScopeRef: r.scope.Ref, ScopeEpoch: r.scope.Epoch}
}
