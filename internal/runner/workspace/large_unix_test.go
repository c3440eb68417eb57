//go:build unix

package workspace

import (
	"sync"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

func TestChangedFileOfManyPiecesIsFoundByTheRunner(t *testing.T) {
	t.Parallel()
	p := newPair(t, nil)
	p.Write(testrig.Files{"large": noise(1, 5<<20)})
	p.beforeSend = sync.OnceFunc(func() { p.Write(testrig.Files{"large": noise(2, 5<<20)}) })
	p.sync()
}
