package wire

import (
	"errors"
	"net"
	"testing"
)

// silent is a connection that takes a half close and never says anything.
type silent struct{ net.Conn }

func (silent) CloseWrite() error { return nil }

func TestSpliceEndsWhenAHalfClosedPeerLeaves(t *testing.T) {
	ours, theirs := net.Pipe()
	inside, job := net.Pipe()
	defer job.Close()
	ended := make(chan error)
	go func() { ended <- Splice(NewConn(ours, false), silent{inside}) }()
	peer := NewConn(theirs, false)
	if err := errors.Join(peer.WriteData(KindData, nil, nil), peer.Flush(), peer.Close()); err != nil {
		t.Fatal(err)
	}
	if <-ended == nil {
		t.Error("a direction was cut short, yet there is no error")
	}
}
