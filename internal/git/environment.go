package git

import (
	"context"
	"os"
	"os/user"
	"path/filepath"
	"strings"
)

// environment is what git is given of someone's variables.
type environment struct {
	pairs []string
	configSource
}

// configSource is all of an environment that decides git's settings. Equal ones give equal settings.
type configSource struct {
	home, configHome, globalFile, systemFile string
	// variables holds every GIT_CONFIG_ pair.
	variables string
}

type environmentKey struct{}

// WithEnvironment makes everything here that is given the context use a caller's variables in place of the process's.
// They choose the global ignore rules, so one caller's must never decide what another sends.
func WithEnvironment(ctx context.Context, pairs []string) context.Context {
	return context.WithValue(ctx, environmentKey{}, newEnvironment(pairs))
}

// WithEnvironmentOf is WithEnvironment for work that outlives the caller's own context.
func WithEnvironmentOf(ctx, caller context.Context) context.Context {
	return context.WithValue(ctx, environmentKey{}, caller.Value(environmentKey{}))
}

func environmentOf(ctx context.Context) *environment {
	if env, ok := ctx.Value(environmentKey{}).(*environment); ok {
		return env
	}
	return newEnvironment(os.Environ())
}

// newEnvironment leaves out the variables that would point git at another repository.
func newEnvironment(pairs []string) *environment {
	env := &environment{configSource: configSource{systemFile: "/etc/gitconfig"}}
	for _, pair := range pairs {
		switch name, value, _ := strings.Cut(pair, "="); {
		case name == "HOME":
			env.home = value
		case name == "XDG_CONFIG_HOME":
			env.configHome = value
		case strings.HasPrefix(name, "GIT_CONFIG_"):
			env.variables += pair + "\x00"
			switch name {
			case "GIT_CONFIG_GLOBAL":
				env.globalFile = value
			case "GIT_CONFIG_SYSTEM":
				env.systemFile = value
			}
		case name == "GIT_EXEC_PATH", name == "GIT_SSH", name == "GIT_SSH_COMMAND", name == "GIT_SSL_CAINFO":
		case strings.HasPrefix(name, "GIT_"):
			continue
		}
		env.pairs = append(env.pairs, pair)
	}
	return env
}

func (s configSource) userFile(name string) string {
	if s.configHome != "" {
		return filepath.Join(s.configHome, "git", name)
	}
	return s.expand("~/.config/git/"+name, "")
}

// expand makes a path from a config file absolute.
func (s configSource) expand(path, base string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	if rest, ok := strings.CutPrefix(path, "~"); ok {
		name, rest, _ := strings.Cut(rest, "/")
		return filepath.Join(s.homeOf(name), rest)
	}
	return filepath.Join(base, path)
}

func (s configSource) homeOf(name string) string {
	if name == "" {
		return s.home
	}
	if account, err := user.Lookup(name); err == nil {
		return account.HomeDir
	}
	return os.DevNull
}
