package subc

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

func goodFile() ConnectionFile {
	return ConnectionFile{Schema: 1, Endpoints: []Endpoint{{"127.0.0.1", 1}}, Key: bytes.Repeat([]byte{77}, 40), DaemonID: make([]byte, 16)}
}

func TestConnectionFileChecks(t *testing.T) {
	good := string(Encode(goodFile()))
	if _, err := parseConnectionFile([]byte(good)); err != nil {
		t.Fatal(err)
	}
	for from, to := range map[string]string{
		`"schema":1`: `"schema":2`, `"pid"`: `"wire_version":3,"pid"`, `"endpoints":[`: `"endpoints":[],"x":[`, `"port":1`: `"port":65536`,
		`"key":[`: `"key":[1],"x":[`, `"key":[77`: `"key":[777`, `"key":`: `"key":"` + strings.Repeat("7777", 20) + `","x":`, `"daemon_id":[`: `"daemon_id":[0,`,
	} {
		if _, err := parseConnectionFile([]byte(strings.Replace(good, from, to, 1))); err == nil || strings.Contains(err.Error(), "77") {
			t.Errorf("%s: %v", to, err)
		}
	}
}

func TestConnectionFileSearch(t *testing.T) {
	dir := testrig.TempDir(t)
	for _, name := range []string{"XDG_RUNTIME_DIR", "HOME", "TMPDIR"} {
		t.Setenv(name, dir)
	}
	t.Setenv("SUBC_CONNECTION_FILE", "")
	paths := []string{dir + "/subc-connection.json", dir + "/.local/share/cortexkit/run/subc-connection.json", fmt.Sprintf("%s/subc-%d.connection.json", dir, os.Getuid())}
	for i, path := range paths {
		file := goodFile()
		file.PID = uint32(i)
		testrig.Check(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, Encode(file), 0o600)))
	}
	t.Run("the variable is the only candidate", func(t *testing.T) {
		t.Setenv("SUBC_CONNECTION_FILE", dir+"/missing")
		if _, err := FindConnectionFile(); err == nil {
			t.Error("another file was used")
		}
	})
	for i, path := range paths {
		if file, err := FindConnectionFile(); err != nil || file.PID != uint32(i) {
			t.Fatalf("want %s, got %v", path, err)
		}
		testrig.Check(t, os.Chmod(path, 0o640))
	}
	_, err := FindConnectionFile()
	if err == nil || slices.ContainsFunc(paths, func(path string) bool { return !strings.Contains(err.Error(), path+": mode 0640") }) {
		t.Errorf("got %v", err)
	}
}

func TestClientProvesNothingToAnImpostor(t *testing.T) {
	for name, spoil := range map[string]func(key []byte, challenge *Challenge){
		"wrong key":      func(key []byte, _ *Challenge) { key[len(key)-1]++ },
		"another daemon": func(_ []byte, c *Challenge) { c.DaemonID[0]++ },
		"short nonce":    func(_ []byte, c *Challenge) { c.ServerNonce = nil },
		"long message":   func(_ []byte, c *Challenge) { c.DaemonVersion = strings.Repeat("9", 4096) },
	} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		testrig.Check(t, err)
		var serving sync.WaitGroup
		serving.Go(func() {
			socket, _ := listener.Accept()
			conn, file := NewConn(socket), goodFile()
			defer conn.Close()
			greeting, _ := ReadHandshake[Greeting](conn)
			challenge := Challenge{DaemonID: file.DaemonID, ServerNonce: make([]byte, NonceSize)}
			spoil(file.Key, &challenge)
			challenge.ServerProof = Proof(file.Key, ServerDomain, greeting.ClientNonce, challenge.ServerNonce, challenge.DaemonID)
			_ = WriteHandshake(conn, challenge)
			if more, _ := io.ReadAll(conn.reader); len(more) > 0 {
				t.Errorf("%s: the client went on with %q", name, more)
			}
		})
		file := goodFile()
		file.Endpoints[0].Port = listener.Addr().(*net.TCPAddr).AddrPort().Port()
		if conn, err := Dial(t.Context(), &file); !errors.Is(err, ErrHandshake) {
			t.Errorf("%s: %v, %v", name, err, conn.Close())
		}
		serving.Wait()
		testrig.Check(t, listener.Close())
	}
}

// noncePipe returns a descriptor that nothing owns, and its inode.
func noncePipe(t *testing.T, content string) (int, uint64) {
	var ends [2]int
	var stat syscall.Stat_t
	testrig.Check(t, syscall.Pipe(ends[:]))
	_, err := syscall.Write(ends[1], []byte(content))
	testrig.Check(t, errors.Join(err, syscall.Close(ends[1]), syscall.Fstat(ends[0], &stat)))
	return ends[0], stat.Ino
}

func TestLaunchNonce(t *testing.T) {
	t.Run("from the environment", func(t *testing.T) {
		t.Setenv("SUBC_MODULE_ID", "id")
		t.Setenv("SUBC_LAUNCH_NONCE", "old")
		if launch, err := TakeLaunch(); err != nil || launch != (Launch{"id", "old"}) {
			t.Errorf("got %+v, %v", launch, err)
		}
	})
	t.Run("from the pipe, leaving no trace", func(t *testing.T) {
		fd, inode := noncePipe(t, "new")
		socket, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
		testrig.Check(t, err)
		defer syscall.Close(socket)
		t.Setenv("SUBC_LAUNCH_NONCE", "old")
		t.Setenv("SUBC_LAUNCH_NONCE_FD", fmt.Sprint(fd, ":", inode))
		t.Setenv("SUBC_REGISTRATION_FD", fmt.Sprint(socket, ":0"))
		if launch, err := TakeLaunch(); err != nil || launch.Nonce != "new" {
			t.Errorf("got %+v, %v", launch, err)
		}
		_, open := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		flags, _ := unix.FcntlInt(uintptr(socket), unix.F_GETFD, 0)
		if open == nil || flags != unix.FD_CLOEXEC || strings.Contains("\n"+strings.Join(os.Environ(), "\n"), "\nSUBC_") {
			t.Error("a child could inherit part of the launch")
		}
	})
	t.Run("never from the environment after a bad pipe", func(t *testing.T) {
		stranger, inode := noncePipe(t, "theirs")
		empty, emptyInode := noncePipe(t, "")
		t.Setenv("SUBC_LAUNCH_NONCE", "old")
		for _, name := range []string{"", "3", "9999:1", fmt.Sprint(stranger, ":", inode+1), fmt.Sprint(empty, ":", emptyInode)} {
			t.Setenv("SUBC_LAUNCH_NONCE_FD", name)
			if launch, err := TakeLaunch(); err == nil {
				t.Errorf("%q gave %+v", name, launch)
			}
		}
		pipe := os.NewFile(uintptr(stranger), "")
		defer pipe.Close()
		if left, err := io.ReadAll(pipe); string(left) != "theirs" {
			t.Errorf("a stranger's pipe was touched: %q, %v", left, err)
		}
	})
}
