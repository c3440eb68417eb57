// Package shell turns words into POSIX shell source that gives exactly those words back.
package shell

import (
	"slices"
	"strings"
)

const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:@%"

// Quote returns source for one argument. It leaves a word that needs no quotes as it is.
func Quote(word string) string {
	if word != "" && strings.Trim(word, plain) == "" {
		return word
	}
	return quoted(word)
}

// Join returns source that runs words[0] with the other words as its arguments.
func Join(words ...string) string {
	source := make([]string, len(words))
	for i, word := range words {
		source[i] = Quote(word)
	}
	if len(words) > 0 && specialAsCommand(words[0]) {
		source[0] = quoted(words[0])
	}
	return strings.Join(source, " ")
}

// specialAsCommand reports whether a shell would take the bare word for an assignment, a keyword or its own option.
func specialAsCommand(word string) bool {
	keywords := []string{
		"case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for", "function",
		"if", "in", "select", "then", "time", "until", "while",
	}
	return strings.Contains(word, "=") || strings.IndexAny(word, "-+") == 0 || slices.Contains(keywords, word)
}

func quoted(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
