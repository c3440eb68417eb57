package credential

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"
)

// The messages of the SSH agent protocol that this agent knows.
const (
	agentFailure     = 5
	agentListKeys    = 11
	agentKeys        = 12
	agentSignRequest = 13
	agentSignature   = 14
)

const (
	maxPacket = 256 << 10
	// packetTimeout bounds the wait for a client's next whole packet, and
	// replyTimeout the writing of one reply.
	packetTimeout = 30 * time.Second
	replyTimeout  = 5 * time.Second
	keyType       = "ssh-ed25519"
)

// runtimeDir is the private directory of the agent and the first control
// master, or of one further master.
// The names are short because a socket's whole path must be.
type runtimeDir string

const runtimeDirPattern = "a[0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f]"

func makeRuntimeDir(root string) (runtimeDir, error) {
	var random [3]byte
	rand.Read(random[:])
	dir := filepath.Join(root, "a"+hex.EncodeToString(random[:]))
	return runtimeDir(dir), os.Mkdir(dir, 0o700)
}

func (d runtimeDir) agentSocket() string  { return filepath.Join(string(d), "s") }
func (d runtimeDir) masterSocket() string { return filepath.Join(string(d), "m") }
func (d runtimeDir) publicKey() string    { return filepath.Join(string(d), "identity.pub") }

// agent is an SSH agent that offers one public key and holds no private one.
type agent struct {
	dir  runtimeDir
	blob []byte
	// sign returns a signature of data, or nil.
	sign func(data []byte) []byte

	cancel  context.CancelFunc
	serving sync.WaitGroup
}

// start serves a in a new directory under root. stopped is called if the agent
// can no longer accept clients.
func (a *agent) start(root string, key ed25519.PublicKey, stopped func(error)) (err error) {
	a.blob = slices.Concat(sshString([]byte(keyType)), sshString(key))
	if a.dir, err = makeRuntimeDir(root); err != nil {
		return err
	}
	if err := os.WriteFile(a.dir.publicKey(), []byte(a.authorizedKey()+"\n"), 0o600); err != nil {
		return errors.Join(err, os.RemoveAll(string(a.dir)))
	}
	listener, err := net.Listen("unix", a.dir.agentSocket())
	if err != nil {
		return errors.Join(err, os.RemoveAll(string(a.dir)))
	}
	var ctx context.Context
	ctx, a.cancel = context.WithCancel(context.Background())
	a.serving.Go(func() {
		<-ctx.Done()
		_ = listener.Close()
	})
	a.serving.Go(func() { stopped(a.accept(ctx, listener)) })
	return nil
}

func (a *agent) authorizedKey() string {
	return keyType + " " + base64.StdEncoding.EncodeToString(a.blob)
}

// stop ends every client and then removes the agent's directory.
func (a *agent) stop() error {
	a.cancel()
	a.serving.Wait()
	return os.RemoveAll(string(a.dir))
}

func (a *agent) accept(ctx context.Context, listener net.Listener) error {
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			a.serving.Go(func() { a.serve(ctx, conn) })
		case ctx.Err() == nil && (errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)):
			time.Sleep(100 * time.Millisecond) // A passing shortage must not stand until a restart.
		default:
			return err
		}
	}
}

func (a *agent) serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	for {
		_ = conn.SetDeadline(time.Now().Add(packetTimeout))
		request, err := readPacket(conn)
		if err != nil {
			return
		}
		reply := sshString(a.answer(request))
		_ = conn.SetDeadline(time.Now().Add(replyTimeout))
		if _, err := conn.Write(reply); err != nil {
			return
		}
	}
}

func readPacket(r io.Reader) ([]byte, error) {
	var length uint32
	if err := binary.Read(r, binary.BigEndian, &length); err != nil {
		return nil, err
	}
	if length == 0 || length > maxPacket {
		return nil, errors.New("bad packet length")
	}
	packet := make([]byte, length)
	_, err := io.ReadFull(r, packet)
	return packet, err
}

func (a *agent) answer(request []byte) []byte {
	if bytes.Equal(request, []byte{agentListKeys}) {
		return slices.Concat([]byte{agentKeys, 0, 0, 0, 1}, sshString(a.blob), sshString(nil))
	}
	if data, ok := a.dataToSign(request); ok {
		if signature := a.sign(data); signature != nil {
			return append([]byte{agentSignature}, sshString(slices.Concat(sshString([]byte(keyType)), sshString(signature)))...)
		}
	}
	return []byte{agentFailure}
}

// dataToSign accepts only a request to sign with our key and no flags.
func (a *agent) dataToSign(request []byte) ([]byte, bool) {
	rest, ours := bytes.CutPrefix(request, append([]byte{agentSignRequest}, sshString(a.blob)...))
	rest, noFlags := bytes.CutSuffix(rest, []byte{0, 0, 0, 0})
	if !ours || !noFlags || len(rest) < 4 || binary.BigEndian.Uint32(rest) != uint32(len(rest)-4) {
		return nil, false
	}
	return rest[4:], true
}

// sshString puts b's length before it.
func sshString(b []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(b))), b...)
}
