package kept

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	// frameSize is how much of a file goes in one frame.
	frameSize = 256 << 10
	// aheadSize bounds the bytes that are sent before the client has said which files it lacks.
	aheadSize = 128 << 10
)

// Serve answers a wire.Fetch from what Save left in jobDir. expected says that it left something.
func Serve(conn *wire.Conn, jobDir string, returnedOnly, expected bool) error {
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
		return damaged(err)
	}
	data, err := os.Open(filepath.Join(jobDir, dataFile))
	if err != nil {
		return err
	}
	defer data.Close()
	offsets := make([]int64, len(list.Files)+1)
	list.Ahead = map[int][]byte{}
	room := int64(aheadSize)
	for i, f := range list.Files {
		if offsets[i+1] = offsets[i]; f.Lost != "" {
			continue
		}
		size := f.Change.Size
		offsets[i+1] += size
		if size <= room && (f.Returned || !returnedOnly) {
			list.Ahead[i], room = make([]byte, size), room-size
			if _, err := data.ReadAt(list.Ahead[i], offsets[i]); err != nil {
				return damaged(err)
			}
		}
	}
	if err := conn.Send(list); err != nil {
		return err
	}
	pick, err := wire.Expect[wire.Pick](conn)
	if err != nil {
		return err
	}

	buffer := make([]byte, frameSize)
	for _, i := range pick.Files {
		if i < 0 || i >= len(list.Files) {
			return fmt.Errorf("file %d was asked for, of %d", i, len(list.Files))
		}
		for at := offsets[i]; at < offsets[i+1]; at += frameSize {
			part := buffer[:min(frameSize, offsets[i+1]-at)]
			if _, err := data.ReadAt(part, at); err != nil {
				return damaged(err)
			}
			if err := conn.WriteData(wire.KindData, nil, part); err != nil {
				return err
			}
		}
	}
	return conn.Flush()
}

func damaged(cause error) error {
	return fmt.Errorf("the job's files are damaged (%w); run the job again", cause)
}

// Discard deletes what Save left in jobDir, if anything.
func Discard(jobDir string) error {
	return errors.Join(os.RemoveAll(filepath.Join(jobDir, listFile)), os.RemoveAll(filepath.Join(jobDir, dataFile)))
}
