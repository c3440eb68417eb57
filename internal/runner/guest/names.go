// Package guest fits callers' checkouts onto a Windows machine, which has no mounts and cannot hold every name. It
// says which names those are, and keeps each checkout in a real directory at the caller's path under a prefix.
//
// The rules are Windows', but the code runs anywhere.
package guest

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/tree"
)

const (
	maxName = 255 // UTF-16 units
	// maxListing bounds the names in a refusal, in bytes, so that its remedy fits too.
	maxListing = 700
)

// fold gives equal strings for names that NTFS takes for the same.
func fold(name string) string { return strings.ToUpper(name) }

// flaw says why Windows cannot hold a name, or nothing.
func flaw(name string) string {
	forbidden := strings.IndexFunc(name, func(r rune) bool { return r < ' ' || strings.ContainsRune(`<>:"\|?*`, r) })
	switch {
	case !utf8.ValidString(name):
		return "is not Unicode"
	case forbidden >= 0:
		return fmt.Sprintf("holds %q", name[forbidden])
	case strings.HasSuffix(name, ".") || strings.HasSuffix(name, " "):
		return "ends in a dot or a space"
	case isDevice(name):
		return "is the name of a device"
	case fold(name) == ".GIT" || fold(name) == "GIT~1":
		return "is another name for .git"
	case len(name) > maxName && len(utf16.Encode([]rune(name))) > maxName:
		return "is too long"
	}
	return ""
}

// isDevice reports whether name is reserved, which an extension does not change.
func isDevice(name string) bool {
	stem, _, _ := strings.Cut(name, ".")
	stem = fold(strings.TrimRight(stem, " "))
	if strings.HasPrefix(stem, "COM") || strings.HasPrefix(stem, "LPT") {
		return utf8.RuneCountInString(stem) == 4 && strings.ContainsAny(stem[3:], "123456789¹²³")
	}
	return slices.Contains([]string{"CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"}, stem)
}

// checkPath refuses a checkout's own path if Windows cannot hold it.
func checkPath(path string) error {
	for name := range strings.SplitSeq(path, "/") {
		if why := flaw(name); why != "" {
			return fmt.Errorf("a Windows runner cannot hold the path %q: %q %s; move the checkout", path, name, why)
		}
	}
	return nil
}

// CheckTree refuses a checkout that Windows cannot hold exactly, and names what is in the way. canLink is asked only
// if the tree has symbolic links.
func CheckTree(d *tree.Dir, canLink func() bool) error {
	var s survey
	s.walk("", d)
	remedy := "Rename or ignore them."
	if len(s.links) > 0 && !canLink() {
		s.flaws = append(s.flaws, s.links...)
		remedy += ` For links, turn on Developer Mode there, or grant the account "Create symbolic links".`
	}
	if len(s.flaws) == 0 {
		return nil
	}
	listing := s.flaws[0]
	for i, next := range s.flaws[1:] {
		if len(listing)+len(next) > maxListing {
			listing += fmt.Sprintf("; and %d more", len(s.flaws)-1-i)
			break
		}
		listing += "; " + next
	}
	return &contract.Refusal{Reason: contract.WorkspaceSetupFailed, Detail: "the Windows runner cannot hold these files: " + listing + ". " + remedy}
}

type survey struct{ flaws, links []string }

func (s *survey) walk(dir string, d *tree.Dir) {
	if d == nil {
		return
	}
	seen := make(map[string]string, len(d.Entries))
	for _, entry := range d.Entries {
		folded := fold(entry.Name)
		if why := flaw(entry.Name); why != "" {
			s.flaws = append(s.flaws, fmt.Sprintf("%q %s", path.Join(dir, entry.Name), why))
		} else if other, taken := seen[folded]; taken {
			s.flaws = append(s.flaws, fmt.Sprintf("%q and %q differ only in case", path.Join(dir, other), path.Join(dir, entry.Name)))
		}
		seen[folded] = entry.Name
		if entry.Mode == tree.Link {
			s.links = append(s.links, fmt.Sprintf("%q is a symbolic link", path.Join(dir, entry.Name)))
		} else if entry.Dir != nil {
			s.walk(path.Join(dir, entry.Name), entry.Dir)
		}
	}
}

// CanLink reports whether this account can make symbolic links, by making one.
func CanLink() bool {
	dir, err := os.MkdirTemp("", "ck-motor-")
	if err != nil {
		return false
	}
	defer func() { _ = os.RemoveAll(dir) }()
	link := filepath.Join(dir, "link")
	if os.Symlink("target", link) != nil {
		return false
	}
	_, err = os.Readlink(link)
	return err == nil
}
