package sandbox

import (
	"fmt"
	"path/filepath"
	"strings"
)

// maxIncludes is git's limit on a chain of config files.
const maxIncludes = 10

// addGit lets a fetch reach private repositories over HTTP as the account does.
func (v *view) addGit(configHome string) {
	files := []string{configHome + "/git/config", ".gitconfig"}
	if chosen := v.login.env["GIT_CONFIG_GLOBAL"]; chosen != "" {
		files = []string{chosen}
	}
	var config strings.Builder
	for _, path := range files {
		v.copyGitAccess(&config, v.account.in(path), maxIncludes)
	}
	if config.Len() > 0 {
		v.settings = append(v.settings, step{Kind: file, Target: HomePath + "/.gitconfig", Data: config.String()})
		v.addSettings(".git-credentials", ".git-credentials", configHome+"/git/credentials")
	}
}

func (v *view) copyGitAccess(to *strings.Builder, path string, depth int) {
	for line := range settings(joinContinued(v.seen.read(path))) {
		if strings.EqualFold(line.section+"."+line.key, "include.path") && depth > 0 {
			included := strings.Trim(line.value, `"`)
			if !filepath.IsAbs(included) && !strings.HasPrefix(included, "~/") {
				included = filepath.Join(filepath.Dir(path), included)
			}
			v.copyGitAccess(to, v.account.in(included), depth-1)
		} else if isGitAccess(line) {
			fmt.Fprintf(to, "[%s]\n%s = %s\n", line.section, line.key, line.value)
		}
	}
}

// joinContinued undoes the line breaks that a git config file escapes with a backslash, which it cannot in a comment.
func joinContinued(text string) string {
	var joined strings.Builder
	var quoted, comment, escaped bool
	for _, c := range []byte(strings.ReplaceAll(text, "\r\n", "\n")) {
		switch {
		case escaped:
			if escaped = false; c != '\n' {
				joined.Write([]byte{'\\', c})
			}
			continue
		case c == '\n':
			quoted, comment = false, false
		case comment:
		case c == '\\':
			escaped = true
			continue
		case c == '"':
			quoted = !quoted
		case c == '#' || c == ';':
			comment = !quoted
		}
		joined.WriteByte(c)
	}
	return joined.String()
}

// isGitAccess reports whether a setting of git's is safe and of use in a fetch. A dependency's repository could steer a
// filter or a hook, and collect a credential that is not tied to a host. A rule that leads to SSH, for which a fetch has
// no key, would put even public repositories out of reach.
func isGitAccess(line setting) bool {
	section, address, _ := strings.Cut(line.section, " ")
	forOneHost := strings.HasPrefix(strings.TrimSpace(address), `"http`)
	switch strings.ToLower(section + "." + line.key) {
	case "url.insteadof", "http.extraheader", "credential.username":
		return forOneHost
	case "credential.helper":
		return forOneHost || line.value == "store"
	case "http.proxy", "credential.usehttppath":
		return true
	}
	return false
}
