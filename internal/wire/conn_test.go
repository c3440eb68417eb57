package wire

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/cortexkit/ck-motor/internal/contract"
)

// tape is a stream that reads back what was written to it.
type tape struct {
	bytes.Buffer
	writes    int
	roundTrip time.Duration
}

func (t *tape) Write(p []byte) (int, error) { t.writes++; return t.Buffer.Write(p) }
func (t *tape) RoundTrip() time.Duration    { return t.roundTrip }
func (*tape) Close() error                  { return nil }

func TestOutputOfAnySizeArrivesWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		link := &tape{roundTrip: rapid.SampledFrom([]time.Duration{0, time.Second}).Draw(t, "round trip")}
		conn := NewConn(link, rapid.Bool().Draw(t, "compress"))
		chunks := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Output {
			unit := rapid.SliceOf(rapid.Byte()).Draw(t, "unit")
			return Output{
				Seq: rapid.Uint64().Draw(t, "seq"), Stderr: rapid.Bool().Draw(t, "stderr"), Truncated: rapid.Bool().Draw(t, "cut"),
				Bytes: bytes.Repeat(unit, rapid.SampledFrom([]int{1, 200, 20000}).Draw(t, "times")),
			}
		}), 0, 5).Draw(t, "chunks")
		for _, chunk := range chunks {
			if err := errors.Join(conn.WriteOutput(chunk), conn.Flush()); err != nil {
				t.Fatal(err)
			}
		}
		for _, want := range chunks {
			frame, err := conn.Read()
			got, err2 := frame.Output()
			if err != nil || err2 != nil || got.Seq != want.Seq || got.Stderr != want.Stderr ||
				got.Truncated != want.Truncated || !bytes.Equal(got.Bytes, want.Bytes) {
				t.Fatalf("chunk %d differs: %v, %v", want.Seq, err, err2)
			}
		}
		if _, err := conn.Read(); !errors.Is(err, io.EOF) {
			t.Fatalf("after the last frame: %v", err)
		}
	})
}

func TestMessagesKeepAnyBytesAndLeaveInOneWrite(t *testing.T) {
	stream := &tape{}
	conn := NewConn(stream, true)
	want := Submit{JobID: "id", Workspace: "/caf\xe9\n", Job: Job{Command: "\xff\x00", VCPUs: new(uint32(0))}}
	if err := errors.Join(conn.Write(want), conn.Send(Done{})); err != nil || stream.writes != 1 {
		t.Fatalf("%d writes: %v", stream.writes, err)
	}
	if got, err := Expect[Submit](conn); err != nil || !cmp.Equal(got, want) {
		t.Fatalf("%v: %s", err, cmp.Diff(want, got))
	}
	if _, err := Expect[Submit](conn); err == nil {
		t.Fatal("Done passed for a Submit")
	}
}

func TestAFailureIsTheErrorAndKeepsItsReason(t *testing.T) {
	conn := NewConn(&tape{}, false)
	want := &contract.Refusal{Reason: contract.RunnerFull, Detail: "full"}
	if err := conn.Send(Fail(want)); err != nil {
		t.Fatal(err)
	}
	if _, err := Expect[Done](conn); err == nil || *contract.AsRefusal(err, "") != *want {
		t.Fatalf("got %v", err)
	}
}

func TestCompressionResumesAfterBytesThatDoNotCompress(t *testing.T) {
	stream := &tape{}
	conn := NewConn(stream, true)
	noise, text := make([]byte, 4096), []byte(strings.Repeat("ok  \tpackage\n", 315))
	sent := func(data []byte, frames int) int {
		stream.Reset()
		for range frames {
			if err := errors.Join(conn.WriteData(KindData, nil, data), conn.Flush()); err != nil {
				t.Fatal(err)
			}
		}
		return stream.Len()
	}
	_, _ = rand.Read(noise)
	if n := sent(noise, 100); n != 100*(len(noise)+headerSize) {
		t.Errorf("noise took %d bytes", n)
	}
	if sent(text, maxSkipped); sent(text, 1) > 100 {
		t.Error("text is still not compressed")
	}
}

func TestOnlyBulkOnALocalLinkIsPackedLoosely(t *testing.T) {
	for _, c := range []struct {
		roundTrip time.Duration
		size      int
		want      Codec
	}{{time.Millisecond, BatchSize, Quick}, {time.Millisecond, 100 << 10, Tight}, {10 * time.Millisecond, BatchSize, Tight}} {
		link := &tape{roundTrip: c.roundTrip}
		conn := NewConn(link, true)
		if err := errors.Join(conn.WriteData(KindData, nil, make([]byte, c.size)), conn.Flush()); err != nil {
			t.Fatal(err)
		}
		if got := Codec(link.Bytes()[headerSize]); got != c.want {
			t.Errorf("%d bytes at %v went in codec %d", c.size, c.roundTrip, got)
		}
	}
}

func TestABlockThatClaimsToBeHugeIsRefused(t *testing.T) {
	if _, err := Decompress(nil, Compress(nil, Quick, make([]byte, MaxFrame+1))); !errors.Is(err, errPacked) {
		t.Fatalf("got %v", err)
	}
}

func TestSpliceCarriesBothWaysAndHalfCloses(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	spliced := make(chan error, 2)
	end := func(link net.Conn) *net.TCPConn {
		outer, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
		inner, err2 := listener.AcceptTCP()
		if err != nil || err2 != nil {
			t.Fatal(err, err2)
		}
		t.Cleanup(func() { _ = outer.Close() })
		go func() { spliced <- Splice(NewConn(link, true), inner) }()
		return outer
	}
	near, far := net.Pipe()
	a, b := end(near), end(far)
	for _, way := range [][2]*net.TCPConn{{a, b}, {b, a}} {
		_, _ = way[0].Write([]byte("hello"))
		_ = way[0].CloseWrite()
		if got, err := io.ReadAll(way[1]); err != nil || string(got) != "hello" {
			t.Fatalf("got %q: %v", got, err)
		}
	}
	if err := errors.Join(<-spliced, <-spliced); err != nil {
		t.Fatal(err)
	}
}

func FuzzRead(f *testing.F) {
	stream := &tape{}
	conn := NewConn(stream, true)
	_ = conn.Write(Submit{Job: Job{Command: strings.Repeat("x", 2000)}})
	_ = conn.WriteOutput(Output{Seq: 1, Bytes: []byte("x")})
	_ = conn.Send(Finished{})
	f.Add(stream.Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		conn := NewConn(&tape{Buffer: *bytes.NewBuffer(data)}, false)
		for {
			frame, err := conn.Read()
			if err != nil {
				return
			}
			if len(frame.Body) > MaxFrame {
				t.Fatalf("a frame of %d bytes", len(frame.Body))
			}
			_, _ = frame.Output()
			_, _ = frame.Decode(&Submit{}), frame.Decode(&Finished{})
		}
	})
}
