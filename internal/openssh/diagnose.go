package openssh

import (
	"slices"
	"strings"
)

// FailureStatus is ssh's exit status when it, and not the remote command, failed.
const FailureStatus = 255

// Cause is the part of a connection that failed.
type Cause uint8

// The causes.
const (
	Network Cause = iota
	Name
	Config
	HostKey
	SignIn
)

// Diagnosis explains a failure of ssh.
type Diagnosis struct {
	Cause  Cause
	Remedy string
	// Permanent says that trying again is of no use until somebody changes something.
	Permanent bool
}

// Diagnose explains what ssh wrote to stderr before it failed to reach host.
func Diagnose(host, stderr string) Diagnosis {
	says := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(stderr, phrase) })
	}
	try := "`ssh " + host + " true`"
	switch {
	case says("has changed and you have requested strict checking", "was revoked and you have requested strict checking"):
		return Diagnosis{HostKey, "If the machine's key was really replaced, remove the old one with `ssh-keygen -R`, then run " + try + ".", true}
	case says("Host key verification failed"):
		return Diagnosis{HostKey, "Run " + try + " once, and accept the host key if its fingerprint is right.", true}
	case says("Permission denied (", "Too many authentication failures"):
		return Diagnosis{SignIn, "motor cannot answer a prompt. Load your key with `ssh-add`, or authorize it with `ssh-copy-id " + host + "`.", true}
	case says("command-line: line 0: Bad configuration option"):
		return Diagnosis{Config, "motor needs OpenSSH 8.7 or later; `ssh -V` shows yours.", true}
	case says("Bad configuration option", "bad configuration options", "Bad owner or permissions", "Can't open user config",
		"Unable to negotiate", "contains invalid characters", "Bad port", "usage: ssh"):
		return Diagnosis{Config, "Correct the destination or your SSH config until " + try + " works.", true}
	case says("Could not resolve hostname"):
		// A resolver that cannot be reached says "Temporary failure" or "Try again".
		unknown := says("not known", "No address associated", "does not resolve")
		return Diagnosis{Name, "Check the name, and your network, or give it a Host entry in ~/.ssh/config.", unknown}
	}
	return Diagnosis{Network, "Check that the machine is up and that " + try + " works.", false}
}
