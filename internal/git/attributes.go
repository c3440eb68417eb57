package git

import (
	"context"
	"strings"
)

// Attribute is one attribute that a path has. Value is "set" or "unset" if it has no other.
type Attribute struct{ Path, Name, Value string }

// Attributes lists every attribute that is specified for any of paths.
func (r *Repo) Attributes(ctx context.Context, paths []string) ([]Attribute, error) {
	out, err := Ask(ctx, r.Top, strings.Join(paths, "\x00"), "check-attr", "--stdin", "-z", "--all")
	var attributes []Attribute
	for fields := strings.Split(out, "\x00"); len(fields) >= 3; fields = fields[3:] {
		attributes = append(attributes, Attribute{fields[0], fields[1], fields[2]})
	}
	return attributes, err
}

// Ask is Output for a command that reads many questions from its standard input.
func Ask(ctx context.Context, dir, input string, args ...string) (string, error) {
	cmd := Command(ctx, dir, args...)
	cmd.Env = append(cmd.Env, "GIT_FLUSH=0") // else it writes each answer by itself
	out, err := run(cmd, args[0], strings.NewReader(input))
	return string(out), err
}
