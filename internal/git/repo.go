package git

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"

	"github.com/cortexkit/ck-motor/internal/tree"
)

var (
	// ErrNotCheckout means that a directory is in no working tree.
	ErrNotCheckout = errors.New("not in a git checkout")
	// ErrDangling means that a linked worktree's or a submodule's repository has been moved or deleted.
	ErrDangling = errors.New("its .git file leads to no repository")
)

// Repo is one working tree and its repository. Any goroutine may use it.
type Repo struct {
	// Top is the root of the working tree, Dir its git directory, and CommonDir
	// the one that it shares with its linked worktrees. All are canonical.
	Top, Dir, CommonDir string
	Format              tree.Format
	// Scratch is where Objects keeps its files, as for os.MkdirTemp. Set it before the Repo is shared.
	Scratch string

	mu         sync.Mutex
	config     *Config
	configSeen Stamps
	// trustedBy is the last environment in which git accepted the repository.
	trustedBy configSource

	index, chosenIndex indexCache
}

// Open finds the checkout that holds dir.
func Open(ctx context.Context, dir string) (*Repo, error) {
	answers, err := revParse(ctx, dir, "--show-toplevel", "--git-dir", "--git-common-dir", "--show-object-format")
	if failure, ok := errors.AsType[*Error](err); ok {
		switch {
		case strings.Contains(failure.Message, "not a git repository: "): // git names the place only if something pointed there
			return nil, fmt.Errorf("%w: %w", ErrDangling, err)
		case strings.Contains(failure.Message, "not a git repository"), strings.Contains(failure.Message, "must be run in a work tree"):
			return nil, fmt.Errorf("%s is %w (%w)", dir, ErrNotCheckout, err)
		}
	}
	if err != nil {
		return nil, err
	}
	r := &Repo{trustedBy: environmentOf(ctx).configSource}
	for i, path := range []*string{&r.Top, &r.Dir, &r.CommonDir} {
		if *path, err = filepath.EvalSymlinks(answers[i]); err != nil {
			return nil, err
		}
	}
	switch answers[3] {
	case tree.SHA1.String():
	case tree.SHA256.String():
		r.Format = tree.SHA256
	default:
		return nil, fmt.Errorf("%s has the object format %q, which motor does not know", r.Top, answers[3])
	}
	return r, nil
}

// revParse returns one answer for each question.
func revParse(ctx context.Context, dir string, questions ...string) ([]string, error) {
	out, err := Output(ctx, dir, append([]string{"rev-parse", "--path-format=absolute"}, questions...)...)
	if err != nil {
		return nil, err
	}
	text := strings.TrimSuffix(string(out), "\n")
	if strings.HasPrefix(text, "--path-format") { // rev-parse echoes what it does not know
		return nil, errors.New("this git is too old; install git 2.31 or later")
	}
	if len(questions) == 1 {
		return []string{text}, nil
	}
	if answers := strings.Split(text, "\n"); len(answers) == len(questions) {
		return answers, nil
	}
	// A path holds a newline, and rev-parse has no other separator.
	var answers []string
	for _, question := range questions {
		answer, err := revParse(ctx, dir, question)
		if err != nil {
			return nil, err
		}
		answers = append(answers, answer...)
	}
	return answers, nil
}
