package subc

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/cortexkit/ck-motor/internal/fault"
)

const (
	dialTimeout = 2*time.Second + fault.Slack
	sendBuffer  = 128 << 10
	// HandshakeTimeout bounds the whole handshake, on each side.
	HandshakeTimeout    = 2*time.Second + fault.Slack
	maxHandshakeMessage = 4096
	// NonceSize is the length of each side's handshake nonce.
	NonceSize = 32
)

// The domains that keep the two proofs of a handshake apart.
const (
	ServerDomain = "subc-server-v1"
	ClientDomain = "subc-client-v1"
)

// ErrHandshake means that something answered at the daemon's address, but the
// two sides did not prove the same key to each other.
var ErrHandshake = errors.New("handshake with the daemon failed")

// Bytes is a byte string that JSON carries as an array of numbers.
type Bytes []byte

// MarshalJSON implements json.Marshaler.
func (b Bytes) MarshalJSON() ([]byte, error) {
	out := []byte{'['}
	for i, n := range b {
		if i > 0 {
			out = append(out, ',')
		}
		out = strconv.AppendUint(out, uint64(n), 10)
	}
	return append(out, ']'), nil
}

// UnmarshalJSON implements json.Unmarshaler. Its error quotes nothing, since
// the bytes may be a key.
func (b *Bytes) UnmarshalJSON(data []byte) error {
	if !bytes.HasPrefix(data, []byte("[")) || json.Unmarshal(data, (*[]byte)(b)) != nil {
		return errors.New("expected an array of numbers from 0 to 255")
	}
	return nil
}

// Greeting is the first message of the handshake, from the client.
type Greeting struct {
	ClientNonce Bytes  `json:"client_nonce"`
	Role        string `json:"role"`
}

// Challenge is the second message of the handshake, from the daemon.
type Challenge struct {
	DaemonID      Bytes  `json:"daemon_id"`
	ServerNonce   Bytes  `json:"server_nonce"`
	DaemonVersion string `json:"daemon_ver"`
	ServerProof   Bytes  `json:"server_proof"`
}

// Answer is the last message of the handshake, from the client.
type Answer struct {
	ClientAuth Bytes `json:"client_auth"`
}

// Proof returns the MAC with which one side shows that it holds key.
func Proof(key []byte, domain string, clientNonce, serverNonce, daemonID []byte) []byte {
	mac := hmac.New(sha256.New, key)
	for _, part := range [][]byte{[]byte(domain), clientNonce, serverNonce, daemonID} {
		mac.Write(part)
	}
	return mac.Sum(nil)
}

// Dial connects to the daemon that file describes and does the handshake. The
// key changes whenever the daemon starts, so file should be freshly read.
func Dial(ctx context.Context, file *ConnectionFile) (*Conn, error) {
	endpoint := file.Endpoints[0]
	dialer := net.Dialer{Timeout: dialTimeout, KeepAlive: -1}
	socket, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(endpoint.Host, strconv.Itoa(int(endpoint.Port))))
	if err != nil {
		return nil, err
	}
	// What waits in the kernel is ahead of the answer to a health check, and Linux would let that grow to 4 MiB.
	_ = socket.(*net.TCPConn).SetWriteBuffer(sendBuffer)
	conn := NewConn(socket)
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := conn.prove(file); err != nil {
		_ = conn.Close()
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, fmt.Errorf("%w: %w", ErrHandshake, err)
	}
	return conn, nil
}

func (c *Conn) prove(file *ConnectionFile) error {
	if err := c.SetDeadline(time.Now().Add(HandshakeTimeout)); err != nil {
		return err
	}
	nonce := make([]byte, NonceSize)
	rand.Read(nonce)
	if err := WriteHandshake(c, Greeting{ClientNonce: nonce, Role: "client"}); err != nil {
		return err
	}
	challenge, err := ReadHandshake[Challenge](c)
	if err != nil {
		return err
	}
	proof := func(domain string) []byte {
		return Proof(file.Key, domain, nonce, challenge.ServerNonce, challenge.DaemonID)
	}
	if len(challenge.ServerNonce) != NonceSize || !hmac.Equal(challenge.ServerProof, proof(ServerDomain)) {
		return errors.New("the peer does not hold the connection file's key")
	}
	if !bytes.Equal(challenge.DaemonID, file.DaemonID) {
		return errors.New("the peer is not the daemon that wrote the connection file")
	}
	if err := WriteHandshake(c, Answer{ClientAuth: proof(ClientDomain)}); err != nil {
		return err
	}
	return c.SetDeadline(time.Time{})
}

// HandshakeMessage is any of the three messages that come before frames.
type HandshakeMessage interface{ Greeting | Challenge | Answer }

// WriteHandshake sends one handshake message.
func WriteHandshake[M HandshakeMessage](c *Conn, message M) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	_, err = c.socket.Write(append(binary.LittleEndian.AppendUint32(nil, uint32(len(body))), body...))
	return err
}

// ReadHandshake receives one handshake message.
func ReadHandshake[M HandshakeMessage](c *Conn) (M, error) {
	var message M
	var prefix [4]byte
	if err := readRest(c.reader, prefix[:]); err != nil {
		return message, err
	}
	length := binary.LittleEndian.Uint32(prefix[:])
	if length > maxHandshakeMessage {
		return message, fmt.Errorf("a message of %d bytes is over the limit of %d", length, maxHandshakeMessage)
	}
	body := make([]byte, length)
	if err := readRest(c.reader, body); err != nil {
		return message, err
	}
	err := json.Unmarshal(body, &message)
	return message, err
}
