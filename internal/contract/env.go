package contract

import (
	"maps"
	"slices"
	"strings"
)

// FilterEnv divides an environment that a caller inherited into the variables
// that a job may see and the sorted names of the rest. Names in also are
// forwarded whatever they look like. dropped is never nil.
func FilterEnv(env map[string]string, also []string) (forwarded map[string]string, dropped []string) {
	forwarded, dropped = map[string]string{}, []string{}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if ValidEnv(name, env[name]) && (isBuildSwitch(name) && !looksSecret(name) || slices.Contains(also, name)) {
			forwarded[name] = env[name]
		} else {
			dropped = append(dropped, name)
		}
	}
	return forwarded, dropped
}

// ValidEnv reports whether a process can be given this variable.
func ValidEnv(name, value string) bool {
	return name != "" && !strings.ContainsAny(name, "=\x00") && !strings.Contains(value, "\x00")
}

// isBuildSwitch reports whether a variable changes how a build or test behaves
// without naming a place on the caller's machine.
func isBuildSwitch(name string) bool {
	switch name {
	case "CI", "NO_COLOR", "CLICOLOR", "CLICOLOR_FORCE", "FORCE_COLOR",
		"RUSTFLAGS", "RUSTDOCFLAGS", "CARGO_BUILD_JOBS",
		"CGO_ENABLED", "GODEBUG", "GOEXPERIMENT", "GOFLAGS", "GOGC", "GOMAXPROCS", "GOMEMLIMIT", "GORACE", "GOTRACEBACK",
		"NODE_ENV", "NODE_NO_WARNINGS",
		"PYTEST_ADDOPTS", "PYTHONDEVMODE", "PYTHONDONTWRITEBYTECODE", "PYTHONFAULTHANDLER", "PYTHONHASHSEED",
		"PYTHONUNBUFFERED", "PYTHONUTF8", "PYTHONWARNINGS":
		return true
	case "CARGO_HOME", "CARGO_INSTALL_ROOT", "CARGO_TARGET_DIR":
		return false
	}
	return strings.HasPrefix(name, "RUST_") || strings.HasPrefix(name, "NEXTEST_") ||
		strings.HasPrefix(name, "CARGO_") && !strings.HasPrefix(name, "CARGO_BUILD_")
}

func looksSecret(name string) bool {
	return slices.ContainsFunc([]string{"TOKEN", "SECRET", "PASSWORD", "KEY", "CREDENTIAL"}, func(word string) bool {
		return strings.Contains(name, word)
	})
}
