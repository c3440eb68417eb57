package cli

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/suggest"
)

func (a *app) completionCommand() *cobra.Command {
	shells := []string{"bash", "zsh", "fish"}
	return &cobra.Command{
		Use:   "completion SHELL",
		Short: "Print the completion script for bash, zsh or fish",
		Example: `  source <(ck-motor completion bash)    # in ~/.bashrc
  source <(ck-motor completion zsh)     # in ~/.zshrc, after compinit
  ck-motor completion fish | source     # in ~/.config/fish/config.fish`,
		ValidArgs: shells,
		RunE: func(cmd *cobra.Command, args []string) error {
			shell := strings.Join(args, " ")
			switch shell {
			case "bash":
				return cmd.Root().GenBashCompletionV2(a.stdout, true)
			case "zsh":
				return cmd.Root().GenZshCompletion(a.stdout)
			case "fish":
				return cmd.Root().GenFishCompletion(a.stdout, true)
			}
			return usagef("name one shell: bash, zsh or fish%s", suggest.Hint(shell, "", shells))
		},
	}
}

func completeWith(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	_ = cmd.RegisterFlagCompletionFunc(flag, complete) // It fails only for a flag that does not exist.
}

func completeDirectories(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return nil, cobra.ShellCompDirectiveFilterDirs
}

func completeHosts(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	hosts := []string{"local"}
	if c, err := config.LoadClient(config.ClientPath()); err == nil {
		hosts = append(hosts, cmp.Or(c.Host, "local"))
		for name := range c.Pools {
			hosts = append(hosts, "pool:"+name)
		}
	}
	if home, err := os.UserHomeDir(); err == nil {
		hosts = append(hosts, sshAliases(home, filepath.Join(home, ".ssh", "config"), map[string]bool{})...)
	}
	slices.Sort(hosts)
	return slices.Compact(hosts), cobra.ShellCompDirectiveNoFileComp
}

// sshAliases lists the plain names on the Host lines of an ssh config and of the files that it includes.
func sshAliases(home, path string, seen map[string]bool) []string {
	if seen[path] {
		return nil
	}
	seen[path] = true
	content, _ := os.ReadFile(path) // A file that cannot be read offers nothing.
	var aliases []string
	for line := range strings.Lines(string(content)) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\r\n=\"", r) })
		for i := 1; i < len(words); i++ {
			switch keyword, word := strings.ToLower(words[0]), words[i]; {
			case keyword == "host" && !strings.ContainsAny(word, "*?!"):
				aliases = append(aliases, word)
			case keyword == "include":
				for _, included := range sshIncludes(home, word) {
					aliases = append(aliases, sshAliases(home, included, seen)...)
				}
			}
		}
	}
	return aliases
}

func sshIncludes(home, pattern string) []string {
	if rest, ok := strings.CutPrefix(pattern, "~/"); ok {
		pattern = filepath.Join(home, rest)
	} else if !filepath.IsAbs(pattern) {
		pattern = filepath.Join(home, ".ssh", pattern)
	}
	paths, _ := filepath.Glob(pattern)
	return paths
}

// completeJobs offers the service's latest jobs. It never waits for a runner.
func completeJobs(cmd *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
	defer cancel()
	jobs, _ := serviceDoor().Recent(ctx)
	var offers []cobra.Completion
	for _, job := range jobs {
		// A job that was refused outside any checkout has nothing to come back for.
		if job.Workspace != "" {
			offers = append(offers, cobra.CompletionWithDesc(job.JobID, clip(job.Workspace+" on "+job.Host, 80)))
		}
	}
	return offers, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
}
