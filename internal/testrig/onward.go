package testrig

import (
	"fmt"
	"net"
	"os/exec"
	"slices"
)

// KnowHost lets sessions of this server's bash account sign in to another server as alias, with a key of the
// account's own. The other's host key is unknown until trust is called. It writes the account's .bashrc.
func (s *Server) KnowHost(alias string, other *Server) (trust func()) {
	s.t.Helper()
	host, port, err := net.SplitHostPort(other.Addr)
	Check(s.t, err)
	ssh, err := exec.LookPath("ssh")
	Check(s.t, err)
	s.Write(Files{
		".ssh/config": fmt.Sprintf("Host %s\n  HostName %s\n  Port %s\n  User %s\n", alias, host, port, other.User),
		".bashrc":     "PATH=$HOME/bin:$PATH\n",
		"bin/ssh":     "#!/bin/sh\nexec " + Quote(slices.Concat([]string{"env"}, s.accountEnv(), []string{ssh})...) + ` "$@"` + "\n",
	})
	other.Authorize(NewKey(s.t, s.Path(".ssh/id_ed25519")))
	s.Own(s.Path(".ssh"))
	return func() { s.Write(Files{".ssh/known_hosts": fmt.Sprintf("[%s]:%s %s\n", host, port, other.HostKey)}) }
}
