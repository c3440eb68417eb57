package link

import (
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/cortexkit/ck-motor/internal/wire"
)

// The commands that run on the runner's machine are first read by a login shell that we do not choose.
//
// On Unix each is one single-quoted argument of /bin/sh that holds no quote, backslash, newline or "!", which every
// shell from csh to fish passes on unchanged. On Windows each is one double-quoted argument of cmd that holds no
// quote, "$" or "`", which cmd and PowerShell pass on alike. The first command goes to a machine of unknown kind, so
// it has no "&", "|", "<" or ">" for cmd to act on.

// dialect is the kind of machine that a command is written for.
type dialect uint8

const (
	posix dialect = iota
	windows
)

const (
	posixBin     = `"$HOME"/` + wire.RunnerBin
	posixProgram = posixBin + "/ck-motor"
)

func windowsBin() string { return strings.ReplaceAll(wire.RunnerBin, "/", `\`) }

func posixCommand(steps ...string) string {
	return "exec /bin/sh -c 'PATH=$PATH:/usr/bin:/bin; " + strings.Join(steps, "; ") + "'"
}

func windowsCommand(steps ...string) string {
	return `cmd /d /c "cd /d %USERPROFILE%&& ` + strings.Join(steps, "& ") + `"`
}

// connect is the command that names the machine's platform and then, if a runner is installed, connects to it.
func (d dialect) connect(flags string) string {
	if d == windows {
		return windowsCommand("echo.", "echo "+wire.WordHost.Marker()+" Windows %PROCESSOR_ARCHITECTURE%",
			windowsBin()+`\ck-motor.exe runner connect `+flags)
	}
	// With exec, a damaged program's death by a signal would look like a failure of ssh.
	return posixCommand("echo", "echo "+wire.WordHost.Marker()+" $(uname -sm)", posixProgram+" runner connect "+flags, "exit $?")
}

// install is the command that stores its input in a directory of the given name and has that program install itself.
// It writes a line when it is ready for the input. cmd cannot copy bytes, so there the input is a tar archive.
func (d dialect) install(name, flags string) string {
	ready := "echo " + wire.WordPayload.Marker()
	if d == windows {
		dir := windowsBin() + `\` + name
		return windowsCommand("mkdir "+dir, "echo.", ready,
			`%SystemRoot%\System32\tar.exe -xf - -C `+dir+`&& `+dir+`\ck-motor.exe runner install `+flags, "rmdir /s /q "+dir)
	}
	return posixCommand("set -e", "umask 077", "d="+posixBin+"/"+name, `clean() { rm -rf "$d"; }`, "trap clean EXIT", "trap exit HUP PIPE TERM",
		`mkdir -p "$d"`, "echo", ready,
		`while read -r line && [ "$line" = "${line#`+wire.WordPayload.Marker()+`}" ]; do :; done`,
		`cat >"$d"/ck-motor`, `chmod 700 "$d"/ck-motor`, `"$d"/ck-motor runner install `+flags)
}

// relayCommand has the instance that flags name run command on the machine that it stands for.
func relayCommand(flags, command string) string {
	return posixCommand("exec " + posixProgram + " runner relay " + flags + " " + base64.StdEncoding.EncodeToString([]byte(command)))
}

// instanceFlags are the options of `ck-motor runner` that name the target. They need no quoting in any shell.
func instanceFlags(target Target) (string, error) {
	const safe = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-"
	if strings.Trim(target.Instance+target.StateRoot, safe) != "" {
		return "", fmt.Errorf("instance %q and state root %q may hold only letters, digits and /._-", target.Instance, target.StateRoot)
	}
	if target.StateRoot == "" {
		return "--instance " + target.Instance, nil
	}
	return "--instance " + target.Instance + " --state-root " + target.StateRoot, nil
}
