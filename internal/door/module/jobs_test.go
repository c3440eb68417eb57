package module

import (
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
)

func TestRunIsRefusedIfItsAcceptanceWouldNotFitAFrame(t *testing.T) {
	c := &call{server: &server{cfg: &config.Client{}}}
	if why := c.checkRun(contract.RunParams{}, []string{strings.Repeat("x", 1<<20)}); why != nil {
		t.Errorf("a name that fits was refused: %v", why)
	}
	// Each of these comes as one byte and goes back as six.
	if why := c.checkRun(contract.RunParams{}, []string{strings.Repeat("<", 1<<20)}); why == nil || why.Reason != contract.RequestRejected {
		t.Errorf("a name that does not fit gave %v", why)
	}
}
