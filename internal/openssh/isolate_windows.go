package openssh

import "os/exec"

// Isolate does nothing: Windows machines are runners, and start no ssh.
func Isolate(*exec.Cmd) {}
