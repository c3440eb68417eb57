package subc

import (
	"encoding/json"
	"fmt"
)

// The operations on the control channel.
const (
	OpRouteBind   = "route.bind"
	OpRouteOpen   = "route.open"
	OpCatalogList = "catalog.list"
	OpHealthCheck = "health.check"
	OpHealthProbe = "supervisor.health_probe"
	OpDraining    = "module.draining"
)

// ManagementSurface is the role of a module that offers named operations.
const ManagementSurface = "management_surface"

// Control is the member that every control message has.
type Control struct {
	Op string `json:"op"`
}

// Error is the body of a Failure frame. The set of codes is open.
type Error struct {
	Code    string          `json:"code"`
	Message string          `json:"message"`
	Detail  json.RawMessage `json:"detail,omitempty"`
}

func (e *Error) Error() string { return e.Message + " (" + e.Code + ")" }

// Err returns the *Error that a Failure frame carries, and nil for other frames.
func (f Frame) Err() error {
	if f.Type != Failure {
		return nil
	}
	var failure Error
	if err := json.Unmarshal(f.Body, &failure); err != nil {
		return fmt.Errorf("unreadable error from the daemon: %w", err)
	}
	return &failure
}

// Encode returns message as JSON. It is for this package's messages and others
// made of plain fields, whose encoding cannot fail.
func Encode[M any](message M) []byte {
	body, err := json.Marshal(message)
	if err != nil {
		panic(err)
	}
	return body
}

// Registration is the body of a Hello frame.
type Registration struct {
	Manifest    Manifest `json:"manifest"`
	Protocol    int      `json:"protocol_ver"`
	ControlOps  []string `json:"control_ops"`
	LaunchNonce string   `json:"launch_nonce,omitempty"`
}

// Manifest describes a module to the daemon. No list in it may be nil.
type Manifest struct {
	ModuleID      string            `json:"module_id"`
	ModuleVersion string            `json:"module_version"`
	Protocol      int               `json:"protocol_ver"`
	TrustTier     string            `json:"trust_tier"`
	Provides      []Role            `json:"provides"`
	Consumes      []json.RawMessage `json:"consumes"`
	Bindings      json.RawMessage   `json:"bindings"`
	Capabilities  Capabilities      `json:"capabilities"`
}

// Role is one surface that a module offers.
type Role struct {
	Role          string            `json:"role"`
	Operations    []Operation       `json:"operations"`
	ConfigSchema  json.RawMessage   `json:"config_schema"`
	Observability []json.RawMessage `json:"observability"`
	IdentityScope []string          `json:"identity_scope"`
	Concurrency   string            `json:"concurrency"`
}

// Operation names a call on a management surface. Kind is "query" or "mutate".
type Operation struct {
	Name string `json:"name"`
	Kind string `json:"kind"`
}

// Capabilities are the names by which consumers find a module.
type Capabilities struct {
	Provides       []string          `json:"provides"`
	Requires       []json.RawMessage `json:"requires"`
	MustNeverReach []string          `json:"must_never_reach"`
}

// Acknowledgement is the body of a HelloAck frame.
type Acknowledgement struct {
	Version      int      `json:"negotiated_ver"`
	Ops          []string `json:"subc_ops"`
	Capabilities []string `json:"subc_capabilities"`
	// Storage is a StorageDescriptor or absent. It is decoded apart, because a
	// malformed one does not undo the registration.
	Storage json.RawMessage `json:"storage,omitempty"`
}

// StorageDescriptor says where a module may keep its data.
type StorageDescriptor struct {
	Backend struct {
		Kind string `json:"backend"`
		Path string `json:"path"`
	} `json:"backend"`
}

// Target is the surface at the far end of a route.
type Target struct {
	Kind     string `json:"kind"`
	ModuleID string `json:"module_id"`
}

// Identity is what a caller says of itself. It is never verified.
type Identity struct {
	ProjectRoot string `json:"project_root,omitempty"`
	Harness     string `json:"harness"`
	Session     string `json:"session"`
}

// The kinds of principal that the daemon has verified.
const (
	Reserved = "reserved"
	Direct   = "direct"
)

// Principal is who the daemon found a caller to be. The zero value is nobody.
type Principal struct {
	Kind     string `json:"kind"`
	ModuleID string `json:"module_id,omitempty"`
}

// String returns "reserved:<id>" or the kind alone.
func (p Principal) String() string {
	if p.Kind == Reserved {
		return p.Kind + ":" + p.ModuleID
	}
	return p.Kind
}

// Scope is the unit of work that the daemon found a route to belong to.
type Scope struct {
	Owner           Principal       `json:"owner"`
	Ref             string          `json:"ref"`
	Epoch           uint64          `json:"scope_epoch"`
	Kind            string          `json:"kind"`
	OwnerAuthorized bool            `json:"owner_authorized"`
	Attributes      ScopeAttributes `json:"attributes,omitzero"`
}

// ScopeAttributes holds the attributes of a scope that motor consults.
type ScopeAttributes struct {
	FlowID string `json:"flow_id,omitempty"`
}

// Bind asks a module to accept a route.
type Bind struct {
	Op        string    `json:"op"`
	Channel   uint16    `json:"route_channel"`
	Epoch     uint32    `json:"epoch"`
	Target    Target    `json:"target"`
	Identity  Identity  `json:"identity"`
	Principal Principal `json:"principal,omitzero"`
	Scope     *Scope    `json:"scope,omitempty"`
}

// The states of a module's health that motor reports.
const (
	Healthy = "ok"
	Failing = "failing"
)

// Health answers the daemon's health check, and a consumer's Probe.
type Health struct {
	Op      string  `json:"op"`
	Status  string  `json:"status"`
	Detail  string  `json:"detail,omitempty"`
	Metrics Metrics `json:"metrics,omitzero"`
}

// Metrics is what motor tells its operator beside its health.
type Metrics struct {
	// AuthorizedKey is the vault's public key, as a line of authorized_keys.
	AuthorizedKey string `json:"authorized_key,omitempty"`
}

// Probe has the daemon check a module's health now. Any consumer may send it.
type Probe struct {
	Op       string `json:"op"`
	ModuleID string `json:"module_id"`
}

// Draining tells a module that the daemon will soon ask it to leave.
type Draining struct {
	Op         string `json:"op"`
	Reason     string `json:"reason"`
	DeadlineMS uint64 `json:"deadline_ms"`
}

// Catalog lists the registered modules.
type Catalog struct {
	Op      string         `json:"op"`
	Modules []CatalogEntry `json:"modules"`
}

// CatalogEntry is one registered module.
type CatalogEntry struct {
	ModuleID     string       `json:"module_id"`
	Capabilities Capabilities `json:"capabilities,omitzero"`
}

// Open asks the daemon for a route. Without Consumer the caller is direct.
type Open struct {
	Op       string            `json:"op"`
	Target   Target            `json:"target"`
	Identity Identity          `json:"identity"`
	Consumer *ConsumerIdentity `json:"consumer_identity,omitempty"`
}

// ConsumerIdentity proves that a consumer is a module that the daemon started.
type ConsumerIdentity struct {
	ModuleID    string `json:"module_id"`
	LaunchNonce string `json:"launch_nonce"`
}

// Opened is the daemon's answer to Open.
type Opened struct {
	Op      string `json:"op"`
	Channel uint16 `json:"route_channel"`
	Epoch   uint32 `json:"route_epoch"`
}
