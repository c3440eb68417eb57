package openssh

import (
	"context"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/cortexkit/ck-motor/internal/child"
)

const (
	// usualCipher is OpenSSH's first choice. fastCipher has as long a key, and takes a fraction of the time on a
	// processor that has instructions for it.
	usualCipher = "chacha20-poly1305@openssh.com"
	fastCipher  = "aes256-gcm@openssh.com"

	// configPatience bounds the reading of a config, whose `Match exec` may run anything.
	configPatience = 3 * time.Second
)

// PreferFastCipher has an unstarted ssh from Command offer AES-GCM first. It only reorders the ciphers that the
// config allows, and leaves them alone if that puts another than OpenSSH's choice first. To learn them it runs an ssh
// that connects to nothing.
func PreferFastCipher(ctx context.Context, ssh *exec.Cmd) {
	// The ssh of other systems may not use ARM's instructions.
	if !cpu.X86.HasAES && (!cpu.ARM64.HasAES || runtime.GOOS != "linux") {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, configPatience)
	defer cancel()
	query := exec.CommandContext(ctx, ssh.Path, append([]string{"-G"}, ssh.Args[1:]...)...)
	query.Env = ssh.Env
	Isolate(query)
	// After a failure, the ssh that connects meets the same fault, and is heard.
	if settings, err := child.Output(query); err == nil {
		ssh.Args = slices.Insert(ssh.Args, 1, fastFirst(string(settings))...)
	}
}

// fastFirst returns the option that suits the settings that `ssh -G` printed, if any.
func fastFirst(settings string) []string {
	ciphers := strings.Split(Setting(settings, "ciphers"), ",")
	fast := slices.Index(ciphers, fastCipher)
	if ciphers[0] != usualCipher || fast < 0 {
		return nil
	}
	return []string{"-o", "Ciphers=" + fastCipher + "," + strings.Join(slices.Delete(ciphers, fast, fast+1), ",")}
}
