// Package sandbox confines a job. In the runner, a Planner decides what a job may see. In the job's supervisor, Build
// makes that view out of Linux namespaces and Confine gives up the means to change it. If a step fails, nothing runs.
package sandbox

import (
	"path/filepath"
	"slices"
	"strings"
)

// HomePath is where a job on Linux finds its HOME.
const HomePath = "/run/motor/home"

// Spec is what one job's sandbox holds besides the system and the account's toolchains, which every sandbox has.
type Spec struct {
	// Mounts are made from the outermost target inward, whatever their order.
	Mounts []Mount
	// Home is a host directory for what the job keeps between runs: its HOME (see HomeFiles) and its writes to
	// Private mounts. It must exist, serves one job at a time, and may come to hold directories of mode 0.
	Home string
	// Network lets the job reach public addresses.
	Network bool
	// Registries is for fetching dependencies, never for a project's code. The sandbox shares the host's network
	// and has the account's registry settings, credentials included.
	Registries bool
}

// Mount shows the host's file or directory Source at Target. Both are absolute.
type Mount struct {
	Source, Target string
	Writable       bool
	// Private lets the job change the directory, but only in a copy of its own that stays in Spec.Home. Private mounts
	// with one Target are merged, the first on top, and lie on top of the account's own package cache for that place.
	Private bool
}

// HomeFiles is the host directory that a job sees as HOME, given its Spec.Home.
func HomeFiles(home string) string { return filepath.Join(home, "files") }

// Equal reports whether two specs ask for the same sandbox.
func (s Spec) Equal(other Spec) bool {
	return s.Home == other.Home && s.Network == other.Network && s.Registries == other.Registries &&
		slices.Equal(s.Mounts, other.Mounts)
}

// Uses reports whether the sandbox holds anything from dir.
func (s Spec) Uses(dir string) bool {
	return within(s.Home, dir) || slices.ContainsFunc(s.Mounts, func(m Mount) bool { return within(m.Source, dir) })
}

// within reports whether path is dir or lies below it. Both are clean.
func within(path, dir string) bool {
	const separator = string(filepath.Separator)
	rest, ok := strings.CutPrefix(path, strings.TrimSuffix(dir, separator))
	return ok && (rest == "" || strings.HasPrefix(rest, separator))
}
