package sandbox

import (
	"cmp"
	"iter"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// addPackages puts the account's downloaded packages where a job's tools look for them, and adds the settings that
// name the registries they came from, without which the tools would not recognise them.
func (v *view) addPackages() {
	env, in := v.login.env, v.account.in
	configHome, cacheHome := in(cmp.Or(env["XDG_CONFIG_HOME"], ".config")), in(cmp.Or(env["XDG_CACHE_HOME"], ".cache"))
	cargoHome := v.cargoHome()

	goEnv := parseVariables(strings.Split(v.addSettings(".config/go/env", cmp.Or(env["GOENV"], configHome+"/go/env")), "\n"))
	goSetting := func(name string) string { return cmp.Or(env[name], goEnv[name]) }
	for _, name := range strings.Fields("GOFLAGS GOTOOLCHAIN GOPROXY GOPRIVATE GONOPROXY GONOSUMDB GOSUMDB") {
		v.setPublic(name, goSetting(name))
	}
	goPath, _, _ := strings.Cut(cmp.Or(goSetting("GOPATH"), "go"), ":")

	npm := variables{}
	for line := range settings(v.addSettings(".npmrc", cmp.Or(env["npm_config_userconfig"], env["NPM_CONFIG_USERCONFIG"], ".npmrc"))) {
		npm[line.key] = strings.Trim(line.value, `"'`)
		if strings.HasPrefix(line.key, "@") && strings.HasSuffix(line.key, ":registry") {
			v.setPublic("npm_config_"+line.key, npm[line.key])
		}
	}
	npmSetting := func(key string) string {
		return cmp.Or(env["npm_config_"+key], env["NPM_CONFIG_"+strings.ToUpper(key)], npm[key])
	}
	v.setPublic("npm_config_registry", npmSetting("registry"))

	v.setPublic("PIP_INDEX_URL", env["PIP_INDEX_URL"])
	for line := range settings(v.addSettings(".config/pip/pip.conf", configHome+"/pip/pip.conf", ".pip/pip.conf")) {
		if line.key == "index-url" && env["PIP_INDEX_URL"] == "" {
			v.setPublic("PIP_INDEX_URL", line.value)
		}
	}

	v.addCargo()
	v.addGit(configHome)
	v.addSettings(".config/pnpm/rc", configHome+"/pnpm/rc")
	var uvIndex, listed string
	for line := range settings(v.addSettings(".config/uv/uv.toml", cmp.Or(env["UV_CONFIG_FILE"], configHome+"/uv/uv.toml"))) {
		switch value := strings.Trim(line.value, `"'`); {
		case line.key == "url":
			listed = value
		case line.key == "index-url":
			uvIndex = value
		case line.key == "default" && value == "true":
			uvIndex = listed
		}
	}
	v.setPublic("UV_DEFAULT_INDEX", cmp.Or(env["UV_DEFAULT_INDEX"], env["UV_INDEX_URL"], uvIndex))
	v.addSettings(".netrc", cmp.Or(env["NETRC"], ".netrc"))

	for _, cache := range [][2]string{
		{"go/pkg/mod", cmp.Or(goSetting("GOMODCACHE"), goPath+"/pkg/mod")},
		{".cargo/registry", cargoHome + "/registry"},
		{".cargo/git", cargoHome + "/git"},
		{".npm/_cacache", cmp.Or(npmSetting("cache"), ".npm") + "/_cacache"},
		{".local/share/pnpm/store", cmp.Or(env["PNPM_HOME"], ".local/share/pnpm") + "/store"},
		{".cache/node/corepack", cacheHome + "/node/corepack"},
		{".cache/yarn", cacheHome + "/yarn"},
		{".cache/pip", cmp.Or(env["PIP_CACHE_DIR"], cacheHome+"/pip")},
		{".cache/uv", cmp.Or(env["UV_CACHE_DIR"], cacheHome+"/uv")},
		{".local/lib", cmp.Or(env["PYTHONUSERBASE"], ".local") + "/lib"},
		{".m2/repository", ".m2/repository"},
		{".gradle/caches/modules-2", cmp.Or(env["GRADLE_USER_HOME"], ".gradle") + "/caches/modules-2"},
	} {
		v.addLayer(in(cache[1]), HomePath+"/"+cache[0])
	}
	// pyenv writes its shims again after every `pip install`, which fails if it cannot.
	if pyenv := v.env["PYENV_ROOT"]; pyenv != "" {
		v.addLayer(pyenv+"/shims", pyenv+"/shims")
	}
	v.addSecretEnv()
}

func (v *view) cargoHome() string { return v.account.in(cmp.Or(v.login.env["CARGO_HOME"], ".cargo")) }

// addSettings returns the text of the first of the account's files that has any, and notes its place in the HOME of a fetch.
func (v *view) addSettings(inHome string, sources ...string) string {
	for _, source := range sources {
		if text := v.seen.read(v.account.in(source)); text != "" {
			v.settings = append(v.settings, step{Kind: file, Target: filepath.Join(HomePath, inHome), Data: text})
			return text
		}
	}
	return ""
}

// addLayer shows a directory of the account's at target, where a job may change it for itself alone.
func (v *view) addLayer(source, target string) {
	if v.seen.exists(source) && !v.broad(source) {
		v.steps = append(v.steps, step{Kind: overlay, Lower: []string{realPath(source)}, Target: target, Optional: true})
	}
}

// addSecretEnv gives a fetch the whole login environment, since settings may name any variable, less what belongs
// to a session and what would lead tools away from HOME.
func (v *view) addSecretEnv() {
	v.secretEnv = maps.Clone(v.login.env)
	maps.DeleteFunc(v.secretEnv, func(name, _ string) bool {
		prefix, _, _ := strings.Cut(name, "_")
		return slices.Contains(strings.Fields("SSH XDG DBUS CK LC BASH"), prefix) ||
			slices.Contains(strings.Fields(`GOPATH GOENV GOCACHE CARGO_HOME NETRC NPM_CONFIG_USERCONFIG NPM_CONFIG_CACHE
				PNPM_HOME PIP_CACHE_DIR PYTHONUSERBASE GRADLE_USER_HOME TMPDIR HISTFILE OLDPWD SHLVL
				npm_config_userconfig UV_CONFIG_FILE GIT_CONFIG_GLOBAL`), name)
	})
	maps.Copy(v.secretEnv, variables{
		"GOMODCACHE": HomePath + "/go/pkg/mod", "npm_config_cache": HomePath + "/.npm", "UV_CACHE_DIR": HomePath + "/.cache/uv",
	})
	for _, m := range managers() {
		if dir, ok := v.env[m.variable]; ok {
			v.secretEnv[m.variable] = dir
		}
	}
	v.secretEnv["PATH"] = v.env["PATH"]
}

// setPublic passes a setting on to jobs, less the user and password of any URL in it.
func (v *view) setPublic(name, value string) {
	if value != "" {
		v.env[name] = WithoutUsers(value)
	}
}

type setting struct{ section, key, value string }

// settings yields the one-line assignments of an INI or TOML file.
func settings(text string) iter.Seq[setting] {
	return func(yield func(setting) bool) {
		section := ""
		for line := range strings.Lines(text) {
			line = strings.TrimSpace(line)
			if strings.HasPrefix(line, "[") {
				section, _, _ = strings.Cut(line[1:], "]")
			} else if key, value, ok := strings.Cut(line, "="); ok && !strings.ContainsAny(line[:1], "#;") {
				if !yield(setting{section, strings.TrimSpace(key), strings.TrimSpace(value)}) {
					return
				}
			}
		}
	}
}

// offlineEnv makes package managers use what they have, and fail at once rather than retry.
func offlineEnv() variables {
	return variables{
		"CARGO_NET_OFFLINE": "true", "npm_config_prefer_offline": "true", "npm_config_fetch_retries": "0",
		"npm_config_audit": "false", "npm_config_update_notifier": "false",
		"PIP_RETRIES": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1",
	}
}
