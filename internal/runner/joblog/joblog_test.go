package joblog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/wire"
	"pgregory.net/rapid"
)

// rig joins a Writer with small limits to a Live log, as the control connection does.
type rig struct {
	t       testrig.T
	dir     string
	writer  *Writer
	live    *Live
	told    Progress
	written []wire.Output
}

func newRig(t testrig.T) *rig {
	r := &rig{t: t, dir: testrig.TempDir(t)}
	var err error
	r.writer, err = Create(r.dir)
	testrig.Check(t, err)
	t.Cleanup(func() { _ = r.writer.Close() })
	r.live = NewLive(r.dir, r.writer.Hold)
	small := limits{kept: 2000, segment: 300, window: 400}
	r.writer.limits, r.live.limits = small, small
	return r
}

// write stores a chunk, or has the disk refuse it by taking the name of the segment that it needs.
func (r *rig) write(size int, stderr, refused bool) {
	chunk := wire.Output{Seq: uint64(len(r.written) + 1), Stderr: stderr, Bytes: bytes.Repeat([]byte{byte(len(r.written))}, size)}
	r.written = append(r.written, chunk)
	if w := r.writer; refused {
		if w.file != nil {
			_ = w.file.Close()
		} else {
			testrig.Check(r.t, os.Mkdir(w.next.path(r.dir), 0o700))
			defer os.Remove(w.next.path(r.dir))
		}
	}
	data := record(append(make([]byte, headerSize), chunk.Bytes...))
	data.stamp(stderr)
	r.writer.append(data, func() bool { return false })
	r.told, _ = r.writer.Since(r.told)
	r.live.Advance(r.told)
}

// follower checks all that a Reader returns against what was written.
type follower struct {
	*Reader
	want uint64
	cut  bool
}

func (r *rig) next(f *follower) bool {
	chunk, err := f.Next(context.Background())
	if errors.Is(err, io.EOF) {
		return false
	}
	testrig.Check(r.t, err)
	if chunk.Seq < f.want || chunk.Truncated != (chunk.Seq > f.want) {
		r.t.Fatalf("wanted chunk %d, got %d with Truncated %v", f.want, chunk.Seq, chunk.Truncated)
	}
	wanted := wire.Output{}
	if chunk.Seq <= uint64(len(r.written)) {
		wanted = r.written[chunk.Seq-1]
	}
	if chunk.Stderr != wanted.Stderr || !bytes.Equal(chunk.Bytes, wanted.Bytes) {
		r.t.Fatalf("chunk %d is %v, want %v", chunk.Seq, chunk, wanted)
	}
	f.want, f.cut = chunk.Seq+1, f.cut || chunk.Truncated
	return true
}

// drain reads to the end, which must account for every chunk.
func (r *rig) drain(f *follower) {
	defer f.Close()
	for r.next(f) {
	}
	if f.want <= uint64(len(r.written)) {
		r.t.Fatalf("the output ended silently at chunk %d of %d", f.want, len(r.written))
	}
}

func (r *rig) replay(from uint64) *follower {
	f := &follower{Reader: Open(r.dir, from), want: from}
	r.drain(f)
	return f
}

func TestAttachedReadersLoseNothingAndOthersAreTold(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := newRig(t)
		var attached []*follower
		anyRefused := false
		for range rapid.IntRange(0, 200).Draw(t, "steps") {
			switch step := rapid.IntRange(0, 19).Draw(t, "step"); {
			case step == 0:
				from := uint64(len(r.written) + 1)
				attached = append(attached, &follower{Reader: r.live.Follow(from), want: from})
			case step == 1 && len(attached) > 0:
				testrig.Check(t, attached[0].Close())
				attached = attached[1:]
			case step < 14 && !r.writer.held():
				refused := rapid.IntRange(0, 9).Draw(t, "disk") == 9
				anyRefused = anyRefused || refused
				r.write(rapid.IntRange(1, 100).Draw(t, "size"), step%2 == 0, refused)
			default:
				waiting := false
				for _, f := range attached {
					if f.Ready() {
						waiting = r.next(f)
					}
				}
				if !waiting && r.writer.held() {
					t.Fatal("the job is held with no reader behind it")
				}
			}
		}
		testrig.Check(t, r.writer.Seal([]byte("status")))
		r.live.End()
		for _, f := range attached {
			if r.drain(f); f.cut {
				t.Fatal("an attached reader lost output")
			}
		}
		from := rapid.IntRange(1, len(r.written)+2).Draw(t, "from")
		size := uint64(0)
		for _, chunk := range r.written[min(from-1, len(r.written)):] {
			size += uint64(headerSize + len(chunk.Bytes))
		}
		if r.replay(uint64(from)).cut && !anyRefused && size <= r.writer.limits.kept {
			t.Fatalf("the last %d bytes were not kept", size)
		}
		if (r.writer.Failure() != nil) != anyRefused {
			t.Fatalf("Failure is %v", r.writer.Failure())
		}
	})
}

func TestDamageIsReportedAsACut(t *testing.T) {
	for name, damage := range map[string]func(dir, last string) error{
		"discarded": func(dir, _ string) error { return Discard(dir) },
		"torn":      func(_, last string) error { return os.Truncate(last, 20) },
		"zeroed":    func(_, last string) error { return os.WriteFile(last, make([]byte, 200), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			for range 10 {
				r.write(50, false, false)
			}
			if _, err := Status(r.dir); !errors.Is(err, ErrUnsealed) {
				t.Fatalf("before Seal: %v", err)
			}
			testrig.Check(t, errors.Join(r.writer.Seal([]byte("status")), r.writer.Sync()))
			testrig.Check(t, damage(r.dir, r.writer.segments[1].path(r.dir)))
			if status, _ := Status(r.dir); !r.replay(1).cut || string(status) != "status" {
				t.Fatalf("no cut was reported, or the status is %q", status)
			}
		})
	}
}

func TestCopyStoresAStreamInBoundedChunks(t *testing.T) {
	r := newRig(t)
	r.writer.limits = defaultLimits()
	text := strings.Repeat("0123456789", 100_000)
	r.writer.Copy(t.Context(), strings.NewReader(text), true)
	reader := Open(r.dir, 0) // unsealed, as after a crash
	defer reader.Close()
	var got strings.Builder
	for chunk, err := reader.Next(t.Context()); !errors.Is(err, io.EOF); chunk, err = reader.Next(t.Context()) {
		if err != nil || len(chunk.Bytes) > MaxChunk || !chunk.Stderr || chunk.Truncated || chunk.Seq > 10 {
			t.Fatalf("chunk %d of %d bytes: %v", chunk.Seq, len(chunk.Bytes), err)
		}
		got.Write(chunk.Bytes)
	}
	if got.String() != text {
		t.Fatalf("got %d bytes of %d", got.Len(), len(text))
	}
}

func FuzzFiles(f *testing.F) {
	valid := record(append(make([]byte, headerSize), "\x00\x00\x00\x00\x00\x00\x00\x02ok"...))
	valid.stamp(false)
	f.Add([]byte(valid), []byte(valid))
	f.Add([]byte{0, 0, 0, 0, 0x7f, 0xff, 0xff, 0xff}, make([]byte, 16))
	f.Fuzz(func(t *testing.T, segment, status []byte) {
		dir := t.TempDir()
		testrig.Check(t, os.WriteFile(filepath.Join(dir, fmt.Sprintf(segmentName, 1, 0)), segment, 0o600))
		testrig.Check(t, os.WriteFile(filepath.Join(dir, statusName), status, 0o600))
		reader := Open(dir, 1)
		defer reader.Close()
		total := 0
		for chunk, err := reader.Next(t.Context()); !errors.Is(err, io.EOF); chunk, err = reader.Next(t.Context()) {
			if total += len(chunk.Bytes) + 1; err != nil || total > len(segment)+1 {
				t.Fatalf("%d bytes from a file of %d: %v", total, len(segment), err)
			}
		}
	})
}
