package tree

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cortexkit/ck-motor/internal/tree/disk"
	"github.com/cortexkit/ck-motor/internal/tree/ignore"
)

// maxRulesSize is the size of ignore file above which git passes it over.
const maxRulesSize = 100 << 20

// updateBase marks the items whose place in the base has changed, and reads the
// base's .gitignore if that has.
func (v *visit) updateBase(base *Dir) error {
	n := v.node
	if base != n.base && (base == nil || n.base == nil || base.ID != n.base.ID) {
		before, _ := n.base.Child(rulesFile)
		if now, _ := base.Child(rulesFile); now != before {
			var text []byte
			if (now.Mode == File || now.Mode == Exec) && now.Size <= maxRulesSize {
				var err error
				if text, err = v.rules.Blob(now.ID); err != nil {
					return fmt.Errorf("read the snapshot's %s: %w", Join(n.path, rulesFile), err)
				}
			}
			n.baseRules = string(text)
		}
		for old, current := range Differing(n.base, base) {
			if old == nil {
				old = current
			}
			if it := n.find(old.Name); it != nil {
				it.flags |= due
			}
		}
	}
	n.base = base
	return nil
}

// updateScope works out the rules for the directory's entries, and has them all
// judged again if those have changed.
func (v *visit) updateScope(outside scope) {
	n := v.node
	repository, isTop := v.repositories[n.path]
	inside := outside
	inside.ignored = !isTop && (outside.ignored || v.isNested())
	rules := ""
	if !inside.ignored {
		rules = v.ownRules()
	}
	if outside == n.outside && repository == n.repository && rules == n.rules && inside.ignored == n.inside.ignored {
		return
	}
	if isTop {
		inside.matcher = inside.matcher.With(repository)
	}
	if rules != "" {
		inside.matcher = inside.matcher.With(ignore.Source{Dir: n.path, Patterns: rules})
	}
	n.outside, n.inside, n.repository, n.rules = outside, inside, repository, rules
	for i := range n.items {
		n.items[i].flags = n.items[i].flags&^judged | due
	}
}

// ownRules is the text of the .gitignore that counts in this directory.
func (v *visit) ownRules() string {
	n := v.node
	extra, hasExtra := v.extraRules[n.path]
	if v.tracker.options.Workspace && (n.base != nil || n.parent == nil || hasExtra) {
		n.diskRules = ""
		if hasExtra {
			return extra.Patterns
		}
		return n.baseRules
	}
	if it := n.find(rulesFile); it == nil {
		n.diskRules = ""
	} else if it.flags&due != 0 || n.diskRules == "" {
		n.diskRules = v.readRules()
	}
	if n.diskRules == "" {
		return extra.Patterns
	}
	if v.tracker.options.Workspace {
		var none *ignore.Matcher
		if !none.With(ignore.Source{Patterns: n.diskRules}).Match("", rulesFile, false).Ignored {
			return ""
		}
	}
	return n.diskRules
}

// readRules, like git, takes no rules from a link. A file that cannot be read
// is reported when it is hashed.
func (v *visit) readRules() string {
	file, st, err := v.dir.File(rulesFile)
	if err != nil {
		return ""
	}
	defer file.Close()
	if st.Size > maxRulesSize {
		return ""
	}
	text := make([]byte, st.Size)
	size, _ := file.ReadAt(text, 0) // if it is being rewritten, it is read again next time
	return string(text[:size])
}

// isNested reports whether the directory is an untracked repository.
func (v *visit) isNested() bool {
	n := v.node
	if v.tracker.options.Workspace || n.find(".git") == nil || v.rules.Tracked != nil && v.rules.Tracked(n.path, true) {
		return false
	}
	return IsRepository(filepath.Join(v.tracker.options.Root, n.path))
}

// IsRepository reports whether dir has a .git that git would take for its own:
// a git directory, or a file that names one.
func IsRepository(dir string) bool {
	gitDir := filepath.Join(dir, ".git")
	if st, err := disk.StatPath(gitDir); err == nil && st.Kind == disk.Regular && st.Size < 1<<20 {
		text, _ := os.ReadFile(gitDir)
		target, ok := bytes.CutPrefix(bytes.TrimRight(text, "\r\n"), []byte("gitdir: "))
		if !ok {
			return false
		}
		if gitDir = string(target); !filepath.IsAbs(gitDir) {
			gitDir = dir + "/" + gitDir
		}
	}
	has := func(name string) bool {
		_, err := os.Lstat(gitDir + "/" + name)
		return err == nil
	}
	return has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}
