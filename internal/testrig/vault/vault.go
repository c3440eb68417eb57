// Package vault stands in for the credential vault, which cannot be had for
// tests. It is written from the description of its two signing calls.
package vault

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/cortexkit/ck-motor/internal/door/module/subc"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/daemon"
)

// ID is the vault's module ID.
const ID = "claustrum"

// Method names a call.
type Method string

// The calls. Each needs a grant of its own.
const (
	PublicKey Method = "credential.public_key"
	Sign      Method = "credential.sign"
)

const credentialID = "signing:ck-motor-ssh:1"

// Vault holds one signing key, granted to reserved:ck-motor.
type Vault struct {
	t testrig.T

	mu      sync.Mutex
	key     ed25519.PrivateKey
	replies map[Method]string
	calls   map[Method]int
}

// New returns a vault that no daemon knows of yet.
func New(t testrig.T) *Vault {
	v := &Vault{t: t, replies: map[Method]string{}, calls: map[Method]int{}}
	v.Rotate()
	return v
}

// Rotate replaces the key.
func (v *Vault) Rotate() {
	_, key, err := ed25519.GenerateKey(nil)
	testrig.Check(v.t, err)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.key = key
}

// Key returns the private key, for tests that show it to be nowhere else.
func (v *Vault) Key() ed25519.PrivateKey {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.key
}

// AuthorizedKey returns the public key as a line of authorized_keys.
func (v *Vault) AuthorizedKey() string {
	key, err := ssh.NewPublicKey(v.Key().Public())
	testrig.Check(v.t, err)
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
}

// Refusal returns the reply with which the vault refuses.
func Refusal(code, class string) string {
	return fmt.Sprintf(`{"result":{"error":{"code":%q,"class":%q}}}`, code, class)
}

// NotFound is the refusal of a key that is absent or not granted.
func NotFound() string { return Refusal("not_found", "permanent") }

// Answer makes reply the answer to every call of method; "" restores the true one.
func (v *Vault) Answer(method Method, reply string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.replies[method] = reply
}

// Calls counts the calls of method so far.
func (v *Vault) Calls(method Method) int {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.calls[method]
}

// Handle answers one request from a caller.
func (v *Vault) Handle(caller subc.Principal, request []byte) ([]byte, *subc.Error) {
	var call struct {
		Method Method `json:"method"`
		Params struct {
			CredentialID string  `json:"credential_id"`
			Payload      *[]byte `json:"payload_b64"`
		} `json:"params"`
	}
	switch err := json.Unmarshal(request, &call); {
	case err != nil:
		return nil, &subc.Error{Code: "invalid_request", Message: err.Error()}
	case call.Method != PublicKey && call.Method != Sign:
		return nil, &subc.Error{Code: "unknown_method", Message: string(call.Method)}
	case (call.Method == Sign) != (call.Params.Payload != nil):
		return nil, &subc.Error{Code: "invalid_params", Message: "payload_b64"}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.calls[call.Method]++
	public := v.key[ed25519.SeedSize:]
	sum := sha256.Sum256(public)
	keyID := hex.EncodeToString(sum[:8])
	switch {
	case v.replies[call.Method] != "":
		return []byte(v.replies[call.Method]), nil
	case caller != daemon.Reserved(daemon.MotorID).Principal || call.Params.CredentialID != credentialID:
		return []byte(NotFound()), nil
	case call.Method == PublicKey:
		return fmt.Appendf(nil, `{"result":{"public_key_hex":"%x","key_id":%q,"algorithm":"ed25519"}}`, []byte(public), keyID), nil
	default:
		signature := base64.StdEncoding.EncodeToString(ed25519.Sign(v.key, *call.Params.Payload))
		return fmt.Appendf(nil, `{"result":{"signature_b64":%q,"key_id":%q}}`, signature, keyID), nil
	}
}

// Join registers the vault with a daemon, and serves until it is disconnected.
func (v *Vault) Join(d *daemon.Daemon) *daemon.Module {
	v.t.Helper()
	return d.Serve(ID, nil, func(caller subc.Principal, request subc.Frame, send func(subc.Frame)) {
		if reply, failure := v.Handle(caller, request.Body); failure != nil {
			send(request.Reply(subc.Failure, subc.Encode(failure)))
		} else {
			send(request.Reply(subc.Response, reply))
		}
	})
}
