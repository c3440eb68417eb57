package history

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Where the user's global rules go in the job's .git.
const (
	globalExcludes   = "info/global-exclude"
	globalAttributes = "info/global-attributes"
)

// jobConfig is the config file of the job's repository: the settings that shape
// git's answers, and none that holds a secret or names a program.
func jobConfig(config *git.Config, branch string, abbrev int) string {
	var out strings.Builder
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	write := func(section, subsection, name, value string) {
		if subsection != "" {
			section += ` "` + escape.Replace(subsection) + `"`
		}
		fmt.Fprintf(&out, "[%s]\n\t%s = \"%s\"\n", section, name, escape.Replace(value))
	}
	// The caller's defaults, which the runner's own installation of git may not share.
	write("core", "", "autocrlf", "false")
	write("core", "", "eol", "lf")
	for _, setting := range config.Settings {
		switch section, subsection, name := setting.Split(); {
		case section == "branch" && subsection != branch, !travels(section, subsection, name):
		case name == "url" || name == "remote":
			write(section, subsection, name, withoutSecrets(setting.Value))
		default:
			write(section, subsection, name, setting.Value)
		}
	}
	// Git resolves these paths from the top of the working tree.
	write("core", "", "excludesfile", ".git/"+globalExcludes)
	write("core", "", "attributesfile", ".git/"+globalAttributes)
	write("core", "", "abbrev", fmt.Sprint(abbrev))
	for _, driver := range filterDrivers(config) {
		command := "sh .git/" + wire.GitCleanFilter
		if driver == lfsDriver {
			command += " lfs"
		}
		write("filter", driver, "clean", command)
	}
	return out.String()
}

// travels is the list of settings that the job gets.
func travels(section, subsection, name string) bool {
	among := func(names ...string) bool { return slices.Contains(names, name) }
	if withoutSecrets(subsection) != subsection { // git allows a URL as the name of a remote
		return false
	}
	switch section {
	case "core":
		return among("autocrlf", "eol", "safecrlf", "checkroundtripencoding", "filemode", "symlinks", "ignorecase",
			"quotepath", "whitespace", "sparsecheckout", "sparsecheckoutcone", "usereplacerefs", "commentchar", "bigfilethreshold")
	case "status", "i18n", "pretty", "versionsort", "sparse":
		return true
	case "log":
		return name != "showsignature"
	case "diff":
		if subsection != "" {
			return among("xfuncname", "funcname", "wordregex", "binary", "algorithm")
		}
		return among("algorithm", "context", "interhunkcontext", "indentheuristic", "ignoresubmodules", "submodule",
			"mnemonicprefix", "noprefix", "srcprefix", "dstprefix", "relative", "renames", "renamelimit", "suppressblankempty")
	case "format":
		return name == "pretty"
	case "merge":
		return subsection == "" && among("conflictstyle", "renames")
	case "index":
		return name == "sparse"
	case "init":
		return name == "defaultbranch"
	case "tag":
		return name == "sort"
	case "user":
		return among("name", "email")
	case "branch":
		return among("remote", "merge")
	case "remote":
		return among("url", "fetch")
	case "submodule":
		return among("url", "active", "ignore", "branch")
	}
	return false
}

// withoutSecrets strips from a remote's address whatever may be a credential.
// Tokens are often given as the user name, so that stays only for SSH.
func withoutSecrets(address string) string {
	if helper, rest, ok := strings.Cut(address, "::"); ok && !strings.ContainsAny(helper, "/:[") {
		if !strings.Contains(rest, "://") || strings.Contains(rest, " ") {
			return helper + "::" // the helper's own arguments, which may be anything
		}
		return helper + "::" + withoutSecrets(rest)
	}
	scheme, rest, ok := strings.Cut(address, "://")
	if !ok {
		if at := strings.LastIndexByte(address, '@'); at >= 0 && strings.Contains(address[:at], ":") {
			return address[at+1:]
		}
		return address
	}
	// The last @, not the first before a slash: a password may hold either unescaped.
	if at := strings.LastIndexByte(rest, '@'); at >= 0 && scheme != "file" {
		if strings.ContainsAny(rest[:at], "?#") {
			return scheme + "://" // a password with a ?, or a query with an @: either side may be the secret
		}
		user, _, _ := strings.Cut(rest[:at], ":")
		if rest = rest[at+1:]; strings.Contains(scheme, "ssh") {
			rest = user + "@" + rest
		}
	}
	if at := strings.IndexAny(rest, "?#"); at >= 0 {
		rest = rest[:at]
	}
	return scheme + "://" + rest
}

// filterDrivers lists the filters that rewrite files on their way into git.
func filterDrivers(config *git.Config) (drivers []string) {
	for _, setting := range config.Settings {
		section, driver, name := setting.Split()
		if section == "filter" && driver != "" && (name == "clean" || name == "process") && !slices.Contains(drivers, driver) {
			drivers = append(drivers, driver)
		}
	}
	return drivers
}

func isPromisor(config *git.Config) bool {
	return slices.ContainsFunc(config.Settings, func(s git.Setting) bool {
		section, _, name := s.Split()
		return s.Key == "extensions.partialclone" || section == "remote" && (name == "promisor" || name == "partialclonefilter")
	})
}

// abbreviation is the length of a short ID. Git derives it from the number of
// packed objects, which differs on the runner, so the job is told the caller's.
type abbreviation struct {
	config *git.Config
	seen   git.Stamps
	length int
}

// Git need not be asked about a repository with fewer than fewObjects: it gives leastDigits, unless told otherwise.
const (
	fewObjects  = 1 << 14
	leastDigits = 7
)

func (a *abbreviation) digits(ctx context.Context, repo *git.Repo, config *git.Config) (int, error) {
	if config == a.config && a.seen.Current() {
		return a.length, nil
	}
	var seen git.Stamps
	seen.Add(filepath.Join(repo.CommonDir, "objects", "pack"))
	if packed := repo.Packed(); packed.Objects < fewObjects && !packed.Borrows && config.Get("core.abbrev") == "" {
		*a = abbreviation{config, seen, leastDigits}
		return a.length, nil
	}
	out, err := git.Output(ctx, repo.Top, "rev-parse", "--short", strings.Repeat("0", 2*repo.Format.Size()))
	if err != nil {
		return 0, err
	}
	*a = abbreviation{config, seen, len(strings.TrimSpace(string(out)))}
	return a.length, nil
}
