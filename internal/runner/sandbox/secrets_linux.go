package sandbox

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/config"
	"golang.org/x/sys/unix"
)

// hideSecrets covers, wherever the view shows them, the account's home and keys, motor's own files, credentials
// kept with a toolchain, and what only this account may read in /etc.
func (v *view) hideSecrets() {
	secrets := []string{
		v.stateRoot, filepath.Join(config.DataHome(), "ck-motor"), filepath.Join(config.StateHome(), "ck-motor"),
	}
	// These more often name a certificate than a password.
	for _, path := range []string{"/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc", "/etc/pip.conf"} {
		if text := v.seen.read(path); strings.Contains(text, "_auth") || strings.Contains(text, "_password") || WithoutUsers(text) != text {
			secrets = append(secrets, path)
		}
	}
	for _, name := range strings.Fields(`.ssh .gnupg .aws .azure .kube .docker/config.json .config/gh .config/gcloud
		.config/ck-motor .config/cortexkit .config/git/credentials .config/go/env .config/pip .config/uv
		.local/share/ck-motor .local/share/cortexkit .local/share/keyrings .m2/settings.xml .gradle/gradle.properties`) {
		secrets = append(secrets, v.account.in(name))
	}
	for _, name := range []string{"credentials", "credentials.toml", "config", "config.toml"} {
		secrets = append(secrets, filepath.Join(v.cargoHome(), name))
	}
	for i, secret := range secrets {
		secrets[i] = realPath(secret)
	}
	for _, dir := range v.toolchains {
		secrets = v.appendCredentials(secrets, dir, false)
	}
	secrets = v.appendPrivileged(secrets, realPath("/etc"))
	home := realPath(v.account.home)
	if !slices.ContainsFunc(v.extra, func(dir string) bool { return realPath(dir) == home }) {
		secrets = append(secrets, home)
	}
	slices.Sort(secrets)
	secrets = slices.Compact(secrets)

	for _, shown := range v.steps {
		for _, secret := range secrets {
			if shown.Kind == readOnly && within(secret, shown.Source) && v.seen.exists(secret) {
				v.covered.watch(secret)
				v.steps = append(v.steps, step{Kind: hidden, Target: filepath.Join(shown.Target, secret[len(shown.Source):])})
			}
		}
	}
}

// appendCredentials searches where installations keep settings: at the top, and in each installed version.
func (v *view) appendCredentials(found []string, dir string, holdsVersions bool) []string {
	for _, entry := range v.seen.list(dir) {
		path := filepath.Join(dir, entry.Name())
		switch entry.Name() {
		case "credentials", "credentials.toml", "credentials.json", ".credentials", "auth.json", "auth.toml", ".env",
			".npmrc", "npmrc", ".yarnrc", ".yarnrc.yml", ".netrc", ".pypirc", "pip.conf", ".condarc", ".git-credentials",
			".ssh", "id_rsa", "id_ecdsa", "id_ed25519":
			found = append(found, path)
		case "versions", "node", "envs", "toolchains", "installs", "candidates":
			if entry.IsDir() {
				found = v.appendCredentials(found, path, true)
			}
		default:
			if entry.Type() == fs.ModeSocket {
				found = append(found, path)
			} else if entry.IsDir() && (holdsVersions || entry.Name() == "etc" || entry.Name() == "conf") {
				found = v.appendCredentials(found, path, false)
			}
		}
	}
	return found
}

// appendPrivileged adds what the account can read below dir and others cannot. A job keeps the account's groups, and
// under root it owns these files.
func (v *view) appendPrivileged(found []string, dir string) []string {
	v.seen.watch(dir)
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() == fs.ModeSymlink {
			return nil
		}
		info, err := entry.Info()
		if err != nil || info.Mode()&0o004 != 0 {
			return nil
		}
		if unix.Access(path, unix.R_OK) == nil {
			found = append(found, path)
		}
		if entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
	return found
}

// kernelFiles returns the steps that close /proc to a job whose user is root on the host. The kernel lets that user
// change the machine's settings there without any capability.
func kernelFiles() ([]step, error) {
	entries, err := os.ReadDir("/proc")
	var steps []step
	for _, entry := range entries {
		if entry.Type() == fs.ModeSymlink || strings.Trim(entry.Name(), "0123456789") == "" {
			continue
		}
		s := step{Kind: frozen, Target: "/proc/" + entry.Name()}
		if info, err := entry.Info(); err != nil || info.Mode()&0o004 == 0 {
			s.Kind = hidden
		}
		steps = append(steps, s)
	}
	return steps, err
}
