package joblog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cortexkit/ck-motor/internal/fault"
)

// The status file is one record: the number after the last chunk's, then the caller's bytes.
// Its space is taken before the job starts and it is written in place, so a disk that has filled since cannot refuse it.
const (
	statusName = "status"
	statusSize = 4096
	seqSize    = 8
)

// ErrUnsealed says that a log has no status: its job is running, or its writer died.
var ErrUnsealed = errors.New("the job has left no status")

// reserveStatus fails if dir has had a log before.
func reserveStatus(dir string) (*os.File, error) {
	if err := fault.At("job-status:reserve"); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(filepath.Join(dir, statusName), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if _, err := f.Write(make([]byte, statusSize)); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func writeStatus(f *os.File, next uint64, status []byte) error {
	r := record(append(binary.BigEndian.AppendUint64(make([]byte, headerSize), next), status...))
	if len(r) > statusSize {
		return fmt.Errorf("a status of %d bytes is too long", len(status))
	}
	r.stamp(false)
	if err := fault.At("job-status:before"); err != nil {
		return err
	}
	if _, err := f.WriteAt(r, 0); err != nil {
		return err
	}
	return fault.At("job-status:after")
}

// Status returns what the log in dir was sealed with, or ErrUnsealed.
func Status(dir string) ([]byte, error) {
	_, status, err := readStatus(dir)
	return status, err
}

func readStatus(dir string) (next uint64, status []byte, err error) {
	data, err := os.ReadFile(filepath.Join(dir, statusName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, nil, err
	}
	r := record(data)
	if len(r) < headerSize || r.size() < headerSize+seqSize || r.size() > len(r) || !r[:r.size()].intact() {
		return 0, nil, ErrUnsealed
	}
	return binary.BigEndian.Uint64(r[headerSize:]), r[headerSize+seqSize : r.size()], nil
}
