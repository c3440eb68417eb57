package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/config"
	"golang.org/x/sys/unix"
)

// jobID is the user and group that a job has inside, whatever the account's are.
const jobID = 1000

type stepKind uint8

const (
	readOnly stepKind = iota // Source
	writable                 // Source
	overlay                  // Lower, with the job's changes kept in Source
	link                     // to Source
	file                     // that holds Data
	hidden                   // covered with nothing, if it exists
	frozen                   // made read-only, if it exists
)

// step puts one thing at Target. Its sources are real paths: Build follows no link in them.
type step struct {
	_              struct{} `cbor:",toarray"`
	Kind           stepKind
	Source, Target string
	Lower          []string
	Data           string
	// Optional shows an overlay's top layer read-only if the disk cannot hold an overlay.
	Optional bool
}

// Plan is one sandbox, decided. Only what Build and Confine need is encoded.
type Plan struct {
	Steps       []step
	UID, GID    int
	HostNetwork bool
	// Spare says that the workspace may be changing, so Build must fail rather than make a mount point there.
	Spare bool
	// Hypervisor says that this machine has a vsock to one.
	Hypervisor   bool
	TmpSize      uint64
	MaxProcesses uint64

	// Shell runs the job, with Env under the caller's own pairs.
	Shell string   `cbor:"-"`
	Env   []string `cbor:"-"`

	view     *view
	settings *config.Runner
}

// Exclusive reports whether the sandbox must not be built while another with the same Spec.Home exists.
func (p *Plan) Exclusive() bool {
	return slices.ContainsFunc(p.Steps, func(s step) bool { return s.Kind == overlay })
}

// Plan decides the sandbox for spec, and makes the directories in spec.Home.
func (p *Planner) Plan(ctx context.Context, spec Spec, settings *config.Runner) (*Plan, error) {
	v, err := p.current(ctx, settings.Mounts)
	if err != nil {
		return nil, err
	}
	for _, path := range settings.Mounts {
		if _, err := os.Stat(path); err != nil {
			return nil, fmt.Errorf("%w; create it, or take it out of \"mounts\" in %s on the runner", err, config.RunnerPath())
		}
	}
	plan := &Plan{UID: p.account.uid, GID: p.account.gid, HostNetwork: spec.Registries, view: v, settings: settings}
	plan.Hypervisor = exists("/dev/vsock")
	plan.setLimits()
	plan.setEnv(spec)
	own, err := ownSteps(spec)
	if err != nil {
		return nil, err
	}
	shared, err := plan.sharedSteps()
	if err != nil {
		return nil, err
	}
	// Nothing of the runner's may lie inside the caller's tree, which must be exact.
	shared = slices.DeleteFunc(shared, func(s step) bool {
		return slices.ContainsFunc(spec.Mounts, func(m Mount) bool { return !m.Private && within(s.Target, m.Target) })
	})
	if plan.Steps, err = stackLayers(slices.Concat(own, shared), spec.Home); err != nil {
		return nil, err
	}
	slices.SortStableFunc(plan.Steps, func(a, b step) int {
		return cmp.Compare(strings.Count(a.Target, "/"), strings.Count(b.Target, "/"))
	})
	return plan, nil
}

func (p *Plan) setLimits() {
	var system unix.Sysinfo_t
	_ = unix.Sysinfo(&system) // fails only for a bad address
	p.TmpSize = cmp.Or(uint64(p.settings.TmpSize), system.Totalram*uint64(system.Unit)/4)
	var processes unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NPROC, &processes) // likewise
	p.MaxProcesses = cmp.Or(uint64(p.settings.MaxProcesses), min(uint64(max(4096, 256*runtime.NumCPU())), processes.Cur/2))
	p.MaxProcesses = min(p.MaxProcesses, processes.Cur)
}

func (p *Plan) userName() string {
	if name := p.view.account.name; p.UID != 0 && name != "" && name != "root" && name != "nobody" {
		return name
	}
	return "motor"
}

func (p *Plan) setEnv(spec Spec) {
	p.Shell = p.settings.Shell
	if !filepath.IsAbs(p.Shell) {
		p.Shell = p.view.find(cmp.Or(p.Shell, "bash"), "/bin")
	}
	env := variables{"LANG": "C.UTF-8"}
	switch {
	case spec.Registries:
		maps.Copy(env, p.view.secretEnv)
	case spec.Network:
		maps.Copy(env, p.view.env)
	default:
		maps.Copy(env, p.view.env)
		maps.Copy(env, offlineEnv())
	}
	maps.Copy(env, variables{"HOME": HomePath, "USER": p.userName(), "LOGNAME": p.userName(), "SHELL": p.Shell})
	maps.Copy(env, p.settings.Env)
	p.Env = env.pairs()
}

// find returns the path of a program, or its bare name if it is neither in first nor on the login PATH.
func (v *view) find(program string, first ...string) string {
	for _, dir := range slices.Concat(first, v.login.path) {
		if path := filepath.Join(dir, program); unix.Access(path, unix.X_OK) == nil {
			return path
		}
	}
	return program
}

// ownSteps mounts HOME and what spec names.
func ownSteps(spec Spec) ([]step, error) {
	if !filepath.IsAbs(spec.Home) {
		return nil, fmt.Errorf("the job's home %q is not an absolute path", spec.Home)
	}
	home := HomeFiles(spec.Home)
	if err := os.Mkdir(home, 0o700); err != nil && !os.IsExist(err) {
		return nil, err
	}
	mounts := append([]Mount{{Source: home, Target: HomePath, Writable: true}}, spec.Mounts...)
	steps := make([]step, len(mounts))
	for i, m := range mounts {
		if !filepath.IsAbs(m.Source) || !filepath.IsAbs(m.Target) || m.Target != filepath.Clean(m.Target) {
			return nil, fmt.Errorf("cannot show %q at %q: both must be plain absolute paths", m.Source, m.Target)
		}
		if i > 0 && reserved(m.Target) {
			return nil, fmt.Errorf("cannot put a checkout at %s, which the sandbox needs for itself; move the checkout", m.Target)
		}
		source, err := trustedPath(m.Source, mounts)
		if err != nil {
			return nil, err
		}
		switch steps[i] = (step{Kind: readOnly, Source: source, Target: m.Target}); {
		case m.Private:
			steps[i] = step{Kind: overlay, Lower: []string{source}, Target: m.Target}
		case m.Writable:
			steps[i].Kind = writable
		}
	}
	return steps, nil
}

func reserved(target string) bool {
	return within(HomePath, target) || within(target, "/proc") || target == "/usr" ||
		within(target, "/dev") && !within(target, "/dev/shm")
}

// trustedPath resolves the links in a source, except in the part that a job could have written.
func trustedPath(source string, mounts []Mount) (string, error) {
	trusted := source
	for _, m := range mounts {
		if m.Writable && within(trusted, m.Source) {
			trusted = m.Source
		}
	}
	resolved, err := filepath.EvalSymlinks(trusted)
	return filepath.Join(resolved, source[len(trusted):]), err
}

// sharedSteps are the view, and the files that tell a job who and where it is.
func (p *Plan) sharedSteps() ([]step, error) {
	name := p.userName()
	steps := append(slices.Clone(p.view.steps),
		step{Kind: file, Target: "/etc/passwd", Data: fmt.Sprintf(
			"root:x:0:0:root:/root:/bin/sh\n%[1]s:x:%[2]d:%[2]d:%[1]s:%[3]s:%[4]s\nnobody:x:65534:65534:nobody:/nonexistent:/bin/false\n",
			name, jobID, HomePath, p.Shell)},
		step{Kind: file, Target: "/etc/group", Data: fmt.Sprintf("root:x:0:\n%s:x:%d:\nnogroup:x:65534:\n", name, jobID)})
	if p.HostNetwork {
		steps = append(steps, p.view.settings...)
		// This is often a link into /run.
		if resolver, err := os.ReadFile("/etc/resolv.conf"); err == nil {
			steps = append(steps, step{Kind: file, Target: "/etc/resolv.conf", Data: string(resolver)})
		}
	} else {
		host, _ := os.Hostname()
		steps = append(append(steps, p.view.publicSettings...), step{Kind: file, Target: "/etc/hosts",
			Data: "127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n127.0.1.1 " + host + "\n"})
	}
	if p.UID != 0 {
		return steps, nil
	}
	kernel, err := kernelFiles()
	return append(steps, kernel...), err
}

// stackLayers merges the overlays of each target, and gives each a place in home for the job's changes.
func stackLayers(steps []step, home string) ([]step, error) {
	var stacked []step
	for _, s := range steps {
		if s.Kind == overlay {
			if i := slices.IndexFunc(stacked, func(t step) bool { return t.Kind == overlay && t.Target == s.Target }); i >= 0 {
				stacked[i].Lower = slices.Concat(stacked[i].Lower, s.Lower)
				continue
			}
			s.Source = LayerDir(realPath(home), s.Target)
			for _, dir := range []string{"upper", "work"} {
				if err := os.MkdirAll(filepath.Join(s.Source, dir), 0o755); err != nil {
					return nil, err
				}
			}
		}
		stacked = append(stacked, s)
	}
	return stacked, nil
}
