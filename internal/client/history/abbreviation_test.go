package history

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/testrig"
)

func TestShortIDsHaveGitsLength(t *testing.T) {
	c := testrig.NewCheckout(t, testrig.Files{"a": "a"})
	expect := func(c *testrig.Checkout, want int) {
		t.Helper()
		repo, err := git.Open(t.Context(), c.Dir)
		testrig.Check(t, err)
		config, err := repo.Config(t.Context())
		testrig.Check(t, err)
		got, err := new(abbreviation).digits(t.Context(), repo, config)
		if gits := len(c.Git("rev-parse", "--short", strings.Repeat("0", 40))); got != want || gits != want || err != nil {
			t.Errorf("got %d, %v, and git %d; want %d", got, err, gits, want)
		}
	}
	expect(c, 7)

	var blobs strings.Builder
	for i := range fewObjects {
		fmt.Fprintf(&blobs, "blob\ndata 5\n%05d\n", i)
	}
	cmd := c.GitCommand("-c", "core.compression=0", "fast-import", "--quiet", "--depth=0")
	cmd.Stdin = strings.NewReader(blobs.String())
	testrig.Output(t, cmd)
	expect(c, 8)

	borrower := testrig.NewCheckout(t, nil)
	borrower.Git("config", "core.abbrev", "12")
	expect(borrower, 12)
	borrower.Git("config", "--unset", "core.abbrev")
	borrower.Write(testrig.Files{".git/objects/info/alternates": c.Path(".git/objects") + "\n"})
	expect(borrower, 8)
}
