package supervisor

import (
	"path/filepath"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"golang.org/x/sys/unix"
)

// A plain directory stands in for a cgroup, so this shows what is written where, not what the kernel makes of it.
func TestCgroupsAreUsedOnlyIfDelegatedToTheRunnerAlone(t *testing.T) {
	dir := testrig.TempDir(t)
	testrig.WriteFiles(t, dir, testrig.Files{"cgroup.procs": "7\n", "cgroup.controllers": "io cpu memory\n"})
	want(t, claimCgroup(dir, 7).dir, "")
	testrig.Check(t, unix.Setxattr(dir, "user.delegate", []byte("1"), 0))
	want(t, claimCgroup(dir, 8).dir, "")

	c := claimCgroup(dir, 7)
	want(t, testrig.ReadFile(t, dir, runnerLeaf, "cgroup.procs"), "7")
	want(t, claimCgroup(filepath.Join(dir, runnerLeaf), 9).dir, dir)

	job, err := c.add(Command{VCPUs: 3, Memory: 1 << 30}, 100)
	testrig.Check(t, err)
	want(t, testrig.ReadFile(t, job, "cpu.weight")+" "+testrig.ReadFile(t, job, "memory.max"), "300 1073741824")
	for events, hit := range map[string]bool{"oom 1\noom_kill 2\n": true, "oom 0\noom_kill 1\n": false, "oom_group_kill 1\n": false} {
		testrig.WriteFiles(t, job, testrig.Files{"memory.events": events})
		want(t, hitMemoryLimit(job), hit)
	}
}
