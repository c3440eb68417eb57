package e2e

import (
	"io"
	"net"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

// docServer greets callers on port 8080. Package net would take longer to compile than the rest of the test takes to run.
const docServer = `package main

import "syscall"

func main() {
	fd, _ := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	syscall.Bind(fd, &syscall.SockaddrInet4{Port: 8080})
	syscall.Listen(fd, 1)
	println("listening")
	for {
		conn, _, _ := syscall.Accept(fd)
		syscall.Write(conn, []byte("hello"))
		syscall.Close(conn)
	}
}
`

// docInterrupted runs the commands that go on until Ctrl-C. It lets motor choose the local ports, since the page's may be taken.
func docInterrupted(t *testing.T, w *world.World) {
	lines := docLines(t, docUntilInterrupted, 3)
	watch := docStart(w, "exec "+lines[0])
	docAwait(t, watch, "watching for changes", 1)
	w.Write(testrig.Files{"cmd/server/main.go": docServer})
	docAwait(t, watch, "watching for changes", 2)
	watch.Signal(os.Interrupt)
	if said := watch.Wait().Stdout; strings.Count(said, "ok ") < 2 {
		t.Errorf("the watch printed:\n%s", said)
	}

	greets := func(call *world.Call) {
		t.Helper()
		conn := dialForwarded(t, call)
		defer conn.Close()
		greeting, err := io.ReadAll(conn)
		testrig.Check(t, err)
		cliEqual(t, "the greeting", string(greeting), "hello")
	}
	server := docStart(w, "exec "+docReplace(t, lines[1], "--forward 8080", "--forward 0:8080"))
	docAwait(t, server, "listening\n", 1)
	greets(server)
	visitor := docStart(w, "job="+server.JobID()+"; exec "+docReplace(t, lines[2], "9000:", "0:"))
	docAwait(t, visitor, "listening\n", 1)
	greets(visitor)
	server.Signal(os.Interrupt)
	server.Wait().Expect(203)
	visitor.Wait().Expect(203)
}

// dialForwarded connects to the local port that a command line chose for its --forward.
func dialForwarded(t *testing.T, call *world.Call) *net.TCPConn {
	t.Helper()
	call.Await("127.0.0.1:")
	conn, err := net.Dial("tcp", regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(call.Stderr()))
	testrig.Check(t, err)
	return conn.(*net.TCPConn)
}

// docAwait waits until a command has said something so many times, for as long as a build may take.
func docAwait(t *testing.T, call *world.Call, text string, times int) {
	t.Helper()
	said := func() bool { return strings.Count(call.Stderr(), text) >= times }
	if testrig.Within(docPatience, func() bool { return call.Ended() || said() }); !said() {
		t.Fatalf("%q did not appear %d times in:\n%s", text, times, call.Stderr())
	}
}

func TestTheDocsCommandsForTheDaemonRun(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Files: testrig.Files{
		"Cargo.toml": "[package]\nname = \"app\"\nversion = \"0.1.0\"\n[lib]\ndoctest = false\n",
		"src/lib.rs": "#[test]\nfn passes() {}\n",
		".gitignore": "/target\n/Cargo.lock\n",
	}})
	w.BehindDaemon()
	// Of CortexKit's own command, only its way to a module's.
	testrig.WriteFiles(t, w.Client.Bin, testrig.Files{"ck": "#!/bin/sh\nmodule=$1; shift; exec \"ck-$module\" \"$@\"\n"})
	var jobID string
	for _, line := range docLines(t, docWithDaemon, 4) {
		result := docStart(w, strings.ReplaceAll(line, "JOB_ID", jobID)).WaitFor(docPatience).OK()
		if strings.HasPrefix(line, "ck motor run ") {
			jobID = result.JobID()
			cliEqual(t, "the test's having passed", strings.Contains(result.Stdout, "1 passed"), true)
		}
	}
	cliEqual(t, "the number of services", len(w.Processes(world.Service)), 0)
}
