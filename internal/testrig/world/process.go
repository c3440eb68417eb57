package world

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cortexkit/ck-motor/internal/client/fleet/broker"
	"github.com/cortexkit/ck-motor/internal/testrig"
)

// Role is the part that a process plays.
type Role string

// The roles.
const (
	CommandLine Role = "command line"
	Service     Role = "service"
	Module      Role = "module"
	Broker      Role = "broker" // the companion that talks to Nomad
	SSH         Role = "ssh"
	SSHD        Role = "sshd"
	Connector   Role = "connector" // joins an ssh session to the runner
	Runner      Role = "runner"
	Supervisor  Role = "supervisor" // of a job, or of a spare sandbox
	Other       Role = "other"      // a job's processes, for instance
)

// RoleOf tells a process's role from its command line.
func RoleOf(p testrig.Process) Role {
	name, args := filepath.Base(p.Args[0]), strings.Join(p.Args[1:], " ")+" "
	switch {
	case name == "ssh" || strings.HasPrefix(p.Args[0], "ssh: "):
		return SSH
	case strings.HasPrefix(name, "sshd"):
		return SSHD
	case strings.Contains(args, "/ck-motor runner connect "): // the shell that waits for it
		return Connector
	case name == broker.Program:
		return Broker
	case name != "exe" && !strings.HasPrefix(name, "ck-motor"):
		return Other
	case strings.HasPrefix(args, "service ") && !strings.HasPrefix(args, "service stop "):
		return Service
	case strings.HasPrefix(args, "--subc"):
		return Module
	case strings.HasPrefix(args, "runner serve "):
		return Runner
	case strings.HasPrefix(args, "runner supervise "):
		return Supervisor
	case strings.HasPrefix(args, "runner "):
		return Connector
	}
	return CommandLine
}

func (w *World) machines() []*testrig.Machine {
	return slices.Compact([]*testrig.Machine{w.Client.Machine, w.Runner})
}

// Processes lists the processes on both machines that have one of the roles, or all if none is given.
func (w *World) Processes(roles ...Role) []testrig.Process {
	var found []testrig.Process
	for _, m := range w.machines() {
		for _, p := range m.Processes() {
			if len(roles) == 0 || slices.Contains(roles, RoleOf(p)) {
				found = append(found, p)
			}
		}
	}
	return found
}

// Only waits until exactly one process has the role, and returns it. A child looks like its parent until it has
// executed its own program.
func (w *World) Only(role Role) testrig.Process {
	w.t.Helper()
	var found []testrig.Process
	if !testrig.Within(testrig.Patience, func() bool {
		found = w.Processes(role)
		return len(found) == 1
	}) {
		w.t.Fatalf("want one %s, found %q", role, found)
	}
	return found[0]
}

// Kill sends SIGKILL to the processes that have one of the roles, waits until they are gone, and counts them.
// With a runner it also waits for the ssh of each of its sessions to end: a job that went down a link whose death had
// yet to be noticed would be refused.
func (w *World) Kill(role Role, more ...Role) int {
	w.t.Helper()
	victims := w.Processes(append(more, role)...)
	var sessions []testrig.Process
	if slices.ContainsFunc(victims, func(p testrig.Process) bool { return RoleOf(p) == Runner }) {
		sessions = slices.DeleteFunc(w.Processes(SSH), func(p testrig.Process) bool {
			return !strings.Contains(strings.Join(p.Args, " "), "runner connect")
		})
	}
	for _, p := range victims {
		p.Signal(os.Kill)
	}
	testrig.Eventually(w.t, "killed processes to go", func() bool { return !slices.ContainsFunc(victims, testrig.Process.Alive) })
	// A session that was still being made goes on to the next runner, and one behind a broken link hears nothing.
	testrig.Within(10*time.Second, func() bool { return !slices.ContainsFunc(sessions, testrig.Process.Alive) })
	return len(victims)
}

// leaveTime bounds how long idle processes may take to leave when asked.
const leaveTime = 30 * time.Second

func (w *World) end() {
	w.calls.kill()
	if w.Link != nil {
		w.Link.Break(testrig.Cut) // frees an sshd behind a black hole
	}
	patience := leaveTime
	if w.failed() {
		patience = time.Second
	}
	var left []testrig.Process
	asked := map[int]bool{}
	if !testrig.Within(patience, func() bool {
		left = w.Processes()
		for _, p := range left {
			if role := RoleOf(p); !asked[p.PID] && (role == Service || role == Runner) {
				asked[p.PID] = true
				p.Signal(syscall.SIGTERM)
			}
		}
		return len(left) == 0
	}) && !w.failed() {
		w.t.Errorf("processes are left after the service and the runner were told to stop: %q", left)
	}
	for _, m := range w.machines() {
		m.KillAll()
	}
	races, _ := filepath.Glob(filepath.Join(w.scratch, "race.*"))
	for _, path := range races {
		w.t.Errorf("%s", testrig.ReadFile(w.t, path))
	}
	logs := w.Logs()
	if strings.Contains(logs, "\npanic: ") || strings.Contains(logs, "\nfatal error: ") {
		w.t.Errorf("a motor process crashed")
	}
	if w.failed() {
		w.t.Logf("%s", logs)
	}
}

func (w *World) failed() bool {
	t, ok := w.t.(interface{ Failed() bool })
	return ok && t.Failed()
}

// Logs returns the ends of the logs of motor's resident processes and of sshd.
func (w *World) Logs() string {
	const deepest = 6 // below this are workspaces, whose logs are the jobs' own
	var logs strings.Builder
	for _, m := range w.machines() {
		_ = filepath.WalkDir(m.Home, func(path string, entry fs.DirEntry, err error) error {
			name := strings.TrimPrefix(path, m.Home)
			if err != nil || entry.IsDir() && strings.Count(name, "/") >= deepest {
				return fs.SkipDir
			}
			if entry.Type().IsRegular() && strings.Contains(name, "ck-motor") && (strings.HasSuffix(name, ".log") || strings.HasSuffix(name, ".crash")) {
				content, _ := os.ReadFile(path)
				text := string(content)
				if crash := max(strings.Index(text, "panic: "), strings.Index(text, "fatal error: ")); crash >= 0 {
					text = text[max(0, crash-1000):min(len(text), crash+5000)]
				}
				logs.WriteString("--- " + path + "\n" + tail(text, 6000))
			}
			return nil
		})
	}
	if w.Server != nil {
		logs.WriteString("--- sshd\n" + tail(w.Server.Log(), 1000))
	}
	return logs.String()
}
