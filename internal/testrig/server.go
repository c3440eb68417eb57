package testrig

import (
	"cmp"
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
)

// ServerOptions says how a Server differs from a plain one.
type ServerOptions struct {
	Shell  string // the login shell, by name or path; empty is bash
	Files  Files  // written into the home, for instance start-up files
	Config string // sshd_config lines, which win over the rig's
}

// Server is a runner's machine: a real sshd on loopback for one unprivileged account with a fresh home.
// The account is the caller's own, or uid 65534 when the tests run as root. Only sshd sees the rig's passwd
// entry; a session learns its home and shell from $HOME and $SHELL.
type Server struct {
	*Machine
	Addr    string // 127.0.0.1:port
	User    string // the name to sign in with
	HostKey string // the public host key, as in known_hosts

	config string
	mu     sync.Mutex
	env    []string
}

const sshdConfig = `HostKey %[1]s/host_key
AuthorizedKeysFile %[1]s/authorized_keys
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
PrintMotd no
LogLevel ERROR
PermitOpen 127.0.0.1:*
KexAlgorithms curve25519-sha256
`

// NewServer starts a server. It starts one sshd for each connection, as inetd does, so it is ready at once.
func NewServer(t T, options ServerOptions) *Server {
	t.Helper()
	shell, err := exec.LookPath(cmp.Or(options.Shell, "/bin/bash"))
	Check(t, err)
	uid, gid := os.Getuid(), os.Getgid()
	if uid == 0 {
		uid, gid = 65534, 65534
	}
	s := &Server{Machine: newMachine(t, uid, gid, shell), User: accountName}
	s.Setenv("PATH", "/usr/local/bin:/usr/bin:/bin")
	s.Write(options.Files)
	s.config = options.Config + "\n" + fmt.Sprintf(sshdConfig, s.dir)
	s.HostKey = NewKey(t, filepath.Join(s.dir, "host_key"))
	s.own(filepath.Join(s.dir, "host_key"))
	WriteFiles(t, s.dir, Files{"authorized_keys": "", "sshd_config": s.config, "sshd.log": ""})
	s.own(filepath.Join(s.dir, "sshd.log"))
	account := *s.Machine // sessions start on other goroutines, while the test may change Env
	s.Addr = serve(t, func(conn *net.TCPConn) { s.session(&account, conn) }, s.KillAll)
	return s
}

func (s *Server) session(account *Machine, conn *net.TCPConn) {
	_ = conn.SetNoDelay(false) // as a socket that sshd accepted itself
	socket, err := conn.File()
	_ = conn.Close()
	if err != nil {
		s.t.Errorf("handing a connection to sshd: %v", err)
		return
	}
	cmd := account.Command("/usr/sbin/sshd", "-i", "-f", filepath.Join(s.dir, "sshd_config"), "-E", filepath.Join(s.dir, "sshd.log"))
	cmd.Dir = "/"
	cmd.Env = append(cmd.Env, s.accountEnv()...)
	cmd.Stdin, cmd.Stdout = socket, socket
	err = cmd.Start()
	_ = socket.Close()
	if err != nil {
		s.t.Errorf("starting sshd: %v", err)
		return
	}
	_ = cmd.Wait() // sshd ends with 255 whenever the client hangs up
}

// Authorize lets a public key, given as a line of authorized_keys, sign in.
func (s *Server) Authorize(key string) {
	s.t.Helper()
	appendLine(s.t, filepath.Join(s.dir, "authorized_keys"), key)
}

// SetSessionEnv adds NAME=value pairs to the environment of sessions on later connections.
func (s *Server) SetSessionEnv(pairs ...string) {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, pair := range pairs {
		s.env = append([]string{Quote(pair)}, s.env...) // sshd takes the first value of a name
	}
	path := filepath.Join(s.dir, "sshd_config")
	Check(s.t, os.WriteFile(path+".new", []byte("SetEnv "+strings.Join(s.env, " ")+"\n"+s.config), 0o644))
	Check(s.t, os.Rename(path+".new", path))
}

// Log returns the errors that sshd has logged.
func (s *Server) Log() string { return ReadFile(s.t, s.dir, "sshd.log") }

// NewKey writes a new Ed25519 private key to path and returns the public key as a line of authorized_keys.
func NewKey(t T, path string) string {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	Check(t, err)
	block, err := ssh.MarshalPrivateKey(private, "")
	Check(t, err)
	Check(t, os.WriteFile(path, pem.EncodeToMemory(block), 0o600))
	key, err := ssh.NewPublicKey(public)
	Check(t, err)
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
}

func appendLine(t T, path, line string) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	Check(t, err)
	defer file.Close()
	_, err = file.WriteString(strings.TrimRight(line, "\n") + "\n")
	Check(t, err)
}

// serve listens on a free loopback port and gives each connection to handle on a goroutine of its own.
// When the test ends it stops listening and calls interrupt until every handler has returned.
func serve(t T, handle func(*net.TCPConn), interrupt func()) (addr string) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	Check(t, err)
	done := make(chan struct{})
	go func() {
		defer close(done)
		var handlers sync.WaitGroup
		defer handlers.Wait()
		for {
			conn, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			handlers.Go(func() { handle(conn) })
		}
	}()
	t.Cleanup(func() {
		_ = listener.Close()
		Eventually(t, "connections to end", func() bool {
			select {
			case <-done:
				return true
			default:
				interrupt()
				return false
			}
		})
	})
	return listener.Addr().String()
}
