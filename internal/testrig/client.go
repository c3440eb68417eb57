package testrig

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Client is a caller's machine, under the test's own account, with its own home and XDG directories.
// The ssh first on its PATH is the system's, made to take that home for "~": it reads .ssh/config,
// .ssh/known_hosts and .ssh/id_ed25519 there, and none of the real user's.
type Client struct {
	*Machine
	Bin       string // the first directory on PATH
	SSH       string // the path of that ssh, for tests that start it themselves
	PublicKey string // of .ssh/id_ed25519
}

// NewClient makes a client that knows no host yet.
func NewClient(t T) *Client {
	t.Helper()
	c := &Client{Machine: newMachine(t, os.Getuid(), os.Getgid(), "/bin/bash")}
	c.Bin = filepath.Join(c.dir, "bin")
	c.SSH = filepath.Join(c.Bin, "ssh")
	c.Env = slices.Concat(c.Env, gitIdentity(), []string{
		"PATH=" + c.Bin + string(os.PathListSeparator) + os.Getenv("PATH"),
		"XDG_CONFIG_HOME=" + c.Path(".config"),
		"XDG_DATA_HOME=" + c.Path(".local/share"),
		"XDG_STATE_HOME=" + c.Path(".local/state"),
		"XDG_CACHE_HOME=" + c.Path(".cache"),
		"XDG_RUNTIME_DIR=" + filepath.Join(c.dir, "run"),
		"TMPDIR=" + filepath.Join(c.dir, "tmp"),
	})
	for _, dir := range []string{c.Getenv("XDG_RUNTIME_DIR"), c.Getenv("TMPDIR"), c.Path(".ssh")} {
		Check(t, os.Mkdir(dir, 0o700))
	}
	c.Write(Files{".ssh/config": "", ".ssh/known_hosts": ""})
	c.PublicKey = NewKey(t, c.Path(".ssh/id_ed25519"))

	ssh, err := exec.LookPath("ssh")
	Check(t, err)
	// A later -F on the command line replaces this one.
	words := slices.Concat(c.markArgs(), []string{"env"}, c.accountEnv(), []string{ssh, "-F", c.Path(".ssh/config")})
	WriteFiles(t, c.Bin, Files{"ssh": "#!/bin/sh\nexec " + Quote(words...) + ` "$@"` + "\n"})
	return c
}

// AddHost makes alias sign in to server at addr, which is the server's own or that of a Link to it. It
// authorizes the client's key and records the host key. The ssh_config lines in options win over the rig's.
func (c *Client) AddHost(alias string, server *Server, addr string, options ...string) {
	c.t.Helper()
	host, port, err := net.SplitHostPort(addr)
	Check(c.t, err)
	server.Authorize(c.PublicKey)
	appendLine(c.t, c.Path(".ssh/known_hosts"), fmt.Sprintf("[%s]:%s %s", host, port, server.HostKey))
	lines := slices.Concat([]string{"Host " + alias}, options, []string{"HostName " + host, "Port " + port, "User " + server.User})
	appendLine(c.t, c.Path(".ssh/config"), strings.Join(lines, "\n  "))
}
