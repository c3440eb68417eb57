package workspace

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"

	"github.com/cortexkit/ck-motor/internal/wire"
)

// This package's own files hold records: a length, a checksum, and that many bytes of CBOR.
const recordHeader = 8

var errTorn = errors.New("torn record")

func appendRecord[T any](out []byte, value T) ([]byte, error) {
	body, err := wire.Marshal(value)
	out = binary.LittleEndian.AppendUint32(out, uint32(len(body)))
	return append(binary.LittleEndian.AppendUint32(out, crc32.ChecksumIEEE(body)), body...), err
}

func parseRecord[T any](data []byte) (value T, rest []byte, err error) {
	if len(data) < recordHeader {
		return value, nil, errTorn
	}
	size, sum, data := binary.LittleEndian.Uint32(data), binary.LittleEndian.Uint32(data[4:]), data[recordHeader:]
	if uint64(size) > uint64(len(data)) || crc32.ChecksumIEEE(data[:size]) != sum {
		return value, nil, errTorn
	}
	err = wire.Unmarshal(data[:size], &value)
	return value, data[size:], err
}

// writeRecord writes in place, because ext4 flushes a file that is truncated or renamed over.
func writeRecord[T any](path string, offset int64, value T) (end int64, err error) {
	data, err := appendRecord(nil, value)
	if err != nil {
		return offset, err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return offset, err
	}
	_, err = f.WriteAt(data, offset)
	if err = errors.Join(err, f.Close()); err != nil {
		return offset, err
	}
	return offset + int64(len(data)), nil
}

func readRecord[T any](path string) (value T, err error) {
	data, err := os.ReadFile(path)
	if err == nil {
		value, _, err = parseRecord[T](data)
	}
	return value, err
}
