package cache

import (
	"slices"

	"github.com/cortexkit/ck-motor/internal/tree"
)

// ecosystem describes one package manager to the mechanisms that fetch, set up
// and warm. Its scripts are bash, run in the directory of a unit.
type ecosystem struct {
	// tool is the program without which nothing here can be done.
	tool string
	// markers are the files that make a directory a unit; the first that it has is
	// its marker. A change to that, or to one of pins beside it, means that
	// something new may have to be fetched.
	markers, pins []string
	// joiners are files that make the units at or below them depend on one another.
	// The nearest directory that has the first of them counts.
	joiners []string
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
	// anonymous runs next, on the same files, for hosts that the account does not know.
	// It has no credentials, and reaches only what a job with network does.
	anonymous string
	// origins are the schemes and hosts that the lock file chose. Each must be known
	// to the account, or a project could send its credentials elsewhere or read from
	// the runner's network.
	origins []string
	// learn are lines of script that add to those known from the account's settings.
	learn []string
	// skipped names the packages that cannot be fetched safely.
	skipped []string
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
