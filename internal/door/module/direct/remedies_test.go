package direct

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/door/module/subc"
	"github.com/cortexkit/ck-motor/internal/wire"
)

func TestEveryFaultOfHealthHasACommandForARemedy(t *testing.T) {
	for name, codes := range map[string][]string{
		"vault": {
			"runner_credential_missing", "runner_credential_grant_refused", "runner_credential_unavailable",
			"runner_sign_missing", "runner_sign_grant_refused", "runner_sign_invalid_response", "runner_sign_unavailable",
		},
		"agent":   {"runner_agent_start_failed", "runner_agent_stopped"},
		"ssh":     {"runner_ssh_config_invalid"},
		"storage": {"storage_lease_busy: x", "storage_open_failed: x", "invalid_storage_descriptor: x"},
		"health":  {"module_not_initialized"},
	} {
		for _, code := range codes {
			health := subc.Health{Status: subc.Failing, Detail: code + "; why; unreachable_refusals_since_boot: connect=0"}
			check := standingCheck(health, nil, trial{skipped: true}, remedies{module: "it's"})
			if check.Name != name || check.Verdict != wire.Failed || check.Detail != code+"; why" {
				t.Errorf("%s: got %+v", code, check)
			}
			if strings.TrimSpace(check.Remedy) == "" || exec.Command("sh", "-nc", check.Remedy).Run() != nil {
				t.Errorf("%s: %q is no shell command", code, check.Remedy)
			}
		}
	}
}
