package e2e

import (
	"log"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// builds holds each variant of the binary, built when a test first needs it. TestMain fills it.
var builds = map[world.Variant]func() (string, error){}

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "rig")
	if err == nil {
		err = os.Chmod(dir, 0o755)
	}
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	// Under nohup, or in a shell's background, these are ignored. Children would inherit that, but not a handler.
	for _, sent := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(sent) {
			signal.Notify(make(chan os.Signal, 1), sent)
		}
	}
	for _, variant := range []world.Variant{{}, {Faults: true}, {Race: true}, {Faults: true, Race: true}} {
		builds[variant] = sync.OnceValues(func() (string, error) { return world.Build(dir, variant) })
	}
	m.Run()
}

// binary returns the path of one variant of ck-motor.
func binary(t *testing.T, variant world.Variant) string {
	t.Helper()
	path, err := builds[variant]()
	testrig.Check(t, err)
	return path
}

// newWorld makes a world for a test, with the runner's program in place, since uploading it is most of a short test's cost.
func newWorld(t *testing.T, options world.Options) *world.World {
	t.Helper()
	w := newBareWorld(t, options)
	if w.Server != nil {
		w.Server.Write(testrig.Files{wire.RunnerBin + "/.keep": ""})
		testrig.Check(t, os.Link(w.Binary, w.Server.Path(wire.RunnerBin+"/ck-motor")))
		if strings.HasPrefix(t.Name(), "TestThroughTheDaemon/") {
			w.BehindDaemon()
		}
	}
	return w
}

// newBareWorld makes a world in which motor must install its runner. Its binary has the race detector if $MOTOR_TEST_RACE is 1.
func newBareWorld(t *testing.T, options world.Options) *world.World {
	t.Helper()
	variant := world.Variant{Faults: options.Faults, Race: testrig.Scale(t, "MOTOR_TEST_RACE", 0) == 1}
	return world.New(t, binary(t, variant), options)
}

// newReleaseWorld is newWorld with the binary that users get, for tests of memory and of static linking.
func newReleaseWorld(t *testing.T, options world.Options) *world.World {
	t.Helper()
	return world.New(t, binary(t, world.Variant{Faults: options.Faults}), options)
}

// eachDoor runs a test twice, in parallel: in a world that uses the service, and in one behind the daemon.
func eachDoor(t *testing.T, options world.Options, test func(*testing.T, *world.World)) {
	t.Run("service", func(t *testing.T) {
		t.Parallel()
		test(t, newWorld(t, options))
	})
	t.Run("daemon", func(t *testing.T) {
		t.Parallel()
		w := newWorld(t, options)
		w.BehindDaemon()
		test(t, w)
	})
}
