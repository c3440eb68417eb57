package sandbox

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// Witness is what a path looked like when a decision was based on it. A missing file has only a Path.
type Witness struct {
	_           struct{} `cbor:",toarray"`
	Path        string
	Device, Ino uint64
	// Changed and Size are zero if only the file's identity matters.
	Changed, Size int64
}

func identityOf(path string, st *unix.Stat_t) Witness {
	return Witness{Path: path, Device: st.Dev, Ino: st.Ino}
}

func contentOf(path string, st *unix.Stat_t) Witness {
	return Witness{Path: path, Device: st.Dev, Ino: st.Ino, Changed: st.Ctim.Nano(), Size: st.Size}
}

func (w Witness) outdated() bool {
	var st unix.Stat_t
	switch {
	case unix.Stat(w.Path, &st) != nil:
		return w != Witness{Path: w.Path}
	case w.Changed != 0:
		return w != contentOf(w.Path, &st)
	}
	return w != identityOf(w.Path, &st)
}

// Witnesses looks at files and remembers what it saw, so that a few stats tell whether to look again.
type Witnesses []Witness

// Outdated reports whether any of the files has changed.
func (ws Witnesses) Outdated() bool { return slices.ContainsFunc(ws, Witness.outdated) }

func (ws *Witnesses) look(path string, describe func(string, *unix.Stat_t) Witness) bool {
	var st unix.Stat_t
	w := Witness{Path: path}
	found := unix.Stat(path, &st) == nil
	if found {
		w = describe(path, &st)
	}
	switch i := slices.IndexFunc(*ws, func(seen Witness) bool { return seen.Path == path }); {
	case i < 0:
		*ws = append(*ws, w)
	case (*ws)[i].Changed == 0 && (*ws)[i].Ino == w.Ino:
		(*ws)[i] = w
	}
	return found
}

func (ws *Witnesses) exists(path string) bool { return ws.look(path, identityOf) }

// watch notes the content of a file, or the list of a directory.
func (ws *Witnesses) watch(path string) bool { return ws.look(path, contentOf) }

// read returns nothing for a file that cannot be read.
func (ws *Witnesses) read(path string) string {
	ws.watch(path)
	data, _ := os.ReadFile(path)
	return string(data)
}

// list returns nothing for a directory that cannot be read.
func (ws *Witnesses) list(dir string) []os.DirEntry {
	ws.watch(dir)
	entries, _ := os.ReadDir(dir)
	return entries
}
