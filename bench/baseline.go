package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

// scripts is what a careful user would have instead of motor: a runner, and an open ControlMaster on each link.
type scripts struct {
	t      *scope
	client *testrig.Client
	server *testrig.Server
	ssh    string // the command, as shell source
}

func newScripts(t *scope) *scripts {
	s := &scripts{t: t, server: testrig.NewServer(t, testrig.ServerOptions{}), client: testrig.NewClient(t)}
	for host, addr := range map[string]string{
		nearHost: s.server.Addr,
		farHost:  testrig.NewLink(t, s.server.Addr, farRoundTrip).Addr,
	} {
		s.client.AddHost(host, s.server, addr, "ControlPath "+s.client.Path(host+".sock"))
		s.client.Shell("ssh -M -N -f " + host + " >/dev/null 2>&1")
	}
	t.Cleanup(s.client.KillAll)
	// The timed commands skip the rig's ssh wrapper, which would add its own cost to theirs.
	s.ssh = "ssh -F " + testrig.Quote(s.client.Path(".ssh/config"))
	s.client.Setenv("PATH", os.Getenv("PATH"))
	s.client.Setenv("RSYNC_RSH", s.ssh)
	s.client.Setenv("GIT_SSH_COMMAND", s.ssh)
	return s
}

func (s *scripts) contender(name string, source func(job) string) contender {
	return contender{name: name, run: func(j job, stdout io.Writer) {
		cmd := exec.Command("sh", "-ec", source(j))
		cmd.Env = s.client.Env
		runCommand(s.t, cmd, stdout)
	}}
}

// slot names a checkout's directory on the runner.
func slot(checkout string) string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(checkout))) }

// plain runs the command with no checkout at all.
func (s *scripts) plain() contender {
	return s.contender("ssh", func(j job) string { return "exec " + s.ssh + " " + testrig.Quote(j.host, j.script) })
}

// rsync syncs the checkout, less what git ignores, and then runs the command.
func (s *scripts) rsync() contender {
	return s.contender("rsync", func(j job) string {
		there := "baseline-rsync/" + slot(j.dir)
		// Incremental recursion costs round trips.
		sync := testrig.Quote("rsync", "-a", "--delete", "--mkpath", "--exclude=/.git", "--filter=:- .gitignore",
			"-z", "--compress-choice=zstd", "--no-inc-recursive", j.dir+"/", j.host+":"+there+"/")
		return sync + " </dev/null && exec " + s.ssh + " " + testrig.Quote(j.host, "cd "+there+" || exit; "+j.script)
	})
}

// git commits a copy of the index, pushes it to a store that all checkouts share, checks it out and runs the
// command. The commit's dates are fixed, so an unchanged tree pushes nothing.
func (s *scripts) git() contender {
	return s.contender("git", func(j job) string {
		const store = "baseline-git/store.git"
		name := slot(j.dir)
		there := "baseline-git/" + name
		receive := "test -d " + store + " || git init -q --bare " + store + "; exec git -c receive.autogc=false receive-pack"
		remote := "test -d " + there + " || git -C " + store + " worktree add -q --detach --no-checkout ../" + name + " $c || exit; " +
			"cd " + there + " && git -c checkout.workers=0 reset -q --hard $c && git clean -fdq || exit; " + j.script
		return `cd ` + testrig.Quote(j.dir) + `
			index=$(git rev-parse --git-path index)
			cp -p "$index" "$index.$$"
			GIT_INDEX_FILE="$index.$$" git add -A
			tree=$(GIT_INDEX_FILE="$index.$$" git write-tree)
			rm "$index.$$"
			c=$(GIT_AUTHOR_DATE='@0 +0000' GIT_COMMITTER_DATE='@0 +0000' git commit-tree -p HEAD -m snapshot "$tree")
			git push -q --no-verify --receive-pack=` + testrig.Quote(receive) + ` ` + j.host + `:` + store + ` "+$c:refs/snapshots/` + name + `" </dev/null
			exec ` + s.ssh + ` ` + j.host + ` "c=$c;"` + testrig.Quote(remote)
	})
}
