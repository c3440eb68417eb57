package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cortexkit/ck-motor/internal/suggest"
)

// printUsage is the part of a command's help that follows its description.
func (a *app) printUsage(cmd *cobra.Command) error {
	var text strings.Builder
	fmt.Fprintf(&text, "Usage:\n  %s\n", useLine(cmd))
	if cmd.HasExample() {
		fmt.Fprintf(&text, "\nExamples:\n%s\n", cmd.Example)
	}
	if cmd.HasSubCommands() {
		text.WriteString("\nCommands:\n")
		for _, verb := range cmd.Commands() {
			if verb.IsAvailableCommand() {
				fmt.Fprintf(&text, "  %-12s%s\n", verb.Name(), verb.Short)
			}
		}
		fmt.Fprintf(&text, "\nSee `%s COMMAND --help` for each.\n", cmd.CommandPath())
	} else {
		text.WriteString("\nOptions:\n")
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			short := ""
			if flag.Shorthand != "" {
				short = "-" + flag.Shorthand + ","
			}
			value, meaning := pflag.UnquoteUsage(flag)
			if flag.NoOptDefVal != "" {
				value = ""
			}
			fmt.Fprintf(&text, "  %-3s %-20s%s\n", short, "--"+flag.Name+" "+value, meaning)
		})
	}
	_, err := a.stdout.WriteString(text.String())
	return err
}

// helpCommand stands in for cobra's, which takes a word that it does not know for an argument of the root.
func helpCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "help [COMMAND]",
		Short: "Describe a command",
		ValidArgsFunction: func(cmd *cobra.Command, _ []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
			return names(cmd.Root()), cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(cmd *cobra.Command, words []string) error {
			topic, rest, err := cmd.Root().Find(words)
			if err == nil && topic.HasSubCommands() {
				err = topic.ValidateArgs(rest)
			}
			if err != nil {
				return err
			}
			topic.InitDefaultHelpFlag()
			return topic.Help()
		},
	}
}

func useLine(cmd *cobra.Command) string {
	_, arguments, _ := strings.Cut(cmd.Use, " ")
	return strings.TrimSpace(cmd.CommandPath() + " " + arguments)
}

func commandHint(parent *cobra.Command, typed string) string {
	if typed == "version" {
		return "; did you mean --version?"
	}
	for _, verb := range parent.Commands() {
		if slices.Contains(verb.SuggestFor, typed) {
			return "; did you mean " + verb.Name() + "?"
		}
	}
	return suggest.Hint(typed, "", names(parent))
}

// A usageError is a mistake in the arguments. Nothing was submitted.
type usageError string

func (e usageError) Error() string { return string(e) }

func usagef(format string, args ...any) error { return usageError(fmt.Sprintf(format, args...)) }

func noArgs(_ *cobra.Command, args []string) error {
	if len(args) > 0 {
		return usagef("unexpected %q", args[0])
	}
	return nil
}

func flagError(cmd *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		if group := unknown.GetSpecifiedShortnames(); group != "" {
			return usagef("unknown option -%s%s", unknown.GetSpecifiedName(), optionHint(cmd, group))
		}
		return usagef("unknown option --%s%s", unknown.GetSpecifiedName(), optionHint(cmd, unknown.GetSpecifiedName()))
	}
	if bare, ok := errors.AsType[*pflag.ValueRequiredError](err); ok {
		return usagef("--%s needs a value", bare.GetFlag().Name)
	}
	if bad, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		if need, ok := errors.AsType[needs](bad.Unwrap()); ok {
			return usagef("--%s needs %s, got %q", bad.GetFlag().Name, string(need), bad.GetValue())
		}
		return usagef("--%s: %v", bad.GetFlag().Name, bad.Unwrap())
	}
	return usageError(err.Error())
}

func optionHint(cmd *cobra.Command, typed string) string {
	if !cmd.HasParent() {
		return "; options go after the command, as in `ck-motor run -q -- make`"
	}
	var known []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { known = append(known, flag.Name) })
	if i := slices.IndexFunc(known, func(name string) bool { return name[:1] == typed }); i >= 0 {
		typed = known[i]
	}
	return suggest.Hint(typed, "--", known)
}
