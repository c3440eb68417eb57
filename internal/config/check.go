package config

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/bmatcuk/doublestar/v4"
)

// CheckHost refuses a destination that ssh would read as an option, or as several words.
func CheckHost(host string) error {
	odd := func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }
	if host == "" || host[0] == '-' || strings.ContainsFunc(host, odd) {
		return fmt.Errorf("%q is not an SSH destination; use an alias from ~/.ssh/config, user@host or ssh://user@host:port", host)
	}
	return nil
}

// CheckGlobs refuses patterns that are malformed or that could only match outside a checkout.
func CheckGlobs(globs []string) error {
	for _, glob := range globs {
		if err := CheckGlobSyntax(glob); err != nil {
			return err
		}
		if path.IsAbs(glob) || slices.Contains(strings.Split(glob, "/"), "..") {
			return fmt.Errorf("%q reaches outside the checkout; write it from the checkout's root", glob)
		}
	}
	return nil
}

// CheckGlobSyntax refuses a malformed pattern.
func CheckGlobSyntax(glob string) error {
	if glob == "" || !doublestar.ValidatePattern(glob) {
		return fmt.Errorf("%q is not a valid glob; put a backslash before a literal [, { or \\", glob)
	}
	return nil
}

// CheckEnv refuses a variable that no process could have. The error never holds the value.
func CheckEnv(name, value string) error {
	if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(value, "\x00") {
		return fmt.Errorf(`cannot set %q: a name must not be empty or hold "=", and neither part may hold a NUL`, name)
	}
	return nil
}
