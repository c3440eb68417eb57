package sandbox

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/shell"
	"github.com/cortexkit/ck-motor/internal/wire"
	"golang.org/x/sys/unix"
)

//go:embed ck-motor.apparmor
var appArmorProfile string

// ErrNamespaceLimit stands for the kernel's ENOSPC at the start of a sandbox, which has nothing to do with a disk.
var ErrNamespaceLimit = errors.New("the account has reached a user.max_*_namespaces sysctl")

// Obstacle is a setting of the machine that keeps any sandbox from being built.
type Obstacle struct {
	Cause string
	// Remedy is for a shell on the runner.
	Remedy string
	Err    error
}

func (o *Obstacle) Error() string {
	return fmt.Sprintf("%s (%v). On the runner: %s", o.Cause, o.Err, o.Remedy)
}

func (o *Obstacle) Unwrap() error { return o.Err }

// Explain turns a failure to start with a plan's Attributes, or to Build it, into an Obstacle if it finds one.
func Explain(err error) error { return explain(err, "/proc/sys") }

func explain(err error, sysctls string) error {
	is := func(name, value string) bool {
		text, _ := os.ReadFile(filepath.Join(sysctls, strings.ReplaceAll(name, ".", "/")))
		return strings.TrimSpace(string(text)) == value
	}
	set := func(name, value string) string {
		return fmt.Sprintf("echo %s=%s | sudo tee -a /etc/sysctl.d/60-ck-motor.conf && sudo sysctl --system", name, value)
	}
	for _, kind := range []string{"user", "mnt", "pid", "ipc", "net"} {
		if name := "user.max_" + kind + "_namespaces"; errors.Is(err, ErrNamespaceLimit) && is(name, "0") {
			return &Obstacle{kind + " namespaces are forbidden by " + name, set(name, "16384"), err}
		}
	}
	denied := errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES)
	switch {
	case errors.Is(err, unix.ENOSYS) && !kernelAtLeast(5, 12):
		return &Obstacle{"the sandbox needs Linux 5.12 or later", "install a newer kernel", err}
	case denied && is("kernel.unprivileged_userns_clone", "0"):
		const name = "kernel.unprivileged_userns_clone"
		return &Obstacle{"user namespaces are forbidden by " + name, set(name, "1"), err}
	case denied && is("kernel.apparmor_restrict_unprivileged_userns", "1") && !hasProfile():
		return &Obstacle{"AppArmor forbids user namespaces to programs without a profile", appArmorRemedy(), err}
	case errors.Is(err, unix.EPERM):
		return &Obstacle{
			"user namespaces are forbidden here, by a container, a chroot or a security module",
			"run motor outside it; for Docker, add --security-opt seccomp=unconfined --security-opt apparmor=unconfined " +
				"--security-opt systempaths=unconfined", err,
		}
	}
	return err
}

func hasProfile() bool {
	label, _ := os.ReadFile("/proc/self/attr/current")
	return strings.HasPrefix(string(label), "ck-motor")
}

// appArmorRemedy installs the profile for this very program. A profile attaches at exec, so the runner must then
// leave; the next run starts it again.
func appArmorRemedy() string {
	program, _ := os.Executable()
	name := fmt.Sprint("ck-motor-", os.Geteuid(), "-", filepath.Base(filepath.Dir(filepath.Dir(program))))
	var lines []string
	for line := range strings.SplitSeq(appArmorProfile, "\n") {
		if strings.HasPrefix(line, "profile ") {
			line = fmt.Sprintf("profile %q %q flags=(unconfined) {", name, program)
		}
		if line != "" && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	path := shell.Quote("/etc/apparmor.d/" + name)
	return fmt.Sprintf(`printf '%%s\n' %s | sudo tee %s && sudo apparmor_parser -r %[2]s && kill %d`, shell.Join(lines...), path, os.Getpid())
}

// Check reports on the account, as a fresh login finds it.
func (p *Planner) Check(ctx context.Context, settings *config.Runner) []wire.Check {
	p.Doubt()
	checks := []wire.Check{checkLogout("/", p.account)}
	v, err := p.current(ctx, settings.Mounts)
	if err != nil {
		return checks
	}
	var found []string
	for _, tool := range strings.Fields("cc make go cargo node npm pnpm python3 uv java git") {
		if path := v.find(tool); path != tool && v.visible(realPath(path)) {
			found = append(found, path)
		}
	}
	toolchains := wire.Check{Name: "toolchains", Verdict: wire.OK, Detail: "jobs see " + strings.Join(found, ", ")}
	if v.login.failure != nil {
		toolchains.Verdict = wire.Warning
		toolchains.Detail += fmt.Sprintf("; the login PATH is unknown: %v", v.login.failure)
		toolchains.Remedy = fmt.Sprintf("on the runner, make this print a PATH without waiting: %s -l -c env </dev/null", shell.Quote(p.account.shell))
	}
	if p.account.uid == 0 {
		checks = append(checks, wire.Check{
			Name: "account", Verdict: wire.Warning, Detail: "the runner is root, under which the sandbox has less to spare",
			Remedy: "use an ordinary account",
		})
	}
	return append(checks, toolchains)
}

// checkLogout looks for a systemd-logind that ends all of a session's processes with it.
func checkLogout(root string, a account) wire.Check {
	check := wire.Check{Name: "logout", Verdict: wire.OK, Detail: "jobs outlive the session that started the runner"}
	logind := logindSettings(root)
	kills := slices.Contains([]string{"yes", "y", "true", "t", "on", "1"}, strings.ToLower(logind["KillUserProcesses"]))
	if only := strings.Fields(logind["KillOnlyUsers"]); len(only) > 0 {
		kills = slices.Contains(only, a.name)
	}
	excluded, listed := logind["KillExcludeUsers"]
	if !kills || slices.Contains(strings.Fields(excluded), a.name) || !listed && a.uid == 0 {
		return check
	}
	check.Verdict = wire.Warning
	check.Detail = "systemd-logind is set to kill this account's processes at logout, so jobs end when the SSH link drops"
	check.Remedy = fmt.Sprintf(`sudo mkdir -p /etc/systemd/logind.conf.d && printf '[Login]\nKillExcludeUsers=root %%s\n' %s | `+
		`sudo tee /etc/systemd/logind.conf.d/60-ck-motor.conf && sudo systemctl kill -s HUP systemd-logind`, shell.Quote(a.name))
	return check
}

// logindSettings reads the main file and then the drop-ins by name, where /etc overrides /run and /usr/lib.
func logindSettings(root string) variables {
	main, dropIns := "", map[string]string{}
	var names []string
	for _, dir := range []string{"usr/lib", "run", "etc"} {
		path := filepath.Join(root, dir, "systemd/logind.conf")
		if exists(path) {
			main = path
		}
		found, _ := filepath.Glob(path + ".d/*.conf")
		for _, path := range found {
			dropIns[filepath.Base(path)], names = path, append(names, filepath.Base(path))
		}
	}
	slices.Sort(names)
	dropIns[""] = main
	values := variables{}
	for _, name := range append([]string{""}, slices.Compact(names)...) {
		text, _ := os.ReadFile(dropIns[name])
		for line := range settings(string(text)) {
			if strings.HasSuffix(line.key, "Users") && line.value != "" {
				line.value += " " + values[line.key]
			}
			values[line.key] = line.value
		}
	}
	return values
}
