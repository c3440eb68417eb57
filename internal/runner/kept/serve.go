package kept

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cortexkit/ck-motor/internal/wire"
)

// frameSize is how much of a file goes in one frame.
const frameSize = 256 << 10

// Serve answers a wire.Fetch from what Save left in jobDir. expected says that it left something.
func Serve(conn *wire.Conn, jobDir string, expected bool) error {
	var list wire.Kept
	encoded, err := os.ReadFile(filepath.Join(jobDir, listFile))
	switch {
	case errors.Is(err, fs.ErrNotExist) && !expected:
		return conn.Send(list)
	case errors.Is(err, fs.ErrNotExist):
		return errors.New("the runner gave up the job's files to free disk space; run the job again")
	case err == nil:
		err = wire.Unmarshal(encoded, &list)
	}
	if err != nil {
		return fmt.Errorf("the job's files are damaged (%w); run the job again", err)
	}
	data, err := os.Open(filepath.Join(jobDir, dataFile))
	if err != nil {
		return err
	}
	defer data.Close()
	if err := conn.Send(list); err != nil {
		return err
	}
	pick, err := wire.Expect[wire.Pick](conn)
	if err != nil {
		return err
	}

	offsets := make([]int64, len(list.Files)+1)
	for i, f := range list.Files {
		if offsets[i+1] = offsets[i]; f.Lost == "" {
			offsets[i+1] += f.Change.Size
		}
	}
	buffer := make([]byte, frameSize)
	for _, i := range pick.Files {
		if i < 0 || i >= len(list.Files) {
			return fmt.Errorf("file %d was asked for, of %d", i, len(list.Files))
		}
		for at := offsets[i]; at < offsets[i+1]; at += frameSize {
			part := buffer[:min(frameSize, offsets[i+1]-at)]
			if _, err := data.ReadAt(part, at); err != nil {
				return fmt.Errorf("the job's files are damaged (%w); run the job again", err)
			}
			if err := conn.WriteData(wire.KindData, nil, part); err != nil {
				return err
			}
		}
	}
	return conn.Flush()
}

// Discard deletes what Save left in jobDir, if anything.
func Discard(jobDir string) error {
	return errors.Join(os.RemoveAll(filepath.Join(jobDir, listFile)), os.RemoveAll(filepath.Join(jobDir, dataFile)))
}
