package sandbox

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxLinks is the kernel's limit on a chain of links.
const maxLinks = 40

// manager is a toolchain that lives in one directory, named by a variable or else at a usual place in the home.
type manager struct{ variable, usual string }

func managers() []manager {
	return []manager{
		{"RUSTUP_HOME", ".rustup"}, {"PYENV_ROOT", ".pyenv"}, {"NVM_DIR", ".nvm"}, {"VOLTA_HOME", ".volta"},
		{"RBENV_ROOT", ".rbenv"}, {"NODENV_ROOT", ".nodenv"}, {"GOENV_ROOT", ".goenv"}, {"ASDF_DATA_DIR", ".asdf"},
		{"MISE_DATA_DIR", ".local/share/mise"}, {"SDKMAN_DIR", ".sdkman"}, {"ELAN_HOME", ".elan"},
		{"GOROOT", ""}, {"JAVA_HOME", ""}, {"DOTNET_ROOT", ""}, {"ANDROID_HOME", ""}, {"CUDA_HOME", ""},
		{"CONDA_PREFIX", ""}, {"VIRTUAL_ENV", ""}, {"OPAM_SWITCH_PREFIX", ""},
		{"SSL_CERT_FILE", ""}, {"SSL_CERT_DIR", ""}, {"NODE_EXTRA_CA_CERTS", ""}, {"REQUESTS_CA_BUNDLE", ""},
	}
}

// addToolchains shows what the programs on the login PATH need. It names what to show rather than what to hide,
// because tools keep their tokens beside their bin directory, under any name.
func (v *view) addToolchains() {
	for _, m := range managers() {
		dir := cmp.Or(v.login.env[m.variable], m.usual)
		if dir == "" {
			continue
		}
		if dir = v.account.in(dir); v.seen.exists(dir) && !v.broad(dir) {
			v.show(dir)
			v.env[m.variable] = dir
		}
	}
	for _, name := range strings.Fields("LANG TZ RUSTUP_TOOLCHAIN PYENV_VERSION RBENV_VERSION") {
		if value := v.login.env[name]; value != "" {
			v.env[name] = value
		}
	}
	for _, name := range strings.Fields("LD_LIBRARY_PATH LIBRARY_PATH CPATH PKG_CONFIG_PATH PYTHONPATH NODE_PATH PIP_FIND_LINKS") {
		for _, dir := range filepath.SplitList(v.login.env[name]) {
			if dir = filepath.Clean(dir); filepath.IsAbs(dir) && v.seen.exists(dir) && !v.broad(dir) {
				v.show(dir)
				v.env[name] = v.login.env[name]
			}
		}
	}
	for _, dir := range v.login.path {
		if systemDir := strings.Contains(":"+systemPath+":", ":"+dir+":"); systemDir && dir != "/usr/local/bin" {
			continue
		}
		if !v.seen.exists(dir) || v.broad(dir) {
			continue
		}
		v.showPrograms(dir)
		for _, entry := range v.seen.list(dir) {
			if entry.Type() == os.ModeSymlink {
				v.showLinked(filepath.Join(dir, entry.Name()))
			}
		}
	}
	// What a job installs for itself comes last.
	v.env["PATH"] = strings.Join(slices.Concat(v.login.path,
		[]string{HomePath + "/.local/bin", HomePath + "/go/bin", HomePath + "/.cargo/bin"}), ":")
	if versions := v.seen.read(v.account.in(".tool-versions")); versions != "" {
		v.steps = append(v.steps, step{Kind: file, Target: HomePath + "/.tool-versions", Data: versions})
	}
}

// broad reports whether dir is a place for all sorts of things, which no toolchain's needs justify showing.
func (v *view) broad(dir string) bool {
	resolved := realPath(dir)
	for _, mixed := range strings.Fields(".local/share .local/state .config .cache /tmp /var/tmp /run/user /dev/shm") {
		if mixed = v.account.in(mixed); within(mixed, dir) || within(realPath(mixed), resolved) {
			return true
		}
	}
	return filepath.Dir(resolved) == "/run/user" || within(resolved, "/proc") || within(resolved, "/sys")
}

// showPrograms shows a directory of programs with the installation around it.
func (v *view) showPrograms(dir string) {
	prefix := filepath.Dir(dir)
	if !v.visible(dir) || !v.visible(realPath(dir)) {
		v.show(dir)
	}
	if v.broad(prefix) || prefix == "/usr/local" || !slices.Contains([]string{"bin", "sbin", "shims", "condabin"}, filepath.Base(dir)) {
		return
	}
	if v.visible(realPath(prefix)) && v.visible(prefix) {
		v.show(prefix) // This mounts nothing, but has one in /opt searched for credentials too.
		return
	}
	// These mark Go, a JDK, a Python environment, conda, Homebrew, Node and Haskell.
	for _, marker := range strings.Fields("pkg/tool lib/modules pyvenv.cfg conda-meta Cellar include/node ghc") {
		if exists(filepath.Join(prefix, marker)) {
			v.show(prefix)
			return
		}
	}
	for _, entry := range v.seen.list(prefix) {
		if slices.Contains([]string{"lib", "lib64", "libexec", "include", "share", "versions"}, entry.Name()) {
			v.show(filepath.Join(prefix, entry.Name()))
		}
	}
}

// showLinked shows where a link to a program leads, step by step.
func (v *view) showLinked(path string) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
		return
	}
	for range maxLinks {
		next, err := os.Readlink(path)
		if err != nil {
			return
		}
		if !filepath.IsAbs(next) {
			next = filepath.Join(realPath(filepath.Dir(path)), next)
		}
		path = filepath.Clean(next)
		dir := filepath.Dir(path)
		switch modules, _, isModule := strings.Cut(path, "/node_modules/"); {
		case v.visible(path) && v.visible(realPath(dir)):
		case isModule:
			v.show(modules + "/node_modules")
		case filepath.Base(dir) == "bin":
			v.showPrograms(dir)
			// A Python environment's own interpreter is a link too.
			v.showLinked(filepath.Join(dir, "python"))
		default:
			v.show(path)
		}
	}
}

// realPath resolves links if it can.
func realPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}
