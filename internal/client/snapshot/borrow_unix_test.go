//go:build unix

package snapshot

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/tree/disk"
)

func TestOnlyIDsOfTheBytesOnDiskAreBorrowed(t *testing.T) {
	f := newFixture(t, testrig.NewCheckout(t, nil))
	files := testrig.Files{
		".gitattributes": "filtered filter=up\nencoded working-tree-encoding=IBM037\n",
		"plain":          strings.Repeat("x", worthBorrowing<<13), "filtered": "abc", "encoded": "\x81\x82", "crlf": "a\r\n", "edited": "old",
	}
	f.Write(files)
	f.Git("-c", "filter.up.clean=tr a-z A-Z", "-c", "core.autocrlf=input", "add", "-A")
	later := time.Now().Add(time.Minute)
	testrig.Check(t, os.Chtimes(f.Path(".git/index"), later, later))
	before, err := disk.StatPath(f.Path("edited"))
	testrig.Check(t, err)
	files["edited"] = "new"
	testrig.Eventually(t, "the clock to move on", func() bool { return before.Settled(time.Now(), true) })
	f.Write(testrig.Files{"edited": "new"})
	testrig.Check(t, os.Chtimes(f.Path("edited"), time.Time{}, time.Unix(0, before.Modified)))

	root := f.capture().Roots[0]
	lender := borrowIDs(t.Context(), []*repository{root.checkout.main})
	for path, content := range files {
		st, err := disk.StatPath(f.Path(path))
		testrig.Check(t, err)
		if _, lent := lender(path, st.Stamp); lent != (path == "plain" || path == ".gitattributes") {
			t.Errorf("%s: lent = %v", path, lent)
		}
		if e, _ := root.Tree.Lookup(path); e.ID != root.Format.Sum("blob", []byte(content)) {
			t.Errorf("%s has the wrong ID", path)
		}
	}

	st, err := disk.StatPath(f.Path("plain"))
	testrig.Check(t, err)
	testrig.Check(t, os.Chtimes(f.Path(".git/index"), time.Time{}, time.Unix(0, st.Changed)))
	if _, lent := borrowIDs(t.Context(), []*repository{root.checkout.main})("plain", st.Stamp); lent {
		t.Error("a file written in the same instant as the index was trusted")
	}
}
