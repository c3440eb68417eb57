package main

import (
	"bufio"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

// verb is one use of motor other than a plain run, or with other options.
type verb struct {
	title string
	// ready, if set, comes before each use, untimed.
	ready func(*user)
	// words are the command line's, with JOB for the ID of the last job that ready started, and NEW for a new path.
	words string
	// daemon says that the daemon can carry it, and oneHost that a pool cannot.
	daemon, oneHost bool
	// tool, unless empty, is the same through MCP.
	tool      string
	arguments toolArguments
}

// returned is the file that jobs bring back.
const returned = "bench.out"

func allVerbs(sibling string) []verb {
	run := func(options string, daemon bool, arguments *toolArguments) verb {
		v := verb{title: strings.TrimSpace("run " + options), words: "run " + options + " -- true", daemon: daemon}
		if arguments != nil {
			v.tool, v.arguments = "run", *arguments
			v.arguments.Command = "true"
		}
		return v
	}
	ended := func(u *user) { u.start("date +%N >"+returned, true) }
	noCopy := func(u *user) { _ = os.Remove(u.corpus.Path(returned)) }
	withSibling := run("--sibling "+sibling, true, &toolArguments{Siblings: []string{sibling}})
	withSibling.title = "run --sibling"
	return []verb{
		run("", true, &toolArguments{}),
		run("--env A=b --timeout 60 --vcpus 1", true, &toolArguments{Env: map[string]string{"A": "b"}, TimeoutSeconds: 60, VCPUs: 1}),
		run("--result-file NEW --secret-file NEW", true, nil),
		run("--memory 1G", false, &toolArguments{Memory: "1G"}),
		run("--net", true, &toolArguments{Net: true}),
		withSibling,
		run("--include **/*.env", false, &toolArguments{Include: []string{"**/*.env"}}),
		run("--rescan", false, nil),
		run("-i", false, nil),
		run("-t", false, nil),
		run("--forward 0:80", false, nil),
		run("--detach", true, nil),
		run("--dry-run", true, nil),
		{
			title: "run --return", ready: noCopy, words: "run --return " + returned + " -- date>" + returned,
			tool: "run", arguments: toolArguments{Command: "date>" + returned, Return: []string{returned}},
		},
		{title: "fetch", ready: func(u *user) { noCopy(u); ended(u) }, words: "fetch JOB", tool: "fetch"},
		{title: "attach", ready: ended, words: "attach JOB", daemon: true, tool: "attach"},
		{title: "attach --status", ready: ended, words: "attach JOB --status", daemon: true},
		{title: "cancel", ready: func(u *user) { u.start("exec sleep 60", false) }, words: "cancel JOB", daemon: true, tool: "cancel"},
		{title: "ps", words: "ps", tool: "ps"},
		{title: "prepare", words: "prepare"},
		{title: "doctor", words: "doctor", daemon: true},
		{title: "drain", words: "drain", oneHost: true},
		{title: "resume", words: "resume", oneHost: true},
		{title: "completion bash", words: "completion bash", daemon: true},
		{title: "service stop", ready: ended, words: "service stop"},
		{title: "run, after service stop", ready: func(u *user) { u.typeIn("service stop") }, words: "run -- true"},
		{title: "drop", ready: ended, words: "drop"},
	}
}

// user works through one door, from one checkout.
type user struct {
	*motor
	corpus *corpus
	// jobID and secretFile are those of the last job that start began.
	jobID, secretFile string
}

// verbs times each verb and option, used again and again, through each door that has it.
func (b *bench) verbs() {
	f := b.sharedField()
	for _, m := range f.motors {
		// A timed command starts the service anew, and the world does not know that one for its own.
		b.t.Cleanup(func() { m.world.Motor("service", "stop") })
	}
	b.eachSize([]string{"medium"}, func(c *corpus) {
		defer os.Remove(c.Path(returned))
		for _, host := range b.links {
			f.reach(host)
			verify(f.against(), host, c)
			f.awaitIdle()
			for _, v := range allVerbs(b.corpus("small").Dir) {
				b.addUse(v.title, c, host, v.use)
			}
			b.addUse("run --watch, from a save to the output", c, host, (*user).watch)
		}
	})
}

// addUse reports a median for each door. begin returns a function that times one use, or nil if the door has none.
func (b *bench) addUse(title string, c *corpus, host string, begin func(*user) (once func() time.Duration, end func())) {
	var times []time.Duration
	for _, m := range b.sharedField().motors {
		once, end := begin(&user{motor: m, corpus: c})
		samples := []time.Duration{0}
		if once != nil {
			once()
			samples = nil
			for range b.roundsOr(3) {
				samples = append(samples, once())
			}
			end()
		}
		times = append(times, median(samples))
	}
	b.report.addUse(title, c.name, host, b.doors, times)
}

func (v verb) use(u *user) (once func() time.Duration, end func()) {
	if u.name == daemonDoor && !v.daemon || u.name == poolDoor && v.oneHost || u.name == mcpDoor && v.tool == "" {
		return nil, nil
	}
	return func() time.Duration {
		if v.ready != nil {
			v.ready(u)
		}
		time.Sleep(rest)
		start := time.Now()
		if u.name == mcpDoor {
			u.useTool(v.tool, v.arguments)
		} else {
			u.typeIn(v.words)
		}
		return time.Since(start)
	}, func() {}
}

func (u *user) useTool(name string, arguments toolArguments) {
	switch name {
	case "run":
		arguments.Host, arguments.Cwd = u.host, u.corpus.Dir
	case "ps":
		arguments.Host = u.host
	default:
		arguments.JobID = u.jobID
	}
	u.callTool(name, arguments)
}

func (u *user) typeIn(words string) {
	args := strings.Fields(words)
	for i, word := range args {
		if word == "NEW" {
			args[i] = filepath.Join(testrig.TempDir(u.t), "new")
		}
	}
	if i := slices.Index(args, "JOB"); i >= 0 {
		if args[i] = u.jobID; u.name == daemonDoor {
			args = append(args, "--secret-file", u.secretFile)
		}
	}
	runCommand(u.t, u.command(u.corpus.Dir, args...), nil)
}

// start begins a job, and waits for its end or only until the runner has it.
func (u *user) start(script string, wait bool) {
	u.secretFile = filepath.Join(testrig.TempDir(u.t), "secret")
	args := []string{"run", "--secret-file", u.secretFile, "--", script}
	if !wait {
		args = slices.Insert(args, 1, "--detach")
	}
	cmd := u.command(u.corpus.Dir, args...)
	out, err := cmd.CombinedOutput()
	if u.jobID = world.JobID(string(out)); err != nil {
		u.t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
}

func (u *user) watch() (once func() time.Duration, end func()) {
	if u.name == daemonDoor || u.name == mcpDoor {
		return nil, nil
	}
	cmd := u.command(u.corpus.Dir, "run", "--watch", "--", "echo")
	pipe, err := cmd.StdoutPipe()
	testrig.Check(u.t, err)
	testrig.Check(u.t, cmd.Start())
	end = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	u.t.Cleanup(end)
	lines := bufio.NewScanner(pipe)
	next := func() {
		if !lines.Scan() {
			u.t.Fatalf("the watch has ended")
		}
	}
	next()
	return func() time.Duration {
		time.Sleep(10 * rest)
		u.corpus.edit(1)
		start := time.Now()
		next()
		return time.Since(start)
	}, end
}
