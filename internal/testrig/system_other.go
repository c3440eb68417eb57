//go:build !linux

package testrig

import (
	"errors"
	"os/exec"
	"time"
)

func runAs(cmd *exec.Cmd, _, _ int) { cmd.Err = errors.ErrUnsupported }

func sleepUntil(when time.Time) { time.Sleep(time.Until(when)) }
