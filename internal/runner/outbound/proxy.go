package outbound

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cortexkit/ck-motor/internal/wire"
	"golang.org/x/sync/semaphore"
)

const (
	// maxConnections bounds what one job can make the proxy hold. Further ones wait.
	maxConnections = 512
	// dialTimeout bounds resolving a name and connecting to it.
	dialTimeout = 30 * time.Second
	// idleTimeout bounds how long an unused connection keeps its place.
	idleTimeout = time.Minute
	maxHeader   = 64 << 10
)

// Env points a job's tools at the proxy that listens at address on its loopback.
func Env(address string) []string {
	env := []string{"NODE_USE_ENV_PROXY=1"}
	for _, pair := range []string{"http_proxy=http://" + address, "https_proxy=http://" + address, "no_proxy=localhost,127.0.0.1,::1"} {
		name, value, _ := strings.Cut(pair, "=")
		env = append(env, pair, strings.ToUpper(name)+"="+value)
	}
	return env
}

type proxy struct {
	life    context.Context
	dialer  net.Dialer
	plain   httputil.ReverseProxy
	refused func(error)
}

// Serve is the proxy for connections to listener, until ctx ends. It tells refused about each request that the
// policy turned down.
func Serve(ctx context.Context, listener *net.TCPListener, policy Policy, refused func(error)) error {
	p := &proxy{life: ctx, refused: refused}
	// The policy sees the very address of each attempt to connect, so no answer from DNS can get round it.
	p.dialer = net.Dialer{Timeout: dialTimeout, Control: func(_, address string, _ syscall.RawConn) error {
		resolved, err := netip.ParseAddrPort(address)
		if err != nil {
			return err
		}
		return policy.judge(resolved.Addr(), net.InterfaceAddrs)
	}}
	transport := &http.Transport{DialContext: p.dialer.DialContext, DisableCompression: true, IdleConnTimeout: idleTimeout, MaxIdleConns: 64}
	defer transport.CloseIdleConnections()
	quiet := log.New(io.Discard, "", 0)
	p.plain = httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.RawQuery = r.In.URL.RawQuery },
		Transport: transport, FlushInterval: -1, ErrorHandler: p.fail, ErrorLog: quiet,
	}
	server := &http.Server{
		Handler: p, MaxHeaderBytes: maxHeader, ReadHeaderTimeout: idleTimeout, IdleTimeout: idleTimeout, ErrorLog: quiet,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(limited{listener, semaphore.NewWeighted(maxConnections), ctx}); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Method == http.MethodConnect:
		p.tunnel(w, r)
	case r.URL.Scheme == "http" || r.URL.Scheme == "https":
		p.plain.ServeHTTP(w, r)
	default:
		http.Error(w, "motor: this is a proxy; ask it for a whole URL, or to CONNECT", http.StatusBadRequest)
	}
}

func (p *proxy) fail(w http.ResponseWriter, r *http.Request, err error) {
	status := http.StatusBadGateway
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		status, err = http.StatusForbidden, fmt.Errorf("a connection to %.200q was refused: %w", r.URL.Host, refusal)
		p.refused(err)
	}
	http.Error(w, "motor: "+err.Error(), status)
}

// tunnel outlasts the request's context, which ends when the job closes its sending half.
func (p *proxy) tunnel(w http.ResponseWriter, r *http.Request) {
	far, err := p.dialer.DialContext(p.life, "tcp", r.URL.Host)
	if err != nil {
		p.fail(w, r, err)
		return
	}
	defer far.Close()
	near, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer near.Close()
	defer context.AfterFunc(p.life, func() { _, _ = near.Close(), far.Close() })()
	if _, err := io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n"); err != nil {
		return
	}
	if _, err := io.CopyN(far, buffered, int64(buffered.Reader.Buffered())); err == nil {
		_ = wire.Join(near.(counted).TCPConn, far.(*net.TCPConn)) // Either end may reset its connection; the other sees it close.
	}
}

// limited accepts a connection only while there is a place for it. Its connections, unlike those of
// netutil.LimitListener, can still be closed in one direction.
type limited struct {
	*net.TCPListener
	places *semaphore.Weighted
	life   context.Context
}

type counted struct {
	*net.TCPConn
	leave func()
}

func (l limited) Accept() (net.Conn, error) {
	if l.places.Acquire(l.life, 1) != nil {
		return nil, http.ErrServerClosed
	}
	leave := sync.OnceFunc(func() { l.places.Release(1) })
	conn, err := l.AcceptTCP()
	if err != nil {
		leave()
		return nil, err
	}
	return counted{conn, leave}, nil
}

func (c counted) Close() error {
	defer c.leave()
	return c.TCPConn.Close()
}
