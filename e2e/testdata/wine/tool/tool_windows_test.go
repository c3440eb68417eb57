// This test binary is every Windows program that the Wine suite needs. Its file's name says which.
package tool

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// TestCheckout is the test of a project: it prints what it finds in the checkout.
func TestCheckout(t *testing.T) {
	for _, name := range []string{"tracked.txt", "new/untracked.txt"} {
		content, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		fmt.Printf("%s=%s\n", name, content)
	}
	if _, err := os.Stat("deleted.txt"); err == nil {
		t.Error("a deleted file is here")
	}
}

func TestMain(m *testing.M) {
	switch filepath.Base(os.Args[0]) {
	case "session.exe":
		session(os.Getenv("SESSION_COMMAND"))
	case "tar.exe":
		untar(os.Args[len(os.Args)-1])
	case "probe.exe", "probe":
		probe(os.Args[1], os.Args[2:])
	default:
		m.Run()
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// session runs a command as Windows' sshd does: through cmd, in the profile's directory, and in a Job Object that
// ends with the session and allows breaking away.
func session(command string) {
	job := must(windows.CreateJobObject(nil, nil))
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | windows.JOB_OBJECT_LIMIT_BREAKAWAY_OK
	must(windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation, uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits))))
	must(0, windows.AssignProcessToJobObject(job, windows.CurrentProcess()))
	cmd := exec.Command(os.Getenv("ComSpec"))
	cmd.SysProcAttr = &syscall.SysProcAttr{CmdLine: `"` + cmd.Path + `" /c "` + command + `"`}
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Getenv("USERPROFILE"), os.Stdin, os.Stdout, os.Stderr
	_ = cmd.Run()
	os.Exit(cmd.ProcessState.ExitCode())
}

// untar is `tar -xf - -C dir`, which Windows has and Wine lacks.
func untar(dir string) {
	for archive := tar.NewReader(os.Stdin); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		must(0, os.WriteFile(filepath.Join(dir, must(header, err).Name), must(io.ReadAll(archive)), 0o755))
	}
}

// probe is what jobs run.
func probe(action string, args []string) {
	switch action {
	case "exit":
		os.Exit(int(must(strconv.ParseUint(args[0], 0, 32))))
	case "where":
		fmt.Println(must(os.Getwd()))
	case "env":
		fmt.Println(os.Getenv(args[0]))
	case "read":
		fmt.Printf("%s", must(os.ReadFile(args[0])))
	case "write":
		must(0, os.WriteFile(args[0], []byte(args[1]), 0o644))
	case "copy":
		must(io.Copy(os.Stdout, os.Stdin))
		fmt.Fprint(os.Stderr, "copied")
	case "console":
		var screen windows.ConsoleScreenBufferInfo
		// Wine 8 attaches a process to its pseudoconsole, but does not make that its stdout.
		console := must(os.OpenFile("CONOUT$", os.O_RDWR, 0))
		must(0, windows.GetConsoleScreenBufferInfo(windows.Handle(console.Fd()), &screen))
		fmt.Fprintf(console, "width=%d\n", screen.Size.X)
	case "serve":
		listener := must(net.Listen("tcp", "127.0.0.1:"+args[0]))
		fmt.Println("listening")
		conn := must(listener.Accept())
		fmt.Fprintf(conn, "got %s", must(io.ReadAll(conn)))
		must(0, conn.Close())
		await(args[1])
	case "count":
		for i := range must(strconv.Atoi(args[0])) {
			if fmt.Println(i); i == 100 {
				await(args[1])
			}
		}
	case "hold":
		defer must(os.Open(args[0])).Close()
		fmt.Println("holding")
		await(args[1])
	case "tree":
		// Each level ignores Ctrl-Break, and starts the next out of reach of its console.
		signal.Notify(make(chan os.Signal, 1), os.Interrupt)
		if depth := must(strconv.Atoi(args[0])); depth > 0 {
			child := exec.Command(must(os.Executable()), "tree", strconv.Itoa(depth-1))
			child.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.DETACHED_PROCESS | windows.CREATE_NEW_PROCESS_GROUP}
			child.Stdout = os.Stdout
			must(0, child.Start())
		} else {
			fmt.Println("grown")
		}
		if len(args) == 1 {
			time.Sleep(time.Hour)
		}
	default:
		log.Fatal("no such action: ", action)
	}
}

func await(path string) {
	for _, err := os.Stat(path); err != nil; _, err = os.Stat(path) {
		time.Sleep(20 * time.Millisecond)
	}
}
