package supervisor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// runnerLeaf holds the runner and its supervisors, since a cgroup that divides its resources may hold no process.
	runnerLeaf = "ck-motor-runner"
	jobPrefix  = "job-"

	weightPerVCPU = 100
	maxWeight     = 10000
)

// cgroups is a version 2 cgroup that has been delegated to the runner. The zero value is none.
type cgroups struct {
	dir         string
	controllers []string
}

func claimCgroups() cgroups {
	memberships, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.SplitSeq(string(memberships), "\n") {
		if path, ok := strings.CutPrefix(line, "0::"); ok {
			return claimCgroup(filepath.Join("/sys/fs/cgroup", path), os.Getpid())
		}
	}
	return cgroups{}
}

// claimCgroup takes dir if systemd has marked it as delegated and pid is alone in it, or if a runner has taken it before.
func claimCgroup(dir string, pid int) cgroups {
	words := func(name string) []string {
		text, _ := os.ReadFile(filepath.Join(dir, name))
		return strings.Fields(string(text))
	}
	if filepath.Base(dir) == runnerLeaf {
		dir = filepath.Dir(dir)
	} else {
		leaf := filepath.Join(dir, runnerLeaf)
		if !delegated(dir) || !slices.Equal(words("cgroup.procs"), []string{strconv.Itoa(pid)}) ||
			os.MkdirAll(leaf, 0o755) != nil || setControl(leaf, "cgroup.procs", pid) != nil {
			return cgroups{}
		}
	}
	c := cgroups{dir: dir}
	for _, name := range words("cgroup.controllers") {
		if slices.Contains([]string{"cpu", "memory", "pids"}, name) && setControl(dir, "cgroup.subtree_control", "+"+name) == nil {
			c.controllers = append(c.controllers, name)
		}
	}
	if len(c.controllers) == 0 {
		return cgroups{}
	}
	// Those of jobs that are still running refuse.
	leftovers, _ := filepath.Glob(filepath.Join(dir, jobPrefix+"*"))
	for _, leftover := range leftovers {
		c.remove(leftover)
	}
	return c
}

func delegated(dir string) bool {
	return slices.ContainsFunc([]string{"user.delegate", "trusted.delegate"}, func(name string) bool {
		value := make([]byte, 1)
		_, err := unix.Getxattr(dir, name, value)
		return err == nil && value[0] == '1'
	})
}

func setControl[T string | int | uint64](dir, name string, value T) error {
	return os.WriteFile(filepath.Join(dir, name), fmt.Append(nil, value), 0o644)
}

// add makes a job's cgroup and returns its directory, or "" if there are no cgroups.
func (c cgroups) add(cmd Command, maxProcesses uint64) (string, error) {
	if c.dir == "" {
		return "", nil
	}
	dir, err := os.MkdirTemp(c.dir, jobPrefix)
	if err != nil {
		return "", err
	}
	if slices.Contains(c.controllers, "cpu") {
		err = setControl(dir, "cpu.weight", min(weightPerVCPU*uint64(max(cmd.VCPUs, 1)), maxWeight))
	}
	if slices.Contains(c.controllers, "pids") {
		err = errors.Join(err, setControl(dir, "pids.max", maxProcesses))
	}
	if slices.Contains(c.controllers, "memory") && cmd.Memory > 0 {
		err = errors.Join(err, setControl(dir, "memory.max", cmd.Memory), setControl(dir, "memory.oom.group", 1))
		_ = setControl(dir, "memory.swap.max", 0) // a kernel that does not count swap has no such file
	}
	return dir, err
}

func (c cgroups) remove(dir string) {
	if dir != "" {
		_ = unix.Rmdir(dir)
	}
}

// hitMemoryLimit tells a kill at the cgroup's own limit from one because the machine ran out.
func hitMemoryLimit(dir string) bool {
	events, _ := os.ReadFile(filepath.Join(dir, "memory.events"))
	return count(string(events), "oom") > 0 && count(string(events), "oom_kill") > 0
}
