package cli

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
)

// needs is the error of an option's bad value: what the option takes instead.
type needs string

func (n needs) Error() string { return "needs " + string(n) }

// parsed is an option whose value goes through parse. For a repeated option the last value wins.
type parsed[T any] struct {
	into  *T
	parse func(string) (T, error)
}

func (parsed[T]) String() string { return "" }
func (parsed[T]) Type() string   { return "value" }

func (p parsed[T]) Set(text string) (err error) {
	*p.into, err = p.parse(text)
	return err
}

func one[T any](into *T, parse func(string) (T, error)) parsed[T] { return parsed[T]{into, parse} }

// each is for an option that accumulates.
func each[T any](into *[]T, parse func(string) (T, error)) parsed[[]T] {
	return one(into, func(text string) ([]T, error) {
		value, err := parse(text)
		return append(*into, value), err
	})
}

func addHostFlag(cmd *cobra.Command, host *string) {
	cmd.Flags().Var(one(host, parseHost), "host",
		"use the runner at SSH destination `H`, or \"local\" (default $CK_MOTOR_HOST)")
	completeWith(cmd, "host", completeHosts)
}

func addJSONFlag(cmd *cobra.Command, on *bool) {
	cmd.Flags().BoolVar(on, "json", false, "print one JSON object in place of text")
}

func (a *app) addQuietFlag(cmd *cobra.Command) {
	cmd.Flags().BoolFuncP("quiet", "q", "print none of motor's own lines unless something goes wrong", func(text string) error {
		quiet, err := strconv.ParseBool(text)
		a.console.set(func() { a.console.quiet = quiet })
		return err
	})
}

func parseHost(text string) (string, error) { return text, config.CheckHost(text) }

func parsePath(text string) (string, error) {
	if text == "" {
		return "", needs("a path")
	}
	return text, nil
}

func parseGlob(text string) (string, error) {
	if text == "" {
		return "", needs("a glob")
	}
	return text, config.CheckGlobSyntax(text)
}

func parseVCPUs(text string) (*uint32, error) {
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil || n == 0 {
		return nil, needs("a positive integer")
	}
	return new(uint32(n)), nil
}

// parseTimeout takes seconds, or a duration with units. It rounds up to whole seconds.
func parseTimeout(text string) (time.Duration, error) {
	const longest = math.MaxInt64/1_000_000_000 - 1 // seconds
	if seconds, err := strconv.ParseUint(text, 10, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, longest)) * time.Second, nil
	}
	if d, err := time.ParseDuration(text); err == nil && d > 0 {
		return (min(d, longest*time.Second) + time.Second - 1).Truncate(time.Second), nil
	}
	return 0, needs("a positive number of seconds, or a time such as 20m")
}

func parseMemory(text string) (uint64, error) {
	size, ok := config.ParseMemory(text)
	if !ok {
		return 0, needs(config.MemoryClaims)
	}
	return size, nil
}

func parseEnv(text string) (string, error) {
	if name, _, ok := strings.Cut(text, "="); !ok {
		return "", needs("NAME=VALUE")
	} else if name == "" {
		// The value may be a secret, so this error does not repeat it.
		return "", usageError("NAME=VALUE has no name")
	}
	return text, nil
}

func parsePlatform(text string) (contract.Platform, error) {
	switch platform := contract.Platform(strings.ToLower(text)); platform {
	case contract.Linux:
		return "", nil
	case contract.Windows:
		return platform, nil
	}
	return "", needs("linux or windows")
}
