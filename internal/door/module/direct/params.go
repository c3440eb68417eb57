package direct

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/contract"
)

// runParams says in exec-remote/v1 what req says, or refuses it.
func runParams(req client.Request) (contract.RunParams, error) {
	job := req.Job
	params := contract.RunParams{
		WorkspaceKey: req.Workspace, RepositoryRoot: req.RepositoryRoot, Cwd: req.Cwd,
		Command:    job.Command,
		Env:        map[string]string{},
		Siblings:   append([]string{}, req.Siblings...),
		WeightHint: job.VCPUs,
	}
	if params.WorkspaceKey == "" {
		var err error
		if params.WorkspaceKey, params.RepositoryRoot, err = Locate(req.Cwd); err != nil {
			return params, contract.AsRefusal(err, contract.WorkspaceKeyRejected)
		}
	}
	// JSON would put other bytes in the place of these, and so run another command.
	texts := slices.Concat([]string{job.Command, req.Cwd, params.RepositoryRoot}, req.Siblings, job.Env)
	if slices.ContainsFunc(texts, func(text string) bool { return !utf8.ValidString(text) }) {
		return params, &contract.Refusal{Reason: contract.RequestRejected,
			Detail: "the daemon carries only UTF-8, which the command, a path or an --env pair is not; pass --host to go without the daemon"}
	}
	for _, pair := range job.Env {
		name, value, _ := strings.Cut(pair, "=")
		params.Env[name] = value
	}
	if job.Timeout > 0 {
		params.Timeout = new(uint64((job.Timeout-1)/time.Second) + 1)
	}
	if job.Network != "" {
		params.Network = &job.Network
	}
	if job.Platform != "" {
		params.Platform = &job.Platform
	}
	return params, nil
}

// Locate finds the checkout around dir and its repository's main checkout
// without the cost of starting git. The module checks both with git.
func Locate(dir string) (workspace, repositoryRoot string, err error) {
	for workspace = dir; ; workspace = filepath.Dir(workspace) {
		dotGit := filepath.Join(workspace, ".git")
		if info, err := os.Stat(dotGit); err == nil && !info.IsDir() {
			return workspace, mainCheckout(workspace), nil
		}
		if _, err := os.Lstat(filepath.Join(dotGit, "HEAD")); err == nil {
			return workspace, workspace, nil
		}
		if workspace == filepath.Dir(workspace) {
			return "", "", fmt.Errorf("%s is not in a git checkout", dir)
		}
	}
}

// mainCheckout follows a linked worktree to its main checkout. A submodule, and
// a worktree of a bare repository, stand for themselves.
func mainCheckout(workspace string) string {
	gitDir := pointer(workspace, ".git", "gitdir: ")
	if gitDir == "" {
		return workspace
	}
	common := pointer(gitDir, "commondir", "")
	if filepath.Base(common) != ".git" {
		return workspace
	}
	if _, err := os.Lstat(filepath.Join(common, "index")); err != nil {
		return workspace
	}
	return filepath.Dir(common)
}

// pointer returns the canonical path that a file of git's in dir holds, or "".
func pointer(dir, name, prefix string) string {
	text, err := os.ReadFile(filepath.Join(dir, name))
	path, ok := strings.CutPrefix(strings.TrimRight(string(text), "\r\n"), prefix)
	if err != nil || !ok {
		return ""
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	path, _ = filepath.EvalSymlinks(path)
	return path
}
