package mux

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/wire"
)

func TestMain(m *testing.M) { testrig.RunWithoutLeaks(m) }

// cable is one direction of a test channel.
type cable struct {
	io.WriteCloser
	writes atomic.Int64
	lost   atomic.Bool
}

func (w *cable) Write(b []byte) (int, error) {
	lost := w.lost.Load()
	w.writes.Add(1)
	if lost {
		return len(b), nil
	}
	return w.WriteCloser.Write(b)
}

type pair struct {
	client, server *Session
	up, down       *cable
	accepted       chan io.ReadWriteCloser
	// slept is added to the client's wall clock.
	slept atomic.Int64
}

// never is a beat so long that no heartbeat falls within a test.
const never = time.Hour

func newPair(t testrig.T) *pair {
	upR, upW, err := os.Pipe()
	testrig.Check(t, err)
	downR, downW, err := os.Pipe()
	testrig.Check(t, err)
	return join(t, never, upR, upW, downR, downW)
}

// onFakeTime runs a test of a pair that has the real beat, on a clock that moves only when all else waits.
func onFakeTime(t *testing.T, test func(*testing.T, *pair)) {
	// yamux keeps timers in a sync.Pool, and they may not pass between the two clocks.
	emptyPools := func() { runtime.GC(); runtime.GC() }
	emptyPools()
	defer emptyPools()
	synctest.Test(t, func(t *testing.T) {
		upR, upW := io.Pipe()
		downR, downW := io.Pipe()
		test(t, join(t, beatInterval, upR, upW, downR, downW))
	})
}

func join(t testrig.T, beat time.Duration, upR io.ReadCloser, upW io.WriteCloser, downR io.ReadCloser, downW io.WriteCloser) *pair {
	p := &pair{up: &cable{WriteCloser: upW}, down: &cable{WriteCloser: downW}, accepted: make(chan io.ReadWriteCloser, 256)}
	now := func() time.Time { return time.Now().Round(0).Add(time.Duration(p.slept.Load())) }
	started := make(chan error)
	go func() {
		var err error
		p.client, err = start(Channel{downR, p.up, func() { _, _ = downR.Close(), upW.Close() }}, true, clock{beat, now})
		started <- err
	}()
	var err error
	p.server, err = start(Channel{upR, p.down, func() { _, _ = upR.Close(), downW.Close() }}, false, clock{beat, time.Now})
	testrig.Check(t, errors.Join(err, <-started))
	var serving sync.WaitGroup
	serving.Go(func() {
		p.server.Serve(func(stream wire.Link) {
			p.accepted <- stream
			<-p.server.Done()
		})
	})
	t.Cleanup(func() {
		p.client.Close()
		p.server.Close()
		serving.Wait()
	})
	return p
}

// open returns both ends of a new stream.
func (p *pair) open(t testrig.T) (near, far io.ReadWriteCloser) {
	near, err := p.client.Open(p.client.ctx)
	testrig.Check(t, err)
	_, err = near.Write([]byte{1})
	testrig.Check(t, err)
	far = <-p.accepted
	_, err = far.Read(make([]byte, 1))
	testrig.Check(t, err)
	return near, far
}

func noise(seed, size int) io.Reader {
	return io.LimitReader(rand.NewChaCha8([32]byte{byte(seed)}), int64(size))
}

func digest(r io.Reader) (string, error) {
	hash := sha256.New()
	_, err := io.Copy(hash, r)
	return string(hash.Sum(nil)), err
}

func TestStreamsArriveWholeAndGiveTheirWindowsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := newPair(t)
		var streams sync.WaitGroup
		size := rapid.OneOf(rapid.IntRange(0, 100), rapid.IntRange(0, 3*minWindow), rapid.Just(submitWindow+1))
		for i, size := range rapid.SliceOfN(size, 1, 4).Draw(t, "sizes") {
			from, to := p.open(t)
			if rapid.Bool().Draw(t, "down") {
				from, to = to, from
			}
			buffer := make([]byte, rapid.IntRange(4<<10, 3*maxChunk).Draw(t, "write size"))
			streams.Go(func() {
				defer from.Close()
				if _, err := io.CopyBuffer(from, noise(i, size), buffer); err != nil {
					t.Errorf("write: %v", err)
				}
			})
			streams.Go(func() {
				defer to.Close()
				want, _ := digest(noise(i, size))
				if got, err := digest(to); got != want || err != nil {
					t.Errorf("stream %d differs (%v)", i, err)
				}
			})
		}
		streams.Wait()
		if lent := p.client.lent.Load() + p.server.lent.Load(); lent != 0 {
			t.Fatalf("%d bytes are still lent", lent)
		}
		// A spare counts while it is being opened.
		testrig.Eventually(t, "no stream to be in use", func() bool { return p.client.Streams() == 0 })
	})
}

func TestASubmissionIsOneWriteAndNeedsNoAnswer(t *testing.T) {
	p := newPair(t)
	// The control stream, the spare, the first pings and the answers to the other end's, each way.
	const opening = 2 + 2*pingsInARow
	testrig.Eventually(t, "the opening exchanges", func() bool {
		p.client.mu.Lock()
		defer p.client.mu.Unlock()
		return p.client.spare != nil && p.up.writes.Load() == opening && p.down.writes.Load() == opening
	})
	p.down.lost.Store(true)
	near, err := p.client.Open(t.Context())
	testrig.Check(t, err)
	_, err = near.Write(make([]byte, 60<<10))
	testrig.Check(t, err)
	if writes := p.up.writes.Load() - opening; writes != 1 {
		t.Errorf("opening a stream and writing to it took %d writes", writes)
	}
	// This would wait for ever if the window were not wide already.
	_, err = near.Write(make([]byte, submitWindow-60<<10))
	testrig.Check(t, err)
}

func TestCloseUnblocksBothEnds(t *testing.T) {
	p := newPair(t)
	near, far := p.open(t)
	flood := func(w io.Writer, result chan<- error) {
		_, err := io.Copy(w, noise(0, 1<<30))
		result <- err
	}
	nearWrite, farWrite := make(chan error), make(chan error)
	go flood(near, nearWrite)
	go flood(far, farWrite)
	testrig.Eventually(t, "both windows to fill", func() bool {
		return near.(*stream).credit.Load() == 0 && far.(*stream).credit.Load() == 0
	})
	testrig.Check(t, near.Close())
	if err := <-nearWrite; !errors.Is(err, net.ErrClosed) {
		t.Errorf("the closer's write gave %v", err)
	}
	if err := <-farWrite; !errors.Is(err, ErrStopped) {
		t.Errorf("the peer's write gave %v", err)
	}
	if _, err := io.Copy(io.Discard, far); err != nil {
		t.Errorf("the peer's read gave %v, not a clean end", err)
	}

	near, _ = p.open(t)
	read := make(chan error)
	go func() {
		_, err := near.Read(make([]byte, 1))
		read <- err
	}()
	testrig.Check(t, near.Close())
	if err := <-read; !errors.Is(err, net.ErrClosed) {
		t.Errorf("the closer's read gave %v", err)
	}
}

func TestStalledReadersHoldBoundedMemoryAndDelayNobody(t *testing.T) {
	const stalled = 56
	p := newPair(t)
	var writers sync.WaitGroup
	var nears []*stream
	for range stalled {
		// Every lap is then quick, so every window wants to grow. Each of the first pings may undo this once.
		p.client.roundTrip.Store(int64(time.Minute))
		near, far := p.open(t)
		writers.Go(func() {
			for block := make([]byte, maxChunk); ; {
				if _, err := far.Write(block); err != nil {
					return
				}
			}
		})
		_, err := io.CopyN(io.Discard, near, 4*minWindow)
		testrig.Check(t, err)
		nears = append(nears, near.(*stream))
	}
	var ahead int64
	for _, near := range nears {
		ahead += near.expected
	}
	if limit := int64(stalled*minWindow + windowBudget); ahead > limit || ahead <= stalled*minWindow {
		t.Errorf("writers may be %d bytes ahead; want some growth and at most %d", ahead, limit)
	}
	near, far := p.open(t)
	writers.Go(func() { _, _ = io.Copy(far, noise(0, 2*maxWindow)) })
	_, err := io.CopyN(io.Discard, near, 2*maxWindow)
	testrig.Check(t, err)
	p.client.Close()
	writers.Wait()
}

func TestALostSessionIsNotACleanEnd(t *testing.T) {
	p := newPair(t)
	near, _ := p.open(t)
	p.server.Close()
	if _, err := near.Read(make([]byte, 1)); !errors.Is(err, ErrLost) || errors.Is(err, io.EOF) {
		t.Errorf("read gave %v", err)
	}
	if _, err := near.Write([]byte{1}); !errors.Is(err, ErrLost) {
		t.Errorf("write gave %v", err)
	}
	if _, err := p.client.Open(t.Context()); !errors.Is(err, ErrLost) {
		t.Errorf("Open gave %v", err)
	}
}

func TestHeartbeatsKeepAnIdleSessionAndSilenceEndsIt(t *testing.T) {
	for _, silent := range []string{"client", "server"} {
		onFakeTime(t, func(t *testing.T, p *pair) {
			time.Sleep((pings+2*deadBeats)*beatInterval + beatInterval/2)
			lost, listener := p.up, p.server
			if silent == "server" {
				lost, listener = p.down, p.client
			}
			testrig.Check(t, listener.Err())
			lost.lost.Store(true)
			began := time.Now()
			<-listener.Done()
			if err := listener.Err(); !strings.Contains(err.Error(), "no heartbeat") || (time.Since(began)-deadBeats*beatInterval).Abs() > beatInterval {
				t.Errorf("with a silent %s the session ended after %v with %v", silent, time.Since(began), err)
			}
		})
	}
}

func TestAfterASleepThePeerMustAnswerFirst(t *testing.T) {
	t.Run("alive", func(t *testing.T) {
		p := newPair(t)
		p.slept.Store(int64(10 * never))
		p.open(t)
		if _, doubted := p.client.pulse.doubt(); doubted {
			t.Error("an answered ping left the session in doubt")
		}
	})
	t.Run("dead, with old bytes in a buffer", func(t *testing.T) {
		onFakeTime(t, func(t *testing.T, p *pair) {
			near, far := p.open(t)
			synctest.Wait()
			p.up.lost.Store(true)
			p.slept.Store(int64(time.Hour))
			_, err := far.Write([]byte{1})
			testrig.Check(t, err)
			_, err = near.Read(make([]byte, 1))
			testrig.Check(t, err)
			p.down.lost.Store(true)
			if _, err := p.client.Open(t.Context()); !errors.Is(err, ErrLost) || !strings.Contains(err.Error(), "no answer") {
				t.Errorf("Open gave %v", err)
			}
		})
	})
}

func readRecords(data []byte) ([]byte, error) {
	return io.ReadAll(newRecords(bytes.NewReader(data), Channel{Close: func() {}}, func(error) {}))
}

// FuzzRecords puts foreign bytes anywhere in a channel. What is read must be what was written, or a start of it.
func FuzzRecords(f *testing.F) {
	f.Add([]byte("first"), []byte("second"), []byte("You have mail.\n"), uint(13))
	f.Add([]byte("first"), []byte("second"), []byte("text"), uint(10))
	f.Add([]byte("first"), []byte("second"), []byte{0, 255, 255, 255}, uint(0))
	f.Fuzz(func(t *testing.T, first, second, foreign []byte, at uint) {
		if len(first) == yamuxHeader || len(second) == yamuxHeader || len(first)+len(second) > maxRecord {
			return
		}
		var channel bytes.Buffer
		w := newRecords(nil, Channel{Out: &channel, Close: func() {}}, func(error) {})
		_, _ = w.Write(first)
		boundary := channel.Len()
		_, _ = w.Write(second)
		sent, split := channel.Bytes(), int(at%uint(channel.Len()))
		got, err := readRecords(bytes.Join([][]byte{sent[:split], foreign, sent[split:]}, nil))
		want := append(bytes.Clone(first), second...)
		isText := !bytes.Contains(foreign, []byte{0})
		if isText && !bytes.HasPrefix(want, got) {
			t.Fatalf("read %q, which was never written", got)
		}
		if isText && (split == 0 || split == boundary) && (err != nil || !bytes.Equal(got, want)) {
			t.Fatalf("text between records gave %q, %v", got, err)
		}
	})
}

func BenchmarkStream(b *testing.B) {
	p := newPair(b)
	Widen(p.down.WriteCloser.(*os.File))
	near, far := p.open(b)
	block := make([]byte, maxChunk)
	b.SetBytes(maxChunk)
	go func() {
		for {
			if _, err := far.Write(block); err != nil {
				return
			}
		}
	}()
	for into := make([]byte, maxChunk); b.Loop(); {
		_, err := io.ReadFull(near, into)
		testrig.Check(b, err)
	}
}
