package git

import (
	"context"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Setting is one value of a config key. Section and name are in lower case; a
// subsection keeps its case.
type Setting struct{ Key, Value string }

// Split returns the parts of the key. Most keys have no subsection.
func (s Setting) Split() (section, subsection, name string) {
	section, name, _ = strings.Cut(s.Key, ".")
	if i := strings.LastIndexByte(name, '.'); i >= 0 {
		subsection, name = name[:i], name[i+1:]
	}
	return section, subsection, name
}

// Config is a checkout's settings from every file, includes resolved. It is immutable.
type Config struct {
	// Settings is in git's order: the last value of a key wins.
	Settings []Setting
	top      string
}

// Config returns the current settings: the same pointer, at the cost of a few
// stats, for as long as they are unchanged.
func (r *Repo) Config(ctx context.Context) (*Config, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.configSeen.Current() {
		return r.config, nil
	}
	var seen Stamps
	for _, path := range []string{
		filepath.Join(r.CommonDir, "config"), filepath.Join(r.Dir, "config.worktree"),
		os.Getenv("GIT_CONFIG_GLOBAL"), expand("~/.gitconfig", ""), userFile("config"),
	} {
		seen.Add(path)
	}
	out, err := Output(ctx, r.Top, "config", "--list", "--show-origin", "-z")
	if err != nil {
		return nil, err
	}
	config := &Config{top: r.Top}
	for fields := strings.Split(string(out), "\x00"); len(fields) >= 2; fields = fields[2:] {
		file, ok := strings.CutPrefix(fields[0], "file:")
		if !ok {
			continue // Command's own
		}
		file = expand(file, r.Top)
		seen.Add(file)
		key, value, ok := strings.Cut(fields[1], "\n")
		if !ok {
			value = "true"
		}
		setting := Setting{key, value}
		config.Settings = append(config.Settings, setting)
		if section, condition, _ := setting.Split(); section == "include" || section == "includeif" {
			seen.Add(expand(value, filepath.Dir(file)))
			if strings.HasPrefix(condition, "onbranch:") {
				seen.Add(filepath.Join(r.Dir, "HEAD"))
			}
		}
	}
	if r.config == nil || !slices.Equal(r.config.Settings, config.Settings) {
		r.config = config
	}
	r.configSeen = seen
	return r.config, nil
}

// Get returns the value of key, spelled as in Setting, or "".
func (c *Config) Get(key string) string {
	value, _ := c.lookup(key)
	return value
}

// Bool reports whether key is set to one of git's words or numbers for true.
func (c *Config) Bool(key string) bool {
	switch value := strings.ToLower(c.Get(key)); value {
	case "true", "yes", "on":
		return true
	default:
		n, _ := strconv.Atoi(value)
		return n != 0
	}
}

func (c *Config) lookup(key string) (string, bool) {
	for _, s := range slices.Backward(c.Settings) {
		if s.Key == key {
			return s.Value, true
		}
	}
	return "", false
}

// ExcludesFile is the path of the user's global ignore rules, which may not
// exist, or "" if there are to be none.
func (c *Config) ExcludesFile() string { return c.path("core.excludesfile", "ignore") }

// AttributesFile is as ExcludesFile, for the user's global attributes.
func (c *Config) AttributesFile() string { return c.path("core.attributesfile", "attributes") }

func (c *Config) path(key, defaultName string) string {
	if value, ok := c.lookup(key); ok {
		return expand(value, c.top)
	}
	return userFile(defaultName)
}

func userFile(name string) string {
	if dir := os.Getenv("XDG_CONFIG_HOME"); dir != "" {
		return filepath.Join(dir, "git", name)
	}
	return expand("~/.config/git/"+name, "")
}

// expand makes a path from a config file absolute.
func expand(path, base string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	if rest, ok := strings.CutPrefix(path, "~"); ok {
		name, rest, _ := strings.Cut(rest, "/")
		return filepath.Join(homeOf(name), rest)
	}
	return filepath.Join(base, path)
}

func homeOf(name string) string {
	if name == "" {
		return os.Getenv("HOME")
	}
	if account, err := user.Lookup(name); err == nil {
		return account.HomeDir
	}
	return os.DevNull
}
