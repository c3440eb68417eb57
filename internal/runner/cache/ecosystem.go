package cache

import (
	"net/url"
	"slices"

	"github.com/cortexkit/ck-motor/internal/tree"
)

// ecosystem describes one package manager to the mechanisms that fetch, set up
// and warm. Its scripts are bash, run in the directory of a unit.
type ecosystem struct {
	// tool is the program without which nothing here can be done.
	tool string
	// marker is the file that makes a directory a unit. A change to it, or to
	// one of pins beside it, means that something new may have to be fetched.
	marker string
	pins   []string
	// vendored reports that a unit carries its dependencies in the tree.
	vendored func(*tree.Dir) bool
	// stores are where the tool keeps downloads, from HOME.
	stores []string
	// plan says how to download what a unit pins.
	plan func(unit, checkouts) (recipe, error)

	// env is added to jobs, and offlineEnv to those with no network.
	env, offlineEnv []string
	// setup is the default install, and makes the directory that it leaves.
	setup, makes string
	// warm is the default fill of the shared cache.
	warm string
}

func ecosystems() []*ecosystem {
	return []*ecosystem{golang(), cargo(), npm(), pnpm(), uv()}
}

// recipe is one download. It runs with the account's credentials and network,
// so it holds only what its plan wrote or checked: the tools run code that a
// manifest, a hook or a config file names.
type recipe struct {
	// files are all that the sandbox holds, by absolute path in the checkouts.
	files map[string][]byte
	// script is empty if there is nothing to download.
	script string
	// hosts are those that the lock file chose. The account's own settings must
	// name each, or a project could read from the runner's network.
	hosts []string
	// skipped names the packages that cannot be fetched safely.
	skipped []string
}

// reach notes that the recipe downloads from address, unless that is HTTPS to
// one of the public hosts. It reports false for anything but HTTP and HTTPS.
func (r *recipe) reach(address string, public ...string) bool {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Scheme != "https" && parsed.Scheme != "http" || !madeOf(parsed.Host, ".-:[]") || parsed.User != nil {
		return false
	}
	if (parsed.Scheme != "https" || !slices.Contains(public, parsed.Host)) && !slices.Contains(r.hosts, parsed.Host) {
		r.hosts = append(r.hosts, parsed.Host)
	}
	return true
}

// madeOf reports whether text is a word of ASCII letters, digits and
// punctuation that no tool takes for an option or a relative path.
func madeOf(text, punctuation string) bool {
	for _, c := range []byte(text) {
		letter := c|0x20 >= 'a' && c|0x20 <= 'z'
		if !letter && (c < '0' || c > '9') && !slices.Contains([]byte(punctuation), c) {
			return false
		}
	}
	return text != "" && text[0] != '-' && text[0] != '.'
}

func holds(path string) func(*tree.Dir) bool {
	return func(dir *tree.Dir) bool {
		_, ok := dir.Lookup(path)
		return ok
	}
}
