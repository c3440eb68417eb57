package cache

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"
)

// trim removes from a draft all that is not known to be right away from checkout.
// No process is left that could change the draft, and no link in it is followed.
func (c *Cache) trim(draft, checkout string, crates map[string]bool) error {
	keyed := keyedCaches()
	err := c.keepOnly(draft, func(entry fs.DirEntry) bool {
		return entry.IsDir() && (keyed[entry.Name()] != "" || entry.Name() == cargoTarget && len(crates) > 0)
	})
	if err != nil {
		return err // What stayed may be a link.
	}
	return errors.Join(c.trimTarget(filepath.Join(draft, cargoTarget), checkout, crates, 2), postdate(filepath.Join(draft, "go-build")))
}

// keepOnly removes the other entries of dir. A missing dir, or a link, has none.
func (c *Cache) keepOnly(dir string, keep func(fs.DirEntry) bool) error {
	if info, err := os.Lstat(dir); err != nil || !info.IsDir() {
		return nil
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if path := filepath.Join(dir, entry.Name()); !keep(entry) {
			if c.remove(path); exists(path) {
				err = errors.Join(err, errors.New("cannot remove "+path))
			}
		}
	}
	return err
}

// trimTarget keeps only the third-party crates of each profile in a Cargo build
// directory. Cargo would call the project's own fresh at another path, though
// they hold this one. A profile lies up to depth directories down.
func (c *Cache) trimTarget(dir, checkout string, crates map[string]bool, depth int) error {
	var errs []error
	if !exists(filepath.Join(dir, ".fingerprint")) {
		err := c.keepOnly(dir, func(entry fs.DirEntry) bool {
			if entry.IsDir() && depth > 0 {
				errs = append(errs, c.trimTarget(filepath.Join(dir, entry.Name()), checkout, crates, depth-1))
				return true
			}
			return entry.Name() == "CACHEDIR.TAG" && entry.Type().IsRegular()
		})
		return errors.Join(append(errs, err)...)
	}
	// Each entry is named for a crate, then a dash and the hash of one way to build it.
	hashes := map[string]bool{}
	split := func(entry fs.DirEntry) (name, hash string) {
		stem := strings.TrimSuffix(entry.Name(), path.Ext(entry.Name()))
		dash := max(0, strings.LastIndex(stem, "-"))
		return stem[:dash], stem[dash:]
	}
	isKept := func(entry fs.DirEntry) bool {
		_, hash := split(entry)
		return hashes[hash]
	}
	return errors.Join(
		c.keepOnly(dir, func(entry fs.DirEntry) bool {
			return entry.IsDir() && (entry.Name() == ".fingerprint" || entry.Name() == "deps" || entry.Name() == "build")
		}),
		c.keepOnly(filepath.Join(dir, ".fingerprint"), func(entry fs.DirEntry) bool {
			name, hash := split(entry)
			hashes[hash] = crates[name] && !strays(filepath.Join(dir, "build", entry.Name(), "output"), checkout)
			return hashes[hash]
		}),
		c.keepOnly(filepath.Join(dir, "deps"), isKept),
		c.keepOnly(filepath.Join(dir, "build"), isKept),
	)
}

// strays reports whether the output of a build script sends Cargo to what no
// workspace gets: the checkout, or the build directory outside every script's own.
func strays(output, checkout string) bool {
	if info, err := os.Lstat(output); err != nil || !info.Mode().IsRegular() {
		return false // It is not a script's run.
	}
	text, err := os.ReadFile(output)
	for line := range strings.Lines(string(text)) {
		if !strings.HasPrefix(line, "cargo:") {
			continue
		}
		if strings.Contains(line, checkout) {
			return true
		}
		for _, rest := range strings.Split(line, seedPath+"/"+cargoTarget)[1:] {
			_, inBuild, _ := strings.Cut(path.Clean(rest[:strings.IndexAny(rest+" ", " \n\"',:;")]), "/build/")
			if _, inRun, _ := strings.Cut(inBuild, "/"); !strings.HasPrefix(inRun+"/", "out/") {
				return true
			}
		}
	}
	return err != nil
}

// postdate keeps Go from marking the entries of its cache as used, which in a
// layer would copy each one, and from dropping those of a seed some days old.
func postdate(dir string) error {
	future := time.Date(2037, 1, 1, 0, 0, 0, 0, time.UTC)
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() && !entry.IsDir() {
			return nil // There may be no such cache.
		}
		return os.Chtimes(path, future, future)
	})
}

// shareFiles replaces each sizeable file of a draft by a hard link to its equal
// in the previous seed, so that a seed costs only the disk of what is new in it.
func shareFiles(draft, previous string) {
	const smallest = 16 << 10
	seed, err := os.OpenRoot(previous)
	if err != nil {
		return
	}
	defer seed.Close()
	_ = filepath.WalkDir(draft, func(path string, entry fs.DirEntry, err error) error { // Sharing is only a saving.
		if err != nil || !entry.Type().IsRegular() {
			return nil
		}
		name := path[len(draft)+1:]
		ours, ourErr := entry.Info()
		theirs, theirErr := seed.Lstat(name)
		if ourErr != nil || theirErr != nil || ours.Size() < smallest ||
			ours.Size() != theirs.Size() || ours.Mode() != theirs.Mode() || !ours.ModTime().Equal(theirs.ModTime()) {
			return nil
		}
		if twin := filepath.Join(previous, name); sameContent(path, twin) && os.Link(twin, path+".twin") == nil {
			return os.Rename(path+".twin", path)
		}
		return nil
	})
}

func sameContent(a, b string) bool {
	sumA, errA := checksum(a)
	sumB, errB := checksum(b)
	return errA == nil && errB == nil && bytes.Equal(sumA, sumB)
}

func checksum(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return hash.Sum(nil), err
}
