package supervisor

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/windows"
)

// findShell returns the configured shell's path, or else Git Bash's. The bash on PATH is never taken: it is WSL's.
func findShell(configured string) (string, error) {
	if configured != "" {
		path, err := exec.LookPath(configured)
		if err != nil {
			return "", fmt.Errorf(`%w; correct "shell" in runner.jsonc`, err)
		}
		return path, nil
	}
	var installs []string
	if git, err := exec.LookPath("git"); err == nil {
		// git.exe is in cmd, bin or mingw64\bin.
		installs = append(installs, filepath.Join(git, `..\..`), filepath.Join(git, `..\..\..`))
	}
	for _, install := range append(installs, filepath.Join(os.Getenv("ProgramFiles"), "Git")) {
		bash := filepath.Join(install, "bin", "bash.exe")
		if _, err := os.Stat(bash); err == nil {
			return bash, nil
		}
	}
	return "", errors.New(`Git Bash is not installed on the runner; install Git for Windows, or name a "shell" in runner.jsonc`)
}

func shellName(shell string) string {
	return strings.TrimSuffix(strings.ToLower(filepath.Base(shell)), ".exe")
}

func isBash(shell string) bool { return shellName(shell) == "bash" || shellName(shell) == "sh" }

// commandLine returns the line that has the launch's shell run its script.
func commandLine(l launch) (string, error) {
	switch {
	case isBash(l.Shell):
		// Git Bash splits its command line by rules of its own, which change backslashes and expand globs.
		script := filepath.Join(tempDir(l.JobDir), "ck-motor-command")
		return windows.ComposeCommandLine([]string{l.Shell, filepath.ToSlash(script)}), os.WriteFile(script, []byte(l.Script), 0o600)
	case shellName(l.Shell) != "cmd":
		return windows.ComposeCommandLine([]string{l.Shell, "-c", l.Script}), nil
	case strings.ContainsAny(l.Script, "\r\n"):
		return "", errors.New("cmd would run only the first line of this command; join the lines with &")
	}
	// cmd does not split its command line at all.
	return windows.EscapeArg(l.Shell) + ` /d /s /c "` + l.Script + `"`, nil
}

// widen undoes Git Bash's cutting of a failed program's status to eight bits. status is the shell's, and wide the
// last status past 255 that any process of the job had, or 0.
func widen(status, wide uint32) uint32 {
	const crash, notRun, signalled = 0xC0000000, 127, 128
	// A crash reaches bash as "not run" or as a signal; if bash had handed over to the program, as the signal << 8.
	sawCrash := status == notRun || status > signalled
	if status != 0 && wide != 0 && (wide&0xff == status || (wide >= crash && sawCrash)) {
		return wide
	}
	return status
}
