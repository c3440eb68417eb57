package guest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/cortexkit/ck-motor/internal/durable"
)

// ownerFile, in a prefix, names the record of the runner that may delete anything there.
const ownerFile = ".ck-motor"

// Places knows which directory under the prefix stands in for each mirror. A mirror is named by the path that it
// would have in its workspace's directory on a system with mounts. It is safe for concurrent use.
type Places struct {
	record string

	mu      sync.Mutex
	mirrors map[string]place
}

type place struct {
	// Base is the configured prefix. Prefix is that, or a directory in it.
	Base, Prefix, Dir string
}

// Open reads the places kept in the file record. Without a readable one there are none, and the directories that it
// named are cleared as their paths are wanted again.
func Open(record string) *Places {
	p := &Places{record: record}
	if data, err := os.ReadFile(record); err != nil || json.Unmarshal(data, &p.mirrors) != nil || p.mirrors == nil {
		p.mirrors = map[string]place{}
	}
	return p
}

// Dir returns the directory that holds a mirror's files: its place if it has one, and else its own path.
func (p *Places) Dir(mirror string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if place, ok := p.mirrors[mirror]; ok {
		return place.Dir
	}
	return mirror
}

// Assign gives places under one prefix to the mirrors of a workspace, and returns that prefix. checkouts has the
// caller's path for each mirror. The prefix is base, unless another workspace is at, above or below one of those paths
// there; then it is the first of base\~2, base\~3 and so on that has room. A workspace keeps its prefix while it can.
//
// moved says that some mirror has a new place, where nothing exists yet. With an empty base Assign does nothing.
func (p *Places) Assign(base string, checkouts map[string]string) (prefix string, moved bool, err error) {
	if base == "" {
		return "", false, nil
	}
	if !filepath.IsAbs(base) {
		return "", false, fmt.Errorf("guest_prefix in runner.jsonc must be an absolute path, not %q", base)
	}
	base = filepath.Clean(base)
	p.mu.Lock()
	defer p.mu.Unlock()
	for mirror, path := range checkouts {
		if err := checkPath(path); err != nil {
			return "", false, err
		}
		for other, otherPath := range checkouts {
			if mirror != other && overlap(filepath.FromSlash(path), filepath.FromSlash(otherPath)) {
				return "", false, fmt.Errorf("a Windows runner cannot hold both %s and %s, as one lies inside the other", path, otherPath)
			}
		}
		if old, ok := p.mirrors[mirror]; ok && old.Base == base {
			prefix = old.Prefix
		}
	}
	for n := 1; prefix == "" || !p.fits(base, prefix, checkouts); n++ {
		if prefix = base; n > 1 {
			prefix = filepath.Join(base, "~"+strconv.Itoa(n))
		}
	}
	for mirror, path := range checkouts {
		next := place{base, prefix, filepath.Join(prefix, path)}
		if p.mirrors[mirror] == next {
			continue
		}
		if err := p.claim(base); err != nil {
			return "", moved, err
		}
		moved = true
		if err := errors.Join(p.remove(mirror), os.RemoveAll(next.Dir)); err != nil {
			return "", moved, err
		}
		p.mirrors[mirror] = next
		if err := p.save(); err != nil {
			delete(p.mirrors, mirror)
			return "", moved, err
		}
	}
	return prefix, moved, nil
}

func (p *Places) fits(base, prefix string, checkouts map[string]string) bool {
	for _, path := range checkouts {
		dir := filepath.Join(prefix, path)
		if overlap(dir, filepath.Join(base, ownerFile)) {
			return false
		}
		for mirror, taken := range p.mirrors {
			if _, ours := checkouts[mirror]; !ours && overlap(dir, taken.Dir) {
				return false
			}
		}
	}
	return true
}

func overlap(a, b string) bool { return within(fold(a), fold(b)) || within(fold(b), fold(a)) }

func within(path, dir string) bool {
	return strings.HasPrefix(path+string(filepath.Separator), dir+string(filepath.Separator))
}

// claim makes sure that base is this runner's. It takes only a directory that is new or empty, since whatever is
// found at a checkout's path there gets deleted.
func (p *Places) claim(base string) error {
	const remedy = "; set guest_prefix in runner.jsonc to a directory for this runner alone"
	owner, err := os.ReadFile(filepath.Join(base, ownerFile))
	if err == nil && len(owner) > 0 {
		if string(owner) != p.record {
			return fmt.Errorf("%s belongs to the runner in %s%s", base, filepath.Dir(string(owner)), remedy)
		}
		return nil
	}
	if entries, _ := os.ReadDir(base); len(entries) > 0 && errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s holds files that are not motor's%s", base, remedy)
	}
	if err := errors.Join(os.MkdirAll(base, 0o700), os.WriteFile(filepath.Join(base, ownerFile), []byte(p.record), 0o600)); err != nil {
		return fmt.Errorf("%w%s", err, remedy)
	}
	return nil
}

// Remove deletes the places of the mirrors at or below path. One that cannot be deleted whole keeps its place.
func (p *Places) Remove(path string) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := len(p.mirrors)
	for mirror := range p.mirrors {
		if within(mirror, path) {
			err = errors.Join(err, p.remove(mirror))
		}
	}
	if len(p.mirrors) != before {
		err = errors.Join(err, p.save())
	}
	return err
}

func (p *Places) remove(mirror string) error {
	place, ok := p.mirrors[mirror]
	if !ok {
		return nil
	}
	if err := os.RemoveAll(place.Dir); err != nil {
		return err
	}
	delete(p.mirrors, mirror)
	// A directory above goes too unless another place needs it, which may not have been filled yet.
	for dir := filepath.Dir(place.Dir); dir != place.Base; dir = filepath.Dir(dir) {
		for _, other := range p.mirrors {
			if overlap(dir, other.Dir) {
				return nil
			}
		}
		if os.Remove(dir) != nil {
			break
		}
	}
	return nil
}

func (p *Places) save() error {
	data, err := json.Marshal(p.mirrors)
	if err != nil {
		return err
	}
	return durable.WriteFile(p.record, data)
}
