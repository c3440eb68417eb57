package kept

import (
	"net"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

func TestSmallFilesThatAreWantedComeWithTheList(t *testing.T) {
	large := strings.Repeat("x", aheadSize)
	file := func(size int, returned bool, lost string) wire.KeptFile {
		return wire.KeptFile{Change: tree.Change{Mode: tree.File, Size: int64(size)}, Returned: returned, Lost: lost}
	}
	list, err := wire.Marshal(wire.Kept{Files: []wire.KeptFile{
		file(3, true, ""), file(7, true, "too large"), file(len(large), true, ""), file(0, true, ""), file(3, false, ""),
	}})
	testrig.Check(t, err)
	dir := testrig.TempDir(t)
	testrig.WriteFiles(t, dir, testrig.Files{listFile: string(list), dataFile: "one" + large + "two"})

	for returnedOnly, want := range map[bool]map[int]string{true: {0: "one", 3: ""}, false: {0: "one", 3: "", 4: "two"}} {
		near, far := net.Pipe()
		served := make(chan error)
		go func() { served <- Serve(wire.NewConn(far, false), dir, returnedOnly, true) }()
		conn := wire.NewConn(near, false)
		kept, err := wire.Expect[wire.Kept](conn)
		testrig.Check(t, err)
		got := map[int]string{}
		for i, content := range kept.Ahead {
			got[i] = string(content)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("with returnedOnly %v: %s", returnedOnly, diff)
		}
		testrig.Check(t, conn.Send(wire.Pick{Files: []int{2}}))
		if frame, err := conn.Read(); err != nil || string(frame.Body) != large {
			t.Errorf("the picked file came as %d bytes, %v", len(frame.Body), err)
		}
		testrig.Check(t, <-served)
	}
}
