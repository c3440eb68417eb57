package config

import (
	"maps"
	"net"
	"net/netip"
	"reflect"
	"slices"

	"github.com/tailscale/hujson"
)

// Runner is the config of one runner instance, read on the runner's own machine.
type Runner struct {
	// VCPUs and Memory are what jobs may claim in all. Zero means the whole machine.
	VCPUs  uint32 `json:"vcpus"`
	Memory Size   `json:"memory"`
	// Mounts are absolute paths shown read-only to every job.
	Mounts []string `json:"mounts"`
	// Env is set in every job, under the caller's own pairs.
	Env map[string]string `json:"env"`
	// Outbound false refuses jobs that ask for network.
	Outbound bool `json:"outbound"`
	// AllowNetworks are non-public ranges that a job with network may also reach.
	AllowNetworks []netip.Prefix `json:"allow_networks"`
	// DiskFloor is the free space to keep. Zero means the default; see Floor.
	DiskFloor Size `json:"disk_floor"`
	// TmpSize bounds a job's /tmp, and MaxProcesses its processes and threads. Zero means the sandbox's default.
	TmpSize      Size `json:"tmp_size"`
	MaxProcesses int  `json:"max_processes"`
	// MetricsAddress is the host:port that serves Prometheus metrics. Empty means off.
	MetricsAddress string `json:"metrics_address"`
	// Shell runs the command as `Shell -c COMMAND`. Empty means bash (Git Bash on Windows).
	Shell string `json:"shell"`

	// GuestPrefix is where a Windows runner puts the caller's root directory.
	GuestPrefix string `json:"guest_prefix"`
	// AcceptNoSandbox is the operator's consent to run jobs on Windows, which has no sandbox.
	AcceptNoSandbox bool `json:"accept_no_sandbox"`
	// RelayHost makes this instance pass its link on to that SSH destination.
	RelayHost string `json:"relay_host"`
}

// DefaultRunner is the config of an empty file.
func DefaultRunner() *Runner {
	return &Runner{Outbound: true, GuestPrefix: `C:\m`}
}

// Floor is the free space to keep on a disk of the given size.
func (r *Runner) Floor(disk Size) Size {
	if r.DiskFloor > 0 {
		return r.DiskFloor
	}
	return min(disk/20, 10*GiB)
}

// LoadRunner reads the file at path for one instance: the top-level keys, overlaid with those
// under "instances".<instance>. A missing file gives the defaults. Every instance is checked.
func LoadRunner(path, instance string) (*Runner, error) {
	doc, err := readDocument(path)
	if err != nil {
		return nil, err
	}
	file := struct {
		Runner
		Instances map[string]hujson.Value `json:"instances"`
	}{Runner: *DefaultRunner()}
	if err := doc.decode(&file); err != nil {
		return nil, err
	}
	chosen := &file.Runner
	if err := chosen.check(doc); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(file.Instances)) {
		overlaid, err := file.overlay(doc, name, file.Instances[name])
		if err != nil {
			return nil, err
		}
		if name == instance {
			chosen = overlaid
		}
	}
	return chosen, nil
}

func (r *Runner) overlay(doc *document, name string, overrides hujson.Value) (*Runner, error) {
	if !ValidInstance(name) {
		return nil, doc.errorAt(overrides, "%q is not an instance name", name)
	}
	overlaid := *r
	overlaid.Env = maps.Clone(r.Env)
	if err := doc.decodeValue(overrides, reflect.ValueOf(&overlaid).Elem(), "instances."+name); err != nil {
		return nil, err
	}
	section := *doc
	section.root, _ = overrides.Value.(*hujson.Object)
	return &overlaid, overlaid.check(&section)
}

func (r *Runner) check(doc *document) error {
	if err := doc.absoluteAll("mounts", r.Mounts); err != nil {
		return err
	}
	for name, value := range r.Env {
		if err := CheckEnv(name, value); err != nil {
			return doc.invalid("env", "%v", err)
		}
	}
	if slices.ContainsFunc(r.AllowNetworks, func(p netip.Prefix) bool { return !p.IsValid() }) {
		return doc.invalid("allow_networks", `must hold ranges such as "10.1.0.0/16"`)
	}
	if _, _, err := net.SplitHostPort(r.MetricsAddress); err != nil && r.MetricsAddress != "" {
		return doc.invalid("metrics_address", `must look like "127.0.0.1:9464", not %q`, r.MetricsAddress)
	}
	if err := CheckHost(r.RelayHost); err != nil && r.RelayHost != "" {
		return doc.invalid("relay_host", "%v", err)
	}
	if r.MaxProcesses < 0 {
		return doc.invalid("max_processes", "must not be negative")
	}
	r.Shell = expandHome(r.Shell)
	return nil
}
