package module

import (
	"fmt"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/door/module/subc"
)

// role is what an admitted route is for. The zero value may do nothing.
type role uint8

const (
	roleAFT role = iota + 1
	roleCore
	roleHealthFlow
	roleDirect
)

const (
	aftID        = "aft"
	coreID       = "prefrontal-core"
	basalID      = "basal"
	healthFlowID = "motor-build-server-health"
)

// admit decides on a bind from what the daemon stamped on it. The identity is
// the caller's own word, and is not consulted.
func admit(principal subc.Principal, scope *subc.Scope, admitDirect bool) (role, *subc.Error) {
	switch {
	case principal.Kind == subc.Direct && admitDirect:
		return roleDirect, nil
	case principal.Kind == subc.Direct:
		return 0, &subc.Error{Code: contract.CodeDirectRefused, Message: "ck-motor refuses direct binds"}
	case principal.Kind != subc.Reserved:
		return 0, &subc.Error{Code: contract.CodeUnverifiedRefused, Message: "ck-motor refuses unverified binds"}
	case principal.ModuleID == aftID:
		return roleAFT, nil
	case principal.ModuleID == coreID:
		return roleCore, nil
	case principal.ModuleID == basalID && isHealthFlow(scope):
		return roleHealthFlow, nil
	}
	return 0, &subc.Error{Code: contract.CodePrincipalRefused, Message: fmt.Sprintf(
		"ck-motor refuses %s; only reserved:%s, reserved:%s and the %s flow may bind", principal, aftID, coreID, healthFlowID)}
}

// isHealthFlow tells one of Basal's flows from the rest, which share its principal.
func isHealthFlow(scope *subc.Scope) bool {
	return scope != nil && scope.Owner == subc.Principal{Kind: subc.Reserved, ModuleID: coreID} &&
		scope.OwnerAuthorized && scope.Attributes.FlowID == healthFlowID
}

func (r role) may(op contract.Op) bool {
	switch op {
	case contract.OpRun, contract.OpAttach, contract.OpCancel, contract.OpStatus:
		return r == roleAFT || r == roleDirect
	case contract.OpPrepare, contract.OpDrop:
		return r == roleCore
	case contract.OpHealth:
		return r == roleHealthFlow
	}
	return false
}

func notPermitted(format string, args ...any) error {
	return &subc.Error{Code: contract.CodeOpNotPermitted, Message: "ck-motor refuses " + fmt.Sprintf(format, args...)}
}
