//go:build unix

package workspace

import (
	"path/filepath"
	"testing"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/testrig"
)

func TestAdoptedJobKeepsItsHistoryOnAFullDisk(t *testing.T) {
	t.Parallel()
	p := newPair(t, testrig.Files{"a": "a"})
	var hash string
	p.run(func(w *Workspace) { hash = w.main.repository.format.Hex(w.main.rules.Base.ID) })
	p.restartRunner()
	w, err := p.store.Resume(p.key(), hash)
	testrig.Check(t, err)
	p.shrink(0)
	expectRefusal(t, p.store.MakeRoom(), contract.RunnerDiskFull)
	if diskUse(t, filepath.Join(p.root, historyDir)) == 0 {
		t.Error("the objects of a running job were removed")
	}

	w.Release()
	expectRefusal(t, p.store.MakeRoom(), contract.RunnerDiskFull)
	if used := diskUse(t, filepath.Join(p.root, historyDir)); used > 0 {
		t.Errorf("%d bytes of objects are left after the job", used)
	}
}
