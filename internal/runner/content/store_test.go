package content

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

func idOf(data string) tree.ID { return tree.SHA1.Sum("blob", []byte(data)) }

func open(t testrig.T, dir string) *Store {
	s, err := Open(dir, tree.SHA1)
	testrig.Check(t, err)
	return s
}

func put(t testrig.T, s *Store, blobs ...string) {
	var batch, room []byte
	for _, blob := range blobs {
		batch, room = wire.GrowBatch(batch, len(blob))
		copy(room, blob)
	}
	testrig.Check(t, s.Put(wire.Compress(nil, wire.Tight, batch), nil))
}

func get(s *Store, id tree.ID) (string, error) {
	var data bytes.Buffer
	err := s.Each(context.Background(), []tree.ID{id}, func(_ int, _ int64, body io.WriterTo) error {
		_, err := body.WriteTo(&data)
		return err
	})
	return data.String(), err
}

func expect(t testrig.T, s *Store, blobs ...string) {
	t.Helper()
	for _, want := range blobs {
		if got, err := get(s, idOf(want)); err != nil || got != want {
			t.Fatalf("got %q, error %v; want %q", got, err, want)
		}
	}
}

func treeOf(blobs ...string) []*tree.Dir {
	var entries []tree.Entry
	for i, blob := range blobs {
		entries = append(entries, tree.Entry{Name: strings.Repeat("n", i+1), Mode: tree.File, ID: idOf(blob)})
	}
	return []*tree.Dir{tree.NewDir(tree.SHA1, entries)}
}

func TestWhatIsLiveOutlastsCollectionAndRestarts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		dir := testrig.TempDir(t)
		s := open(t, dir)
		var live []string
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				blobs := rapid.SliceOfN(rapid.StringN(0, 20, -1), 1, 4).Draw(t, "blobs")
				put(t, s, blobs...)
				live = append(live, blobs...)
			},
			"compose": func(t *rapid.T) {
				var file string
				var parts []wire.Extent
				for range min(len(live), 3) {
					if from := rapid.SampledFrom(live).Draw(t, "from"); from != "" {
						start := rapid.IntRange(0, len(from)-1).Draw(t, "start")
						end := rapid.IntRange(start+1, len(from)).Draw(t, "end")
						file, parts = file+from[start:end], append(parts, wire.Extent{Blob: idOf(from), Offset: int64(start), Length: int64(end - start)})
					}
				}
				testrig.Check(t, s.Compose(idOf(file), parts))
				live = append(live, file)
			},
			"collect": func(t *rapid.T) {
				live = live[rapid.IntRange(0, len(live)).Draw(t, "dead"):]
				s.Retain(treeOf(live...), rapid.SampledFrom([]float64{0, 0.5}).Draw(t, "waste"))
				testrig.Check(t, s.Compact())
			},
			"restart": func(t *rapid.T) { s = open(t, dir) },
			"":        func(t *rapid.T) { expect(t, s, live...) },
		})
	})
}

func TestComposeChecksItsResult(t *testing.T) {
	s := open(t, testrig.TempDir(t))
	put(t, s, "abc")
	for _, part := range []wire.Extent{
		{Blob: idOf("abc"), Offset: 1, Length: 2},
		{Blob: idOf("abc"), Offset: 2, Length: 2},
		{Blob: idOf("abc"), Offset: -1, Length: 2},
		{Blob: idOf("abd"), Length: 2},
	} {
		if err := s.Compose(idOf("ab"), []wire.Extent{part}); !errors.Is(err, ErrMissing) || s.Has(idOf("ab")) {
			t.Errorf("%+v: error %v", part, err)
		}
	}
}

func TestHoldsAndReadersAreSpared(t *testing.T) {
	dir := testrig.TempDir(t)
	s := open(t, dir)
	put(t, s, "old")
	release := s.Hold()
	put(t, s, "arriving")
	collect := func() {
		s.Retain(nil, 0)
		testrig.Check(t, s.Compact())
	}
	collect()
	if expect(t, s, "arriving"); s.Has(idOf("old")) {
		t.Error("garbage is left")
	}

	testrig.Check(t, s.Compose(idOf("arr"), []wire.Extent{{Blob: idOf("arriving"), Length: 3}}))
	release()
	var read bytes.Buffer
	testrig.Check(t, s.Each(t.Context(), []tree.ID{idOf("arr")}, func(_ int, _ int64, body io.WriterTo) error {
		collect()
		_, err := body.WriteTo(&read)
		return err
	}))
	if left, _ := os.ReadDir(dir); read.String() != "arr" || len(left) > 0 || !s.Empty() {
		t.Errorf("read %q, and %v is left", &read, left)
	}
}

func TestSealedSegmentIsCheckedWhenRead(t *testing.T) {
	dir := testrig.TempDir(t)
	s := open(t, dir)
	put(t, s, "sound")
	put(t, s, "rotten")
	s.active = nil
	testrig.Check(t, s.Seal())
	path := s.path(s.segments[0], segmentSuffix)
	data := []byte(testrig.ReadFile(t, path))
	data[len(data)-1]++
	testrig.Check(t, os.WriteFile(path, data, 0o600))

	s = open(t, dir)
	if _, err := get(s, idOf("rotten")); !errors.Is(err, ErrMissing) || s.Has(idOf("rotten")) || s.Losses() != 1 {
		t.Fatalf("reading a damaged blob: %v", err)
	}
	put(t, s, "rotten")
	testrig.Check(t, s.Compact())
	expect(t, open(t, dir), "sound", "rotten")
}

// Whatever a crash leaves of a segment, the store opens, gives only true bytes, and takes more.
func FuzzTornSegment(f *testing.F) {
	const name = "00000001" + segmentSuffix
	dir := testrig.TempDir(f)
	s := open(f, dir)
	put(f, s, "first", "second")
	testrig.Check(f, s.Compose(idOf("fir"), []wire.Extent{{Blob: idOf("first"), Length: 3}}))
	put(f, s, "third")
	whole := []byte(testrig.ReadFile(f, dir, name))
	for cut := 0; cut <= len(whole); cut += 7 {
		f.Add(whole[:cut])
		f.Add(append(bytes.Clone(whole[:cut]), make([]byte, len(whole)-cut)...))
	}
	f.Fuzz(func(t *testing.T, segment []byte) {
		dir := t.TempDir()
		testrig.Check(t, os.WriteFile(filepath.Join(dir, name), segment, 0o600))
		s := open(t, dir)
		for _, blob := range []string{"first", "second", "fir", "third"} {
			if s.Has(idOf(blob)) {
				expect(t, s, blob)
			}
		}
		put(t, s, "later")
		expect(t, open(t, dir), "later")
	})
}

func TestSparseReadIsRegrouped(t *testing.T) {
	s := open(t, testrig.TempDir(t))
	var ids []tree.ID
	var blobs []string
	for i := range 10 {
		blob := strings.Repeat("w", i+1)
		put(t, s, blob, blob+strings.Repeat("x", wire.BatchSize))
		ids, blobs = append(ids, idOf(blob)), append(blobs, blob)
	}
	testrig.Check(t, s.Each(t.Context(), ids, func(int, int64, io.WriterTo) error { return nil }))
	testrig.Check(t, s.Regroup())
	if groups, err := s.plan(ids); err != nil || len(groups) != 1 {
		t.Errorf("the blobs are in %d batches, error %v", len(groups), err)
	}
	expect(t, s, blobs...)
}
