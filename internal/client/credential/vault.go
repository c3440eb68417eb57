package credential

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
)

// ID names the signing credential in the vault.
const ID = "signing:ck-motor-ssh:1"

// Vault carries calls to the credential vault.
type Vault interface {
	// Call sends one request body and returns the reply's. It bounds its own
	// time, and reports a refusal that is not a reply as a *VaultError.
	Call(ctx context.Context, request []byte) ([]byte, error)
}

// VaultError is a refusal by the vault, or by the daemon on the way to it.
type VaultError struct {
	Code  string `json:"code"`
	Class string `json:"class"`
}

// Unauthorized is the Class of a refusal to let this process in.
const Unauthorized = "unauthorized"

func (e *VaultError) Error() string { return fmt.Sprintf("refused with %.64q", e.Code) }

// vaultResult holds the members of both calls' results.
type vaultResult struct {
	Error        *VaultError `json:"error"`
	KeyID        string      `json:"key_id"`
	Algorithm    string      `json:"algorithm"`
	PublicKeyHex string      `json:"public_key_hex"`
	SignatureB64 string      `json:"signature_b64"`
}

var errMalformed = errors.New("the reply is malformed")

func call(ctx context.Context, vault Vault, method string, payload []byte) (vaultResult, error) {
	type params struct {
		CredentialID string `json:"credential_id"`
		Payload      []byte `json:"payload_b64,omitzero"`
	}
	request, err := json.Marshal(struct {
		Method string `json:"method"`
		Params params `json:"params"`
	}{method, params{ID, payload}})
	if err != nil {
		return vaultResult{}, err
	}
	body, err := vault.Call(ctx, request)
	if err != nil {
		return vaultResult{}, err
	}
	var reply struct {
		Result vaultResult `json:"result"`
	}
	if json.Unmarshal(body, &reply) != nil {
		return vaultResult{}, errMalformed
	}
	if reply.Result.Error != nil {
		return vaultResult{}, reply.Result.Error
	}
	return reply.Result, nil
}

// classify picks the code for a failed call from those of its kind.
func classify(err error, missing, grantRefused, unavailable Code) Code {
	refusal, refused := errors.AsType[*VaultError](err)
	switch {
	case !refused:
		return unavailable
	case refusal.Code == "not_found", refusal.Class == "credential_absent":
		// The vault says the same of a key that this process may not use.
		return missing
	case refusal.Code == "auth_required", refusal.Class == "auth_required", refusal.Class == Unauthorized:
		return grantRefused
	default:
		return unavailable
	}
}

const keyIDSize = 8

func keyID(key ed25519.PublicKey) string {
	sum := sha256.Sum256(key)
	return hex.EncodeToString(sum[:keyIDSize])
}

func decodeLowerHex(text string, size int) ([]byte, bool) {
	raw, err := hex.DecodeString(text)
	return raw, err == nil && len(raw) == size && hex.EncodeToString(raw) == text
}

func fetchPublicKey(ctx context.Context, vault Vault) (ed25519.PublicKey, *Fault) {
	result, err := call(ctx, vault, "credential.public_key", nil)
	if err == nil {
		key, ok := decodeLowerHex(result.PublicKeyHex, ed25519.PublicKeySize)
		if ok && result.Algorithm == "ed25519" && result.KeyID == keyID(key) {
			return key, nil
		}
		err = errMalformed
	}
	code := classify(err, CredentialMissing, CredentialGrantRefused, CredentialUnavailable)
	return nil, &Fault{code, "asking the vault for the public key: " + err.Error()}
}

// fetchSignature returns a signature of payload that is known to be key's.
func fetchSignature(ctx context.Context, vault Vault, key ed25519.PublicKey, payload []byte) ([]byte, *Fault) {
	result, err := call(ctx, vault, "credential.sign", payload)
	if err == nil {
		signature, decodeErr := base64.StdEncoding.DecodeString(result.SignatureB64)
		_, hasKeyID := decodeLowerHex(result.KeyID, keyIDSize)
		switch {
		case decodeErr != nil || len(signature) != ed25519.SignatureSize || !hasKeyID:
			err = errMalformed
		case result.KeyID != keyID(key):
			return nil, &Fault{SignInvalidResponse, "the vault signed with key " + result.KeyID + ", not " + keyID(key)}
		case !ed25519.Verify(key, payload, signature):
			return nil, &Fault{SignInvalidResponse, "the vault's signature does not verify"}
		default:
			return signature, nil
		}
	}
	return nil, &Fault{classify(err, SignMissing, SignGrantRefused, SignUnavailable), "asking the vault to sign: " + err.Error()}
}
