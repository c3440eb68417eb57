package sandbox

import (
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"
)

// view is the part of the host that every job sees: the system, the account's toolchains and packages, and what the
// operator adds. Finding it takes many looks at the disk, so it is kept until one of the files seen changes.
type view struct {
	account account
	login   *login
	// stateRoot is the runner's own directory, and extra the operator's mounts.
	stateRoot string
	extra     []string

	steps []step
	env   variables
	// settings and secretEnv replace publicSettings and env where dependencies are fetched.
	settings, publicSettings []step
	secretEnv                variables
	// toolchains are the sources to search for credentials.
	toolchains []string

	// covered are the host's files that something is mounted over. Replacing one of them undoes that mount.
	covered Witnesses
	// edition is the same for views that lead to the same sandbox for a job.
	edition int

	seen Witnesses
	at   time.Time
}

func survey(a account, l *login, stateRoot string, extra []string) *view {
	v := &view{account: a, login: l, stateRoot: stateRoot, extra: extra, env: variables{}, at: time.Now()}
	v.addSystem()
	v.addToolchains()
	for _, path := range extra {
		if path = filepath.Clean(path); v.seen.exists(path) {
			v.show(path)
		}
	}
	v.addPackages()
	v.hideSecrets()
	for _, path := range []string{"/etc/passwd", "/etc/group", "/etc/hosts"} {
		v.covered.watch(path)
	}
	return v
}

// succeed numbers v, which takes the place of earlier.
func (v *view) succeed(earlier *view) {
	if earlier == nil {
		return
	}
	v.edition = earlier.edition
	if !reflect.DeepEqual(v.steps, earlier.steps) || !reflect.DeepEqual(v.publicSettings, earlier.publicSettings) ||
		!maps.Equal(v.env, earlier.env) || !slices.Equal(v.covered, earlier.covered) {
		v.edition++
	}
}

func (v *view) addSystem() {
	for _, dir := range strings.Fields(`/usr /etc /opt /bin /sbin /lib /lib32 /lib64 /libx32
		/nix/store /gnu/store /run/current-system /snap /var/lib/dpkg /var/lib/ca-certificates`) {
		source, err := filepath.EvalSymlinks(dir)
		if err != nil {
			continue
		}
		if source != dir && v.visible(source) {
			v.steps = append(v.steps, step{Kind: link, Source: strings.TrimPrefix(source, filepath.Dir(dir)), Target: dir})
		} else {
			v.steps = append(v.steps, step{Kind: readOnly, Source: source, Target: dir})
		}
	}
}

// visible reports whether a job can name path. The account's home is not shown by a directory that merely holds it.
func (v *view) visible(path string) bool {
	return slices.ContainsFunc(v.steps, func(s step) bool {
		return within(path, s.Target) && (!within(path, v.account.home) || within(s.Target, v.account.home))
	})
}

// show mounts a file or directory at its path, and at its real path if that differs.
func (v *view) show(path string) {
	source, err := filepath.EvalSymlinks(path)
	if err != nil {
		return
	}
	if !slices.Contains(v.toolchains, source) {
		v.toolchains = append(v.toolchains, source)
	}
	for _, target := range []string{source, path} {
		if !v.visible(target) {
			v.steps = slices.DeleteFunc(v.steps, func(s step) bool {
				return within(s.Target, target) && !within(v.account.home, target)
			})
			v.steps = append(v.steps, step{Kind: readOnly, Source: source, Target: target})
		}
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
