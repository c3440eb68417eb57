package git

import (
	"context"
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

// Config is a checkout's settings from every file and variable, includes resolved. It is immutable.
type Config struct {
	// Settings is in git's order: the last value of a key wins.
	Settings []Setting
	top      string
	source   configSource
}

// Config returns the current settings: the same pointer, at the cost of a few
// stats, for as long as they are unchanged.
func (r *Repo) Config(ctx context.Context) (*Config, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	source := environmentOf(ctx).configSource
	if r.configSeen.Current() && r.config.source == source {
		return r.config, nil
	}
	if source != r.trustedBy {
		// Without safe.directory, git config would list the settings of no repository, and not fail.
		if _, err := revParse(ctx, r.Top, "--git-dir"); err != nil {
			return nil, err
		}
		r.trustedBy = source
	}
	var seen Stamps
	for _, path := range []string{
		filepath.Join(r.CommonDir, "config"), filepath.Join(r.Dir, "config.worktree"),
		source.systemFile, source.globalFile, "~/.gitconfig", source.userFile("config"),
	} {
		seen.Add(source.expand(path, r.Top))
	}
	out, err := Output(ctx, r.Top, "config", "--list", "--show-origin", "-z")
	if err != nil {
		return nil, err
	}
	config := &Config{top: r.Top, source: source}
	for fields := strings.Split(string(out), "\x00"); len(fields) >= 2; fields = fields[2:] {
		file, ok := strings.CutPrefix(fields[0], "file:")
		if ok {
			file = source.expand(file, r.Top)
			seen.Add(file)
		}
		key, value, ok := strings.Cut(fields[1], "\n")
		if !ok {
			value = "true"
		}
		setting := Setting{key, value}
		config.Settings = append(config.Settings, setting)
		if section, condition, _ := setting.Split(); section == "include" || section == "includeif" {
			seen.Add(source.expand(value, filepath.Dir(file)))
			if strings.HasPrefix(condition, "onbranch:") {
				seen.Add(filepath.Join(r.Dir, "HEAD"))
			}
		}
	}
	if r.config == nil || r.config.source != source || !slices.Equal(r.config.Settings, config.Settings) {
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
		return c.source.expand(value, c.top)
	}
	return c.source.userFile(defaultName)
}
