// Package nameless makes files that no exit can leave behind.
package nameless

import (
	"errors"
	"os"
)

// File makes a private file in dir that goes when it is closed, or the process dies. dir is as for os.CreateTemp.
func File(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, "ck-motor-spool-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
