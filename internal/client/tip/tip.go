// Package tip finds the commit at which a repository's shared cache may be
// filled: the head of its default branch, as its origin confirms it. A local
// ref alone proves nothing, since anything that runs in a checkout can write one.
package tip

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/child"
	"github.com/cortexkit/ck-motor/internal/client/state"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/openssh"
)

const (
	// checkTimeout bounds the question to the origin.
	checkTimeout = 5*time.Second + fault.Slack
	// FailureLife is how long a failed check is not repeated.
	FailureLife = 60 * time.Second
	maxFailures = 256

	remoteRefs = "refs/remotes/origin/"
)

// Candidate is what a checkout claims of its origin. The zero value is no claim.
type Candidate struct {
	// Branch is the full name of the ref at the origin.
	Branch, Commit string
}

// Find reads a checkout's candidate: origin/HEAD, else origin/main, else
// origin/master. It notes in seen the files that the answer rests on.
func Find(ctx context.Context, repo *git.Repo, seen *git.Stamps) (Candidate, error) {
	config, err := repo.Config(ctx)
	if err != nil {
		return Candidate{}, err
	}
	refs, err := repo.Refs(ctx, config, seen)
	if err != nil {
		return Candidate{}, err
	}
	for _, name := range []string{"HEAD", "main", "master"} {
		ref, err := refs.Get(remoteRefs + name)
		if err != nil {
			return Candidate{}, err
		}
		if ref.Exists() {
			if ref.Target != "" {
				name = strings.TrimPrefix(ref.Target, remoteRefs)
			}
			return Candidate{"refs/heads/" + name, repo.Format.Hex(ref.ID)}, nil
		}
	}
	return Candidate{}, nil
}

// Verifier checks candidates and remembers the answers: successes in the store,
// failures only in memory. It is safe for concurrent use.
type Verifier struct {
	store *state.Store
	log   *slog.Logger
	now   func() time.Time

	mu     sync.Mutex
	failed map[check]time.Time
}

// check is one question to an origin.
type check struct {
	commonDir, url string
	Candidate
}

// NewVerifier returns a verifier that warns of failed checks in log.
func NewVerifier(store *state.Store, log *slog.Logger) *Verifier {
	return &Verifier{store: store, log: log, now: fault.Now, failed: map[check]time.Time{}}
}

// Verify reports whether the repository's origin has candidate as its HEAD, or
// had within the last 24 hours. It may take 5 s, so keep it off a job's path.
func (v *Verifier) Verify(ctx context.Context, repo *git.Repo, candidate Candidate) bool {
	if candidate == (Candidate{}) {
		return false
	}
	// This applies insteadOf rules, and asks nobody.
	effective, err := git.Output(ctx, repo.Top, "ls-remote", "--get-url", "origin")
	if err != nil {
		return false
	}
	c := check{repo.CommonDir, withoutCredentials(strings.TrimSpace(string(effective))), candidate}
	if tip, ok := v.store.Tip(c.commonDir); ok && c == (check{c.commonDir, tip.RemoteURL, Candidate{tip.Branch, tip.Commit}}) {
		return true
	}
	if v.failedLately(c) {
		return false
	}
	if err := ask(ctx, repo, candidate); err != nil {
		if ctx.Err() == nil {
			v.fail(c)
			v.log.Warn("the default branch is not verified, so the shared cache is not filled",
				"repository", c.commonDir, "branch", c.Branch, "commit", c.Commit, "reason", err)
		}
		return false
	}
	tip := state.Tip{RemoteURL: c.url, Branch: c.Branch, Commit: c.Commit, VerifiedAtMS: uint64(v.now().UnixMilli())}
	if err := v.store.SetTip(c.commonDir, tip); err != nil {
		v.log.Warn("cannot store a verified tip", "error", err)
	}
	return true
}

func (v *Verifier) failedLately(c check) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	now := v.now()
	maps.DeleteFunc(v.failed, func(_ check, at time.Time) bool { return now.Sub(at).Abs() >= FailureLife })
	_, failed := v.failed[c]
	return failed
}

func (v *Verifier) fail(c check) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if len(v.failed) >= maxFailures {
		delete(v.failed, slices.MinFunc(slices.Collect(maps.Keys(v.failed)), func(a, b check) int { return v.failed[a].Compare(v.failed[b]) }))
	}
	v.failed[c] = v.now()
}

// ask puts the question with the user's own credentials, and never prompts. Its
// error leaves out git's words, which may quote them.
func ask(ctx context.Context, repo *git.Repo, want Candidate) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	cmd := git.Command(ctx, repo.Top, "-c", "credential.interactive=false", "ls-remote", "--symref", "origin", "HEAD")
	cmd.Env = append(cmd.Env, "GIT_ALLOW_PROTOCOL=file:git:http:https:ssh", "GIT_ASKPASS=", "SSH_ASKPASS_REQUIRE=never", "GCM_INTERACTIVE=never")
	openssh.Isolate(cmd) // With no terminal, ssh cannot ask for a passphrase.
	out, err := child.Output(cmd)
	switch lines := strings.Split(string(out), "\n"); {
	case ctx.Err() != nil:
		return fmt.Errorf("the origin did not answer in %v", checkTimeout)
	case err != nil:
		return fmt.Errorf("`git ls-remote origin` failed: %w", err)
	case !slices.Contains(lines, "ref: "+want.Branch+"\tHEAD"):
		return errors.New("the origin's HEAD is another branch; `git remote set-head origin --auto` follows it")
	case !slices.Contains(lines, want.Commit+"\tHEAD"):
		return errors.New("the origin's HEAD is at another commit; `git fetch` catches up")
	}
	return nil
}

// withoutCredentials cuts the user and password, either of which may be a token,
// out of an HTTP URL.
func withoutCredentials(remote string) string {
	parsed, err := url.Parse(remote)
	switch {
	case err == nil && strings.HasPrefix(parsed.Scheme, "http"):
		parsed.User = nil
		return parsed.String()
	case err != nil && strings.HasPrefix(remote, "http"):
		return remote[strings.LastIndex(remote, "@")+1:]
	}
	return remote
}
