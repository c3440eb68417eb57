//go:build !linux

package watch

import (
	"errors"

	"github.com/cortexkit/ck-motor/internal/tree/disk"
)

// kernel cannot be opened on this system, so its methods are never called.
type kernel struct{}

func openKernel() (*kernel, error) { return nil, errors.ErrUnsupported }

func (*kernel) allowance() int                    { return 0 }
func (*kernel) add(disk.Dir) (int32, error)       { return 0, errors.ErrUnsupported }
func (*kernel) remove(int32)                      {}
func (*kernel) read(func(int32, []byte, Op)) bool { return false }
func (*kernel) wait() bool                        { return false }
func (*kernel) interrupt()                        {}
func (*kernel) close()                            {}
