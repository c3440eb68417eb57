package openssh

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

func TestCiphersAreOnlyReordered(t *testing.T) {
	const other = "aes128-ctr"
	ciphers := func(options ...string) string {
		args := append(append([]string{"-G", "-F", "none"}, options...), "host")
		return testrig.Output(t, exec.Command("ssh", args...))
	}
	for _, c := range []struct{ allowed, want []string }{
		{[]string{usualCipher, other, fastCipher}, []string{fastCipher, usualCipher, other}},
		{[]string{usualCipher, other}, []string{usualCipher, other}},
		{[]string{other, usualCipher, fastCipher}, []string{other, usualCipher, fastCipher}},
	} {
		config := []string{"-o", "Ciphers=" + strings.Join(c.allowed, ",")}
		got := Setting(ciphers(append(fastFirst(ciphers(config...)), config...)...), "ciphers")
		if got != strings.Join(c.want, ",") {
			t.Errorf("%q became %q", c.allowed, got)
		}
	}
}
