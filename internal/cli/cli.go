// Package cli is the command line: one file per verb, and the one table from outcome to exit code.
// It parses, talks to a door and prints. It starts no git and reads no tree.
package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cortexkit/ck-motor/internal/build"
)

// domainLine is what the ck launcher lists beside "motor".
const domainLine = "run a command on the remote build server (ck motor run --help)"

// An app is one use of the command line.
type app struct {
	stdin, stdout *os.File
	console       *console
}

// Main runs the command line and returns its exit status.
func Main(args []string) int {
	if len(args) == 1 && args[0] == "--ck-domain" {
		fmt.Println(domainLine)
		return 0
	}
	if len(args) == 1 && args[0] == "--version" {
		current := build.Current()
		fmt.Printf("%s (%s)\n", strings.TrimPrefix(current.Version, "v"), cmp.Or(current.Commit, "unknown"))
		return 0
	}
	a := &app{stdin: os.Stdin, stdout: os.Stdout, console: newConsole(os.Stderr)}
	root := a.rootCommand()
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(context.Background())
	a.console.name(cmd)
	return a.conclude(cmd, err)
}

// WantsModule reports whether args are module mode's, which are options and no verb.
func WantsModule(args []string) bool {
	if len(args) == 0 || !strings.HasPrefix(args[0], "-") {
		return false
	}
	if slices.Contains([]string{"-h", "--help", "--version", "--ck-domain"}, args[0]) {
		return false
	}
	if name, _, _ := strings.Cut(args[0], "="); name == "--subc" || name == "--config" {
		return true
	}
	verbs := names(new(app).rootCommand())
	return !slices.ContainsFunc(args, func(arg string) bool { return arg == "--" || slices.Contains(verbs, arg) })
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "ck-motor COMMAND [options]",
		Short: "Run a command from your git checkout on another machine",
		Long: "motor runs a command from your git checkout on another machine as if it ran here: on exactly\n" +
			"the files you have now, at the same path, with warm build state, in a sandbox, and at most once.",
		Example: `  ck-motor run --host buildbox -- go test ./...
  ck-motor doctor --host buildbox
  ck-motor --version`,
		SilenceErrors:    true,
		SilenceUsage:     true,
		PersistentPreRun: func(cmd *cobra.Command, _ []string) { a.console.name(cmd) },
	}
	group(root)
	root.SetFlagErrorFunc(flagError)
	root.SetUsageFunc(a.printUsage)
	root.CompletionOptions.DisableDefaultCmd = true
	root.SetHelpCommand(helpCommand())
	root.AddCommand(
		a.runCommand(), a.attachCommand(), a.cancelCommand(), a.fetchCommand(), a.psCommand(),
		a.prepareCommand(), a.dropCommand(), a.drainCommand(false), a.drainCommand(true),
		a.doctorCommand(), a.serviceCommand(), a.mcpCommand(), a.completionCommand(),
	)
	return root
}

// group makes a command that only holds others: it prints its help alone, and refuses any other word.
func group(cmd *cobra.Command) {
	cmd.Flags().SetInterspersed(false)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return usagef("unknown command %q%s", args[0], commandHint(cmd, args[0]))
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
}

func names(parent *cobra.Command) []string {
	var names []string
	for _, cmd := range parent.Commands() {
		if !cmd.Hidden {
			names = append(names, cmd.Name())
		}
	}
	return names
}
