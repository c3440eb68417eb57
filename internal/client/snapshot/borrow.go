package snapshot

import (
	"context"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/tree/disk"
)

// worthBorrowing is the tree.Effort of hashing that costs as much as asking git.
const worthBorrowing = 1000

// borrowIDs spares the first capture of a checkout most of its reading, by
// taking IDs from the indexes. An index has the ID of a file after git's
// conversions, and trusts whole seconds, so an ID is taken only if
//   - the file has the size, inode and both times, to the nanosecond, that git noted,
//   - it had settled by the time the index was written,
//   - no attribute asks for a conversion that could keep its size, and
//   - the blob has the file's size, which rules out a change of line ends.
func borrowIDs(ctx context.Context, repos []*repository) tree.Lender {
	lists := make([][]*git.Entry, len(repos))
	_ = forEach(len(repos), func(i int) error {
		lists[i], _ = unconverted(ctx, repos[i].git) // without them, the files are read
		return nil
	})
	entries := make(map[string]*git.Entry, len(lists[0]))
	for i, list := range lists {
		for _, e := range list {
			entries[tree.Join(repos[i].path, e.Path)] = e
		}
	}
	return func(path string, stamp disk.Stamp) (tree.ID, bool) {
		e := entries[path]
		if e == nil {
			return tree.ID{}, false
		}
		stamp.Inode = uint64(uint32(stamp.Inode)) // all that an index keeps
		return e.ID, stamp == stampOf(e.Stat)
	}
}

func stampOf(s git.Stat) disk.Stamp {
	return disk.Stamp{
		Size: int64(s.Size), Inode: uint64(s.Inode),
		Modified: int64(s.ModifySec)*1e9 + int64(s.ModifyNano), Changed: int64(s.ChangeSec)*1e9 + int64(s.ChangeNano),
	}
}

// unconverted lists the entries whose blob is byte for byte the file that git saw.
func unconverted(ctx context.Context, repo *git.Repo) ([]*git.Entry, error) {
	// Taken first, this time is no later than that of the index that is read.
	info, err := os.Stat(filepath.Join(repo.Dir, "index"))
	if err != nil {
		return nil, err
	}
	index, err := repo.Index()
	if err != nil {
		return nil, err
	}
	var candidates []*git.Entry
	var ids []byte
	var paths []string
	var total int64
	for i := range index.Entries {
		e := &index.Entries[i]
		if e.Stage == 0 && e.Flags == 0 && e.Mode.IsBlob() && e.Stat.Size > 0 && stampOf(e.Stat).Settled(info.ModTime(), true) {
			candidates, total = append(candidates, e), total+int64(e.Stat.Size)
			ids = append(hex.AppendEncode(ids, e.ID[:repo.Format.Size()]), '\n')
			paths = append(paths, e.Path)
		}
	}
	if tree.Effort(int64(len(candidates)), total) < worthBorrowing {
		return nil, nil
	}
	var attributes []git.Attribute
	var attributesErr error
	var asking sync.WaitGroup
	asking.Go(func() { attributes, attributesErr = repo.Attributes(ctx, paths) })
	sizes, err := git.Ask(ctx, repo.Top, string(ids), "cat-file", "--buffer", "--batch-check=%(objectsize)")
	asking.Wait()
	if err := errors.Join(err, attributesErr); err != nil {
		return nil, err
	}
	converted := map[string]bool{}
	for _, a := range attributes {
		if a.Name == "filter" || a.Name == "ident" || a.Name == "working-tree-encoding" {
			converted[a.Path] = true
		}
	}
	kept := candidates[:0]
	for _, e := range candidates {
		var line string
		line, sizes, _ = strings.Cut(sizes, "\n")
		if size, err := strconv.ParseUint(line, 10, 32); err == nil && size == uint64(e.Stat.Size) && !converted[e.Path] {
			kept = append(kept, e)
		}
	}
	return kept, nil
}
