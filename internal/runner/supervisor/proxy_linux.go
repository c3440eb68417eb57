package supervisor

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"

	"github.com/cortexkit/ck-motor/internal/runner/outbound"
	"golang.org/x/sys/unix"
)

// A job's proxy is a process in the host's network that accepts from a listener in the job's. The supervisor sends it
// that on the lifeline and keeps the lifeline open; the proxy writes its first refusal there, and ends with it.
const proxyWord = "proxy"

func proxyArgs(caller string, allowed []netip.Prefix) []string {
	args := []string{proxyWord, caller}
	for _, prefix := range allowed {
		args = append(args, prefix.String())
	}
	return args
}

// offerProxy is the supervisor's part.
func offerProxy() (address string, lifeline *net.UnixConn, err error) {
	if lifeline, err = unixConn(os.NewFile(secondFile, "lifeline")); err != nil {
		return "", nil, err
	}
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return "", nil, err
	}
	defer listener.Close()
	withDescriptor(listener, func(fd uintptr) { err = sendDescriptors(lifeline, int(fd)) })
	return listener.Addr().String(), lifeline, err
}

// firstRefusal returns what the proxy has written, without waiting.
func firstRefusal(lifeline *net.UnixConn) string {
	text, n := make([]byte, 1024), 0
	withDescriptor(lifeline, func(fd uintptr) { n, _ = unix.Read(int(fd), text) })
	return string(text[:max(n, 0)])
}

func serveProxy(args []string) error {
	if len(args) == 0 {
		return errors.New("this is for the runner to start")
	}
	var policy outbound.Policy
	policy.Caller, _ = netip.ParseAddr(args[0]) // there may be none
	for _, text := range args[1:] {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return err
		}
		policy.Allowed = append(policy.Allowed, prefix)
	}
	lifeline, err := unixConn(os.NewFile(firstFile, "lifeline"))
	if err != nil {
		return err
	}
	fds, err := receiveDescriptors(lifeline)
	if err != nil {
		return err
	}
	listener, err := net.FileListener(os.NewFile(uintptr(fds[0]), "listener"))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, lifeline)
		cancel()
	}()
	var once sync.Once
	return outbound.Serve(ctx, listener.(*net.TCPListener), policy, func(refusal error) {
		once.Do(func() { _, _ = io.WriteString(lifeline, refusal.Error()) })
	})
}
