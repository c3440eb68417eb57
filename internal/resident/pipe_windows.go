package resident

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"

	"github.com/Microsoft/go-winio"
	"golang.org/x/sys/windows"
)

const pipeBuffer = 1 << 20

// ownerOnly returns a security descriptor, in SDDL, that admits this user and
// nobody else. inherit holds the flags of its one entry.
func ownerOnly(inherit string) (string, error) {
	user, err := windows.GetCurrentProcessToken().GetTokenUser()
	if err != nil {
		return "", err
	}
	return "D:P(A;" + inherit + ";FA;;;" + user.User.Sid.String() + ")", nil
}

// makePrivate makes dir, closed to other users. One that exists is left as its
// owner set it up.
func makePrivate(dir string) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	sddl, err := ownerOnly("OICI")
	if err != nil {
		return err
	}
	descriptor, err := windows.SecurityDescriptorFromString(sddl)
	if err != nil {
		return err
	}
	list, _, err := descriptor.DACL()
	if err != nil {
		return err
	}
	return windows.SetNamedSecurityInfo(dir, windows.SE_FILE_OBJECT,
		windows.DACL_SECURITY_INFORMATION|windows.PROTECTED_DACL_SECURITY_INFORMATION, nil, nil, list, nil)
}

func (p Place) reach(ctx context.Context) (net.Conn, error) {
	name, err := os.ReadFile(p.file(".pipe"))
	if errors.Is(err, fs.ErrNotExist) || (err == nil && len(name) == 0) {
		return nil, ErrAbsent
	}
	if err != nil {
		return nil, err
	}
	conn, err := winio.DialPipeContext(ctx, string(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrAbsent
	}
	return conn, err
}

// PeerPID returns the ID of the process that a connection from Dial leads to, or 0 if that cannot be told.
func PeerPID(conn net.Conn) int {
	pid, _ := serverPID(conn)
	return int(pid)
}

func serverPID(conn net.Conn) (pid uint32, err error) {
	pipe, ok := conn.(interface{ Fd() uintptr })
	if !ok {
		return 0, errors.New("not a pipe")
	}
	err = windows.GetNamedPipeServerProcessId(windows.Handle(pipe.Fd()), &pid)
	return pid, err
}

// checkPeer guards against another user who took the name of a pipe after
// its process died.
func checkPeer(conn net.Conn) error {
	pid, err := serverPID(conn)
	if err != nil {
		return err
	}
	process, err := windows.OpenProcess(windows.PROCESS_QUERY_LIMITED_INFORMATION, false, pid)
	if err != nil {
		return err
	}
	defer func() { _ = windows.CloseHandle(process) }()
	var token windows.Token
	if err := windows.OpenProcessToken(process, windows.TOKEN_QUERY, &token); err != nil {
		return err
	}
	defer func() { _ = token.Close() }()
	theirs, theirErr := token.GetTokenUser()
	ours, ourErr := windows.GetCurrentProcessToken().GetTokenUser()
	if err := errors.Join(theirErr, ourErr); err != nil {
		return err
	}
	if !theirs.User.Sid.Equals(ours.User.Sid) {
		return fmt.Errorf("the other end belongs to user %s, not to this one", theirs.User.Sid)
	}
	return nil
}

func (p Place) listen() (net.Listener, error) { return p.ListenPipe() }

// ListenPipe is Claim.Listen, for a holder of the claim that Connect did not
// start. The pipe has a new random name, since all users share one namespace
// for pipes, and that name is left in the directory. Its connections can be
// closed for writing alone.
func (p Place) ListenPipe() (net.Listener, error) {
	sddl, err := ownerOnly("")
	if err != nil {
		return nil, err
	}
	name := `\\.\pipe\ck-motor-` + rand.Text()
	listener, err := winio.ListenPipe(name, &winio.PipeConfig{
		SecurityDescriptor: sddl, MessageMode: true, InputBufferSize: pipeBuffer, OutputBufferSize: pipeBuffer,
	})
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(p.file(".pipe"), []byte(name), 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}
