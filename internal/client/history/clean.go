package history

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/tree/disk"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	lfsDriver  = "lfs"
	lfsVersion = "version https://git-lfs.github.com/spec/v1"
)

// cleanFilter runs in the job in place of the caller's filter programs, when git
// doubts a file's stat data. Bytes that are clean for the caller become the
// index's blob, other LFS files their pointer, and the rest stay as they are.
const cleanFilter = `set -e
file=$(mktemp)
trap 'rm -f "$file"' EXIT
cat >"$file"
if pair=$(grep -s -m1 "^$(git hash-object --no-filters "$file") " .git/` + wire.GitCleanList + `); then
	git cat-file blob "${pair#* }"
elif [ "$1" = lfs ] && [ -s "$file" ] && ! head -c 100 "$file" | grep -qxF '` + lfsVersion + `'; then
	printf '%s\noid sha256:%s\nsize %d\n' '` + lfsVersion + `' "$(sha256sum <"$file" | cut -c1-64)" "$(wc -c <"$file")"
else
	cat "$file"
fi
`

// cleanFile says that git turns the bytes with the ID disk into the blob index.
type cleanFile struct{ disk, index tree.ID }

// cleanTracker knows the files whose bytes are not the index's blob but which
// git calls unchanged, because of a filter or a conversion of line ends.
type cleanTracker struct {
	// files is replaced, never modified. A file stays in it while it is edited, since the edit may be undone.
	files map[string]cleanFile
	// index, dir and config are those of the last update.
	index  *git.Index
	dir    *tree.Dir
	config *git.Config
}

// update looks at the files that changed since the last call, or at all of them if the index did.
func (c *cleanTracker) update(ctx context.Context, repo *git.Repo, config *git.Config, index *git.Index, dir *tree.Dir) (changed bool, err error) {
	found := map[string]cleanFile{}
	doubtful := map[string]cleanFile{}
	consider := func(entry git.Entry, file tree.Entry) {
		pair := cleanFile{file.ID, entry.ID}
		switch {
		case entry.Stage != 0 || entry.ID == file.ID || !regular(entry.Mode) || !regular(file.Mode):
		case c.files[entry.Path] == pair:
			found[entry.Path] = pair
		case entry.Stat.Size != 0 && entry.Stat.Size != uint32(file.Size): // git looks no further either
		case statVouches(repo, index, entry):
			found[entry.Path] = pair
		default:
			doubtful[entry.Path] = pair
		}
	}
	whole := index != c.index || config != c.config
	if whole {
		mismatches(index, dir, consider)
	} else {
		for change := range tree.Diff(c.dir, dir) {
			if entry, ok := index.Find(change.Path); ok {
				consider(entry, tree.Entry{Mode: change.Mode, ID: change.ID, Size: change.Size})
			}
		}
	}
	if err := confirmFiltered(ctx, repo, config, doubtful); err != nil {
		return false, err
	}
	maps.Copy(found, doubtful)
	c.index, c.dir, c.config = index, dir, config
	if !whole && len(found) == 0 {
		return false, nil
	}
	for path, pair := range c.files {
		if _, replaced := found[path]; !replaced {
			if entry, _ := index.Find(path); entry.ID == pair.index {
				found[path] = pair
			}
		}
	}
	changed = !maps.Equal(found, c.files)
	c.files = found
	return changed, nil
}

func regular(mode tree.Mode) bool { return mode == tree.File || mode == tree.Exec }

// statVouches reports whether git would take the file as unchanged without reading it.
func statVouches(repo *git.Repo, index *git.Index, entry git.Entry) bool {
	stat, err := disk.StatPath(filepath.Join(repo.Top, entry.Path))
	return err == nil && git.StatOf(stat.Stamp) == entry.Stat && entry.Stat.ModifySec < index.Written
}

// confirmFiltered leaves in files those that a filter program turns into the
// index's blob. Git's own conversions need no help: the job's git has them too.
func confirmFiltered(ctx context.Context, repo *git.Repo, config *git.Config, files map[string]cleanFile) error {
	if len(files) == 0 {
		return nil
	}
	drivers := filterDrivers(config)
	var attributes []git.Attribute
	if len(drivers) > 0 && mentionsFilter(repo, config, files) {
		var err error
		if attributes, err = repo.Attributes(ctx, slices.Collect(maps.Keys(files))); err != nil {
			return err
		}
	}
	confirmed := map[string]bool{}
	for _, a := range attributes {
		if a.Name == "filter" && slices.Contains(drivers, a.Value) {
			confirmed[a.Path] = filtered(ctx, repo, a.Path, a.Value) == files[a.Path].index
		}
	}
	maps.DeleteFunc(files, func(path string, _ cleanFile) bool { return !confirmed[path] })
	return ctx.Err()
}

// mentionsFilter reports whether any attributes that bear on files might name a filter.
func mentionsFilter(repo *git.Repo, config *git.Config, files map[string]cleanFile) bool {
	sources := map[string]bool{config.AttributesFile(): true, filepath.Join(repo.CommonDir, "info", "attributes"): true}
	for path := range files {
		for path != "" {
			path, _ = tree.Split(path)
			sources[filepath.Join(repo.Top, path, ".gitattributes")] = true
		}
	}
	for source := range sources {
		if data, _ := os.ReadFile(source); bytes.Contains(data, []byte("filter=")) {
			return true
		}
	}
	return false
}

// filtered is the ID that git would give the file, or zero if its filter fails.
// Git LFS is not run, because it would copy the file into .git.
func filtered(ctx context.Context, repo *git.Repo, path, driver string) (id tree.ID) {
	if driver != lfsDriver {
		out, _ := git.Output(ctx, repo.Top, "hash-object", "--", path)
		id, _ = repo.Format.Parse(strings.TrimSpace(string(out)))
		return id
	}
	file, err := os.Open(filepath.Join(repo.Top, path))
	if err != nil {
		return id
	}
	defer file.Close()
	sum := sha256.New()
	size, err := io.Copy(sum, file)
	if err != nil {
		return id
	}
	return repo.Format.Sum("blob", fmt.Appendf(nil, "%s\noid sha256:%x\nsize %d\n", lfsVersion, sum.Sum(nil), size))
}
