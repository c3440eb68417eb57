package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

// Every run would pay for these libraries' initialization.
func TestTheCompanionsLibrariesAreNotLinked(t *testing.T) {
	linked := testrig.Output(t, exec.Command("go", "list", "-deps", "."))
	if !strings.Contains(linked, "/internal/client/fleet\n") {
		t.Fatalf("go list gave:\n%s", linked)
	}
	for _, library := range []string{"github.com/hashicorp/nomad", "github.com/modelcontextprotocol"} {
		if strings.Contains(linked, library) {
			t.Errorf("ck-motor links %s", library)
		}
	}
}
