package module

import (
	"encoding/json"
	"strings"

	"github.com/cortexkit/ck-motor/internal/build"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
)

func manifest(moduleID string, cfg *config.Client) subc.Manifest {
	query := func(op contract.Op) subc.Operation { return subc.Operation{Name: string(op), Kind: "query"} }
	mutate := func(op contract.Op) subc.Operation { return subc.Operation{Name: string(op), Kind: "mutate"} }
	none := []json.RawMessage{}
	return subc.Manifest{
		ModuleID:      moduleID,
		ModuleVersion: strings.TrimPrefix(build.Current().Version, "v"),
		Protocol:      subc.Version,
		TrustTier:     "first_party",
		Provides: []subc.Role{{
			Role: subc.ManagementSurface,
			Operations: []subc.Operation{
				mutate(contract.OpRun), mutate(contract.OpAttach), mutate(contract.OpCancel), query(contract.OpStatus),
				query(contract.OpHealth), mutate(contract.OpPrepare), mutate(contract.OpDrop),
			},
			ConfigSchema:  json.RawMessage(`{"type":"object"}`),
			Observability: none,
			IdentityScope: []string{},
			Concurrency:   "module_managed",
		}},
		Consumes: none,
		Bindings: json.RawMessage(`{
			"storage": {"kind": "sqlite", "scope": "project", "owns_schema": true},
			"vault_grants": [],
			"identity": {"requires": [], "optional": []}
		}`),
		Capabilities: subc.Capabilities{Provides: capabilities(cfg), Requires: none, MustNeverReach: []string{}},
	}
}

func capabilities(cfg *config.Client) []string {
	provides := []string{contract.Capability}
	if !cfg.AdvertiseExtensions {
		return provides
	}
	provides = append(provides, contract.FlowCapability)
	if cfg.WindowsRunnerInstance != "" {
		provides = append(provides, contract.WindowsCapability)
	}
	if cfg.NetworkRouting {
		provides = append(provides, contract.NetworkCapability)
	}
	return provides
}
