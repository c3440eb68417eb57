package config

import (
	"os"
	"path/filepath"
)

// ProjectFile is the name of a checkout's own config, at its root.
const ProjectFile = ".motor.jsonc"

// ClientPath is where the service reads its config: $CK_MOTOR_CONFIG, else under ConfigHome.
func ClientPath() string {
	if path := os.Getenv("CK_MOTOR_CONFIG"); path != "" {
		if abs, err := filepath.Abs(path); err == nil {
			return abs
		}
		return path
	}
	return filepath.Join(ConfigHome(), "ck-motor", "config.jsonc")
}

// UsualClientPath is ClientPath where no variable moves it.
func UsualClientPath() string {
	return filepath.Join(home(), ".config", "ck-motor", "config.jsonc")
}

// RunnerPath is where a runner reads its config. It ignores $XDG_CONFIG_HOME, so that the place
// does not depend on which start-up files an SSH session happened to read.
func RunnerPath() string {
	return filepath.Join(home(), ".config", "ck-motor", "runner.jsonc")
}

// ConfigHome is $XDG_CONFIG_HOME or its default.
func ConfigHome() string { return xdg("XDG_CONFIG_HOME", ".config") }

// DataHome is $XDG_DATA_HOME or its default.
func DataHome() string { return xdg("XDG_DATA_HOME", ".local/share") }

// StateHome is $XDG_STATE_HOME or its default.
func StateHome() string { return xdg("XDG_STATE_HOME", ".local/state") }

// xdg ignores a relative value, as the XDG specification requires.
func xdg(variable, underHome string) string {
	if dir := os.Getenv(variable); filepath.IsAbs(dir) {
		return dir
	}
	return filepath.Join(home(), underHome)
}

// home is the root directory when there is no $HOME: never a path relative to the checkout.
func home() string {
	if dir, err := os.UserHomeDir(); err == nil {
		return dir
	}
	return string(filepath.Separator)
}
