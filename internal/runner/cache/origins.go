package cache

import (
	"net/url"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/shell"
)

// knownOrigins is a script that lists in $known the scheme and host of each URL
// in the account's settings, which only the sandbox of a fetch has.
const knownOrigins = `origins() { grep -oE "https?://[^]/\"', ]*(\][:0-9]*)?" | sed 's#//.*@#//#'; }
knows() { grep -qxF -e "$1" <<<"$known"; }
known=$({ grep -hs '' ~/.cargo/config.toml ~/.config/uv/uv.toml /etc/uv/uv.toml ~/.gitconfig ~/.git-credentials; env | grep -E '^(CARGO|UV)_'; } | origins)
`

// originOf returns the scheme and host of a plain HTTP or HTTPS address.
func originOf(address string) (origin string, ok bool) {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Scheme != "https" && parsed.Scheme != "http" || !madeOf(parsed.Host, ".-:[]") || parsed.User != nil {
		return "", false
	}
	return parsed.Scheme + "://" + parsed.Host, true
}

// reach notes that the recipe downloads from address. It reports false for anything but HTTP and HTTPS.
func (r *recipe) reach(address string) bool {
	origin, ok := originOf(address)
	if ok && !slices.Contains(r.origins, origin) {
		r.origins = append(r.origins, origin)
	}
	return ok
}

// checkOrigins is a script that defines `knows ORIGIN`, and fails unless that holds for each of the recipe's.
func (r *recipe) checkOrigins() string {
	return knownOrigins + strings.Join(r.learn, "\n") + "\nfor origin in " + shell.Join(r.origins...) + `; do
knows "$origin" || { echo "$origin is not one of the runner's registries; to allow it, put its URL in ~/.cargo/config.toml or ~/.config/uv/uv.toml there"; exit 1; }
done
`
}
