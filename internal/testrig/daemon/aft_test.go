//go:build aft

package daemon

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/door/module/subc"
	"github.com/cortexkit/ck-motor/internal/testrig"
)

// The real aft is a module written with none of our code, so it checks the
// stand-in's handshake, framing and control messages, and with them package
// subc. $MOTOR_AFT names bin/aft of the npm package @cortexkit/aft-linux-x64@0.57.2.
func TestRealAFTWorksWithTheStandIn(t *testing.T) {
	d, dir := New(t, Options{}), testrig.TempDir(t)
	testrig.WriteFiles(t, dir, testrig.Files{
		"proj/a.txt": "hello\n", "home/": "", "data/": "", "cache/": "", "state/": "", "run/": "", "tmp/": "",
		"config/cortexkit/aft.jsonc": `{"search_index":false,"semantic_search":false,"auto_update":false}`,
	})
	cmd := exec.Command(os.Getenv("MOTOR_AFT"), "--subc", d.File)
	cmd.Dir = dir + "/proj"
	cmd.Env = []string{
		"PATH=/usr/bin:/bin", "HOME=" + dir + "/home", "XDG_CONFIG_HOME=" + dir + "/config", "XDG_DATA_HOME=" + dir + "/data",
		"XDG_CACHE_HOME=" + dir + "/cache", "XDG_STATE_HOME=" + dir + "/state", "XDG_RUNTIME_DIR=" + dir + "/run", "TMPDIR=" + dir + "/tmp",
		"SUBC_MODULE_ID=aft", "SUBC_LAUNCH_NONCE=" + d.Reserve("aft"), // This version knows no pipe.
	}
	testrig.Check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	testrig.Eventually(t, "aft to register", func() bool { return d.Module("aft") != nil })
	aft := d.Module("aft")
	if pong := aft.Exchange(subc.Frame{Type: subc.Ping, Flags: subc.Interactive}); pong.Type != subc.Pong {
		t.Errorf("a ping got %+v", pong)
	}
	if health := aft.Health(); health.Status != subc.Healthy {
		t.Errorf("health is %+v", health)
	}

	consumer := subc.NewConsumer(d.Dial())
	defer consumer.Close()
	opened, err := consumer.Call(t.Context(), subc.Route{}, subc.Encode(subc.Open{
		Op: subc.OpRouteOpen, Target: subc.Target{Kind: "tool_provider", ModuleID: "aft"},
		Identity: subc.Identity{ProjectRoot: cmd.Dir, Harness: "runner", Session: "s"},
	}))
	if err != nil {
		t.Fatalf("route.open: %s, %v", opened, err)
	}
	reply, err := consumer.Call(t.Context(), subc.Route{Channel: 1, Epoch: 1}, []byte(`{"name":"read","arguments":{"filePath":"a.txt"}}`))
	if err != nil || !strings.Contains(string(reply), `1: hello\n`) {
		t.Errorf("read gave %s, %v", reply, err)
	}
	aft.Drain()
	aft.Goodbye()
	testrig.Check(t, cmd.Wait())
}
