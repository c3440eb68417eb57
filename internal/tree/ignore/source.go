// Package ignore matches paths against git's ignore rules, without git.
package ignore

// Source is a list of rules that a tree's own .gitignore files do not give.
type Source struct {
	// Dir is the directory that the patterns are relative to; "" is the root.
	Dir string
	// Repository marks Dir as the top of a repository or submodule. No rule from
	// above reaches into it, and Patterns is the user's global ignore file
	// followed by info/exclude. Otherwise Patterns is Dir's .gitignore, which the
	// tree does not hold.
	Repository bool
	// FoldCase is the repository's core.ignoreCase.
	FoldCase bool
	// Patterns is text in the form of a .gitignore file.
	Patterns string
}
