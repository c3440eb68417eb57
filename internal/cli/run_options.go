package cli

import (
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/shell"
)

// runOptions are the arguments of run. Those that the client needs as they are go straight into request.
type runOptions struct {
	request client.Request

	secretFile, resultFile string
	net, tty               bool
	watch, dryRun, json    bool
	forwards               []portPair
	// words are those after "--".
	words []string
}

func (o *runOptions) addFlags(cmd *cobra.Command) {
	flags, req, job := cmd.Flags(), &o.request, &o.request.Job
	flags.SortFlags = false
	// A bare word ends the options, so that those of a command without "--" are not blamed.
	flags.SetInterspersed(false)

	addHostFlag(cmd, &req.Host)
	o.addCheckoutFlags(cmd)
	flags.Var(each(&job.Env, parseEnv), "env", "set `NAME=VALUE` in the job, which inherits nothing (repeatable)")
	flags.Var(one(&job.Timeout, parseTimeout), "timeout", "stop the command after `SECONDS` (default 3600)")
	flags.Var(one(&job.VCPUs, parseVCPUs), "vcpus", "claim `N` vCPUs, and tell build tools to use that many")
	flags.Var(one(&job.Memory, parseMemory), "memory", "claim `SIZE` of memory, such as 4G, and stop the job past it")
	flags.BoolVar(&o.net, "net", false, "let the job reach public addresses")
	flags.Var(one(&job.Platform, parsePlatform), "platform", "run on `OS`: linux (default) or windows")
	flags.Var(each(&job.Return, parseGlob), "return", "bring back files that match `GLOB`, after a failure too (repeatable)")

	flags.BoolVarP(&job.Stdin, "interactive", "i", false, "forward stdin")
	flags.BoolVarP(&o.tty, "tty", "t", false, "give the job a terminal, and the keyboard if stdin is one")
	addForwardFlag(cmd, &o.forwards)
	flags.BoolVar(&req.Detach, "detach", false, "print the job ID on stdout once the upload is safe, and leave")
	flags.BoolVar(&o.watch, "watch", false, "run again whenever the checkout changes")
	flags.BoolVar(&o.dryRun, "dry-run", false, "show what would be sent and what stays home, and run nothing")
	flags.BoolVar(&o.json, "json", false, "with --dry-run, print one JSON object in place of text")
	flags.Var(one(&o.resultFile, parsePath), "result-file", "write the job's record as JSON to `PATH`")
	flags.Var(one(&o.secretFile, parsePath), "secret-file", "save the job's secret in a new file at `PATH`")

	completeWith(cmd, "platform", cobra.FixedCompletions([]string{"linux", "windows"}, cobra.ShellCompDirectiveNoFileComp))
}

// addCheckoutFlags adds the options that say what is sent.
func (o *runOptions) addCheckoutFlags(cmd *cobra.Command) {
	flags, req := cmd.Flags(), &o.request
	flags.Var(one(&req.Cwd, parsePath), "cwd", "act as if started in `PATH`, which picks the checkout")
	flags.Var(each(&req.Siblings, parsePath), "sibling", "also send the checkout at `PATH`, read-only (repeatable)")
	flags.Var(each(&req.Include, parseGlob), "include", "also send ignored files that match `GLOB` (repeatable)")
	flags.BoolVar(&req.Rescan, "rescan", false, "hash every file afresh")
	completeWith(cmd, "cwd", completeDirectories)
	completeWith(cmd, "sibling", completeDirectories)
}

// parse takes the words after the options, and checks the options against each other.
func (o *runOptions) parse(cmd *cobra.Command, words []string) error {
	if o.json && !o.dryRun {
		return usagef("--json goes with --dry-run; for a job's record as JSON, use --result-file")
	}
	for _, clash := range []struct {
		option string
		others []string
	}{
		{"detach", []string{"interactive", "watch", "forward", "result-file"}},
		{"watch", []string{"interactive", "secret-file"}},
	} {
		if other := firstGiven(cmd, clash.others...); other != "" && firstGiven(cmd, clash.option) != "" {
			return usagef("--%s and --%s cannot be used together", clash.option, other)
		}
	}
	if o.dryRun && len(words) == 0 {
		return nil
	}
	var err error
	o.words = words
	o.request.Job.Command, err = commandSource(words, cmd.ArgsLenAtDash() == 0)
	return err
}

// firstGiven returns the first of the options that is in force, or "".
func firstGiven(cmd *cobra.Command, options ...string) string {
	for _, option := range options {
		if flag := cmd.Flags().Lookup(option); flag.Changed && flag.Value.String() != "false" {
			return option
		}
	}
	return ""
}

// commandSource gives the job's shell source: one word as it is, several as an exact argument list.
func commandSource(words []string, afterDashes bool) (string, error) {
	switch {
	case !afterDashes && slices.Contains(words, "--"):
		return "", usagef("unexpected %q; put the command after --", words[0])
	case !afterDashes && len(words) > 0:
		return "", usagef("missing -- before the command; try `ck-motor run -- %s`", shell.Join(words...))
	case !afterDashes:
		return "", usagef("missing -- before the command")
	case strings.TrimSpace(strings.Join(words, "")) == "":
		return "", usagef("no command after --")
	case len(words) == 1:
		return words[0], nil
	}
	return shell.Join(words...), nil
}

// hint explains an exit status that is likely to come of a slip in the command line, or is empty.
func (o *runOptions) hint(status int) string {
	const notFound = 127
	switch first := o.words[0]; {
	case status == notFound && len(o.words) > 1 && strings.ContainsAny(first, "= |&;$"):
		return "several words after -- are an exact argument list; for shell syntax quote them all as one word, and set variables with --env"
	case status == 0 && len(o.words) == 1 && !o.tty && !o.request.Job.Stdin && slices.Contains([]string{"bash", "sh", "zsh", "fish"}, first):
		return "the job's stdin is empty; for a shell to type in, use `ck-motor run -t -- " + first + "`"
	}
	return ""
}

// checkCarried refuses, by name, an option that the route cannot carry.
func checkCarried(cmd *cobra.Command, r route) error {
	option := firstGiven(cmd, "memory", "include", "rescan", "return", "interactive", "tty", "forward", "watch")
	if r.daemon && option != "" {
		return serviceOnly("--" + option)
	}
	return nil
}

// complete fills in the rest of the request for its route.
func (a *app) complete(o *runOptions, r route) error {
	req := &o.request
	req.Secret, req.IndexFile = o.secretFile != "", os.Getenv("GIT_INDEX_FILE")
	a.console.set(func() { req.Quiet = a.console.quiet })
	req.Job.Env = lastOfEachName(req.Job.Env)
	if o.net {
		req.Job.Network = contract.Outbound
	}
	return r.complete(req, a.console.warn)
}

func lastOfEachName(env []string) []string {
	var kept []string
	for _, pair := range env {
		name := pair[:strings.Index(pair, "=")+1]
		kept = append(slices.DeleteFunc(kept, func(earlier string) bool { return strings.HasPrefix(earlier, name) }), pair)
	}
	return kept
}
