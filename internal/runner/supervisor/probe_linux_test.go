package supervisor

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// probe runs inside a job, and exits with 0 if what it tried was allowed.
func probe(what string, args []string) int {
	if err := try(what, args); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func try(what string, args []string) error {
	switch what {
	case "dial": // NETWORK ADDRESS
		_, err := net.Dial(args[0], args[1])
		return err
	case "loop": // ADDRESS: listen there, and connect
		listener, err := net.Listen("tcp", args[0])
		if err == nil {
			_, err = net.Dial("tcp", listener.Addr().String())
		}
		return err
	case "echo": // ADDRESS: serve one connection
		listener, err := net.Listen("tcp", args[0])
		if err != nil {
			return err
		}
		fmt.Println("listening")
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		all, err := io.ReadAll(conn)
		_, writeErr := conn.Write(all)
		return errors.Join(err, writeErr)
	case "vsock":
		_, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM, 0)
		return err
	case "keyring":
		_, err := unix.KeyctlGetKeyringID(unix.KEY_SPEC_THREAD_KEYRING, true)
		return err
	case "trace":
		return unix.PtraceSeize(1)
	case "fault": // send the supervisor what looks like its own crash
		info := unix.Siginfo{Signo: int32(unix.SIGSEGV), Code: -1}
		pidfd, err := unix.PidfdOpen(1, 0)
		return errors.Join(err, unix.PidfdSendSignal(pidfd, unix.SIGSEGV, &info, 0))
	case "hog": // MEBIBYTES private|shared: take memory and keep it
		size, _ := strconv.Atoi(args[0])
		kind := map[string]int{"private": unix.MAP_PRIVATE, "shared": unix.MAP_SHARED}[args[1]]
		if _, err := unix.Mmap(-1, 0, size<<20, unix.PROT_READ|unix.PROT_WRITE, kind|unix.MAP_ANONYMOUS|unix.MAP_POPULATE); err != nil {
			return err
		}
		for {
			_ = unix.Pause()
		}
	}
	panic("no such probe: " + what)
}
