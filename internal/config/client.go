package config

import (
	"path/filepath"
	"strings"
)

// MainInstance is the default runner instance, on which the test controls are refused.
const MainInstance = "main"

// Client is the config of the module and of the service. Paths in it are absolute.
type Client struct {
	// RunnerInstance serves Linux jobs.
	RunnerInstance string `json:"runner_instance"`
	// WindowsRunnerInstance and WindowsRunnerStateRoot are both set or both empty.
	WindowsRunnerInstance  string `json:"windows_runner_instance"`
	WindowsRunnerStateRoot string `json:"windows_runner_state_root"`
	// WorktreeRoots hold the linked worktrees that count as task workspaces.
	WorktreeRoots   []string `json:"worktree_roots"`
	QueueWaitLimitS uint64   `json:"queue_wait_limit_s"`
	// DirectExecMaxTimeoutSecs caps the timeout of a run from the command line or MCP.
	DirectExecMaxTimeoutSecs uint64 `json:"direct_exec_max_timeout_secs"`

	// These govern the module only.
	NetworkRouting      bool     `json:"network_routing"`
	AdmitDirectExec     bool     `json:"admit_direct_exec"`
	AdvertiseExtensions bool     `json:"advertise_extensions"`
	ForwardEnv          []string `json:"forward_env"`

	// Test controls, never set when RunnerInstance is MainInstance.
	SSHConfigOverride      string `json:"ssh_config_override"`
	InjectTreeHashMismatch bool   `json:"inject_tree_hash_mismatch"`
	InjectSnapshotFailure  bool   `json:"inject_snapshot_failure"`

	// Host is where the service sends a run that names none.
	Host string `json:"host"`
	// WatchFiles false makes every snapshot a stat scan.
	WatchFiles bool `json:"watch_files"`
	// HistoryBudget bounds the older trees and blobs sent to a runner.
	HistoryBudget Size `json:"history_budget"`
	// MaxUntracked bounds the untracked files of one snapshot.
	MaxUntracked Size `json:"max_untracked"`
	// Repositories holds standing grants by canonical path. Look one up with Grants.
	Repositories map[string]Repository `json:"repositories"`

	// Pools holds the Nomad clusters that a host "pool:NAME" may name. RunnerPool names the module's.
	Pools      map[string]Pool `json:"pools"`
	RunnerPool string          `json:"runner_pool"`
}

// Repository is what the user grants to every run from one repository.
type Repository struct {
	// Include names ignored files to send.
	Include []string `json:"include"`
	// Net gives jobs outbound network.
	Net bool `json:"net"`
	// Siblings are sent along, wherever they are. Absolute once loaded.
	Siblings []string `json:"siblings"`
}

// DefaultClient is the config of an empty file.
func DefaultClient() *Client {
	return &Client{
		RunnerInstance:           MainInstance,
		WorktreeRoots:            []string{filepath.Join(DataHome(), "cortexkit", "alfonso", "worktrees")},
		QueueWaitLimitS:          300,
		DirectExecMaxTimeoutSecs: 7200,
		WatchFiles:               true,
		HistoryBudget:            256 * MiB,
		MaxUntracked:             2 * GiB,
	}
}

// LoadClient reads the file at path. A missing file, or the empty path, gives the defaults.
func LoadClient(path string) (*Client, error) {
	doc, err := readDocument(path)
	if err != nil {
		return nil, err
	}
	c := DefaultClient()
	if err := doc.decode(c); err != nil {
		return nil, err
	}
	for _, check := range []func(*document) error{c.checkInstances, c.checkTestControls, c.checkHost, c.checkPools, c.resolvePaths} {
		if err := check(doc); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// Grants returns the entry for a checkout's canonical root, else the one for its main checkout.
func (c *Client) Grants(checkout, repositoryRoot string) Repository {
	if grants, ok := c.Repositories[checkout]; ok {
		return grants
	}
	return c.Repositories[repositoryRoot]
}

const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

func onlyOf(text, allowed string) bool { return text != "" && strings.Trim(text, allowed) == "" }

// ValidInstance reports whether name may name a runner instance.
func ValidInstance(name string) bool { return onlyOf(name, alphanumeric+"-_") }

func (c *Client) checkInstances(doc *document) error {
	const nameRule = `must be made of ASCII letters, digits, "-" and "_"`
	instance, root := c.WindowsRunnerInstance, c.WindowsRunnerStateRoot
	switch {
	case !ValidInstance(c.RunnerInstance):
		return doc.invalid("runner_instance", nameRule)
	case !doc.sets("windows_runner_instance") && !doc.sets("windows_runner_state_root"):
		return nil
	case !doc.sets("windows_runner_instance"):
		return doc.invalid("windows_runner_state_root", "needs windows_runner_instance too; set both or neither")
	case !doc.sets("windows_runner_state_root"):
		return doc.invalid("windows_runner_instance", "needs windows_runner_state_root too; set both or neither")
	case !ValidInstance(instance):
		return doc.invalid("windows_runner_instance", nameRule)
	case instance == c.RunnerInstance:
		return doc.invalid("windows_runner_instance", "must differ from runner_instance")
	case !strings.HasPrefix(root, "/") || !onlyOf(root, alphanumeric+"/._-"):
		return doc.invalid("windows_runner_state_root", `must be an absolute path made of ASCII letters, digits and "/._-"`)
	}
	return nil
}

// checkTestControls refuses a control for being present, even as false or null.
func (c *Client) checkTestControls(doc *document) error {
	if c.RunnerInstance != MainInstance {
		return nil
	}
	for _, key := range []string{"ssh_config_override", "inject_tree_hash_mismatch", "inject_snapshot_failure"} {
		if _, present := doc.member(key); present {
			return doc.invalid(key, "is a test control, refused while runner_instance is %q; remove it or name another instance", MainInstance)
		}
	}
	return nil
}

func (c *Client) checkHost(doc *document) error {
	if c.Host == "" {
		return nil
	}
	if err := CheckHost(c.Host); err != nil {
		return doc.invalid("host", "%v", err)
	}
	return nil
}

func (c *Client) resolvePaths(doc *document) error {
	if err := doc.absoluteAll("worktree_roots", c.WorktreeRoots); err != nil {
		return err
	}
	if c.SSHConfigOverride != "" {
		c.SSHConfigOverride = resolve(filepath.Dir(doc.path), c.SSHConfigOverride)
	}
	written := c.Repositories
	c.Repositories = make(map[string]Repository, len(written))
	for path, grants := range written {
		root, ok := absolute(path)
		if !ok {
			return doc.invalid("repositories", "names %q; use the checkout's absolute path, or one that starts with ~/", path)
		}
		if canonical, err := filepath.EvalSymlinks(root); err == nil {
			root = canonical
		}
		if _, twice := c.Repositories[root]; twice {
			return doc.invalid("repositories", "names %s twice; keep one entry", root)
		}
		if err := CheckGlobs(grants.Include); err != nil {
			return doc.invalid("repositories", "has a bad include for %s: %v", path, err)
		}
		for i, sibling := range grants.Siblings {
			grants.Siblings[i] = resolve(root, sibling)
		}
		c.Repositories[root] = grants
	}
	return nil
}

// resolve takes a relative path from base.
func resolve(base, path string) string {
	if abs, ok := absolute(path); ok {
		return abs
	}
	return filepath.Join(base, path)
}
