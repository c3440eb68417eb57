package sandbox

import (
	"path/filepath"

	"github.com/pelletier/go-toml/v2"
)

// cargoConfig is the part of Cargo's config that says which source of crates stands for which.
type cargoConfig struct {
	Sources    map[string]cargoSource   `toml:"source,omitempty"`
	Registries map[string]cargoRegistry `toml:"registries,omitempty"`
}

type cargoSource struct {
	ReplaceWith   string `toml:"replace-with,omitempty"`
	Registry      string `toml:"registry,omitempty"`
	Directory     string `toml:"directory,omitempty"`
	LocalRegistry string `toml:"local-registry,omitempty"`
	Git           string `toml:"git,omitempty"`
	Branch        string `toml:"branch,omitempty"`
	Tag           string `toml:"tag,omitempty"`
	Rev           string `toml:"rev,omitempty"`
}

type cargoRegistry struct {
	Index string `toml:"index,omitempty"`
}

// addCargo gives a fetch the account's Cargo settings, and jobs only their sources. Both see those that are directories.
func (v *view) addCargo() {
	home := v.cargoHome()
	// Cargo takes the older name where there are both.
	v.addSettings(".cargo/credentials.toml", home+"/credentials", home+"/credentials.toml")
	var account cargoConfig
	if toml.Unmarshal([]byte(v.addSettings(".cargo/config.toml", home+"/config", home+"/config.toml")), &account) != nil {
		return // Cargo says what is wrong with it, in the fetch.
	}
	public := cargoConfig{map[string]cargoSource{}, map[string]cargoRegistry{}}
	local := cargoConfig{Sources: map[string]cargoSource{}}
	for name, registry := range account.Registries {
		if registry.Index != "" {
			public.Registries[name] = cargoRegistry{WithoutUsers(registry.Index)}
		}
	}
	for name, source := range account.Sources {
		source.ReplaceWith, source.Registry, source.Git = WithoutUsers(source.ReplaceWith), WithoutUsers(source.Registry), WithoutUsers(source.Git)
		for _, dir := range []*string{&source.Directory, &source.LocalRegistry} {
			if *dir == "" {
				continue
			}
			if !filepath.IsAbs(*dir) {
				*dir = filepath.Join(filepath.Dir(home), *dir)
			}
			if *dir = filepath.Clean(*dir); v.seen.exists(*dir) && !v.broad(*dir) {
				v.show(*dir)
			}
			local.Sources[name] = source
		}
		public.Sources[WithoutUsers(name)] = source
	}
	v.publicSettings, v.settings = append(v.publicSettings, public.steps()...), append(v.settings, local.steps()...)
}

// steps puts the config at the root. Cargo reads one from every parent of the working directory, ahead of HOME's,
// which stays the job's to write.
func (c cargoConfig) steps() []step {
	text, err := toml.Marshal(c)
	if err != nil || len(c.Sources)+len(c.Registries) == 0 {
		return nil
	}
	return []step{{Kind: file, Target: "/.cargo/config.toml", Data: string(text)}}
}
