package module

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/client/credential"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
	"github.com/cortexkit/ck-motor/internal/fault"
)

const (
	vaultID = "claustrum"
	// vaultCallTimeout bounds a call with all its attempts, and
	// vaultFrameTimeout each answer awaited within it.
	vaultCallTimeout  = 10*time.Second + fault.Slack
	vaultFrameTimeout = 3*time.Second + fault.Slack
	vaultAttempts     = 3
)

// vaultRoute carries calls to the vault over a connection of its own, since
// the one on which a module serves cannot also consume. It connects at first need.
type vaultRoute struct {
	connectionFile string
	launch         subc.Launch

	mu       sync.Mutex // one call at a time
	consumer *subc.Consumer
	route    subc.Route
}

func newVaultRoute(connectionFile string, launch subc.Launch) *vaultRoute {
	return &vaultRoute{connectionFile: connectionFile, launch: launch}
}

// Call implements credential.Vault. A route that died while idle is replaced,
// so that it does not pass for a refusal.
func (v *vaultRoute) Call(ctx context.Context, request []byte) (reply []byte, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, vaultCallTimeout)
	defer cancel()
	for range vaultAttempts {
		if reply, err = v.attempt(ctx, request); err == nil {
			return reply, nil
		}
		if !worthRepeating(err) {
			break
		}
		v.disconnect()
		if ctx.Err() != nil {
			break
		}
	}
	switch {
	case subc.ErrorCode(err) != "":
		return nil, &credential.VaultError{Code: subc.ErrorCode(err)}
	case errors.Is(err, subc.ErrHandshake) && !errors.Is(err, os.ErrDeadlineExceeded):
		return nil, &credential.VaultError{Code: "handshake_failed", Class: credential.Unauthorized}
	}
	return nil, err
}

func worthRepeating(err error) bool {
	switch subc.ErrorCode(err) {
	case "", "unknown_module", "module_warming", "target_unavailable", "module_timeout":
		return true
	}
	return subc.IsUndelivered(err)
}

func (v *vaultRoute) attempt(ctx context.Context, request []byte) ([]byte, error) {
	if v.consumer == nil {
		if err := v.connect(ctx); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, vaultFrameTimeout)
	defer cancel()
	return v.consumer.Call(ctx, v.route, request)
}

func (v *vaultRoute) connect(ctx context.Context) error {
	conn, err := dial(ctx, v.connectionFile)
	if err != nil {
		return err
	}
	v.consumer = subc.NewConsumer(conn)
	var self *subc.ConsumerIdentity
	if v.launch.Nonce != "" {
		self = &subc.ConsumerIdentity{ModuleID: v.launch.ModuleID, LaunchNonce: v.launch.Nonce}
	}
	dir, err := os.Getwd()
	if err != nil {
		dir = string(os.PathSeparator)
	}
	ctx, cancel := context.WithTimeout(ctx, vaultFrameTimeout)
	defer cancel()
	v.route, err = v.consumer.Open(ctx, vaultID, subc.Identity{ProjectRoot: dir, Harness: v.launch.ModuleID, Session: "ssh-agent"}, self)
	if err != nil {
		v.disconnect()
	}
	return err
}

func (v *vaultRoute) disconnect() {
	if v.consumer != nil {
		_ = v.consumer.Close()
		v.consumer = nil
	}
}

func (v *vaultRoute) close() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.disconnect()
}
