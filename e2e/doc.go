// Package e2e tests the built ck-motor as a user meets it, over real git, files and sshd.
// Each test has a world of its own; see docs/testing.md.
package e2e
