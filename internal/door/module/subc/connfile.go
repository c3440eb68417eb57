package subc

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

const (
	connectionFileSchema = 1
	maxConnectionFile    = 1 << 20
	minKeySize           = 32
	// DaemonIDSize is the length of a daemon's identity.
	DaemonIDSize = 16
)

// ConnectionFile tells a peer where the daemon listens and which key it holds.
type ConnectionFile struct {
	Schema        int        `json:"schema"`
	WireVersion   *int       `json:"wire_version,omitempty"`
	Endpoints     []Endpoint `json:"endpoints"`
	Key           Bytes      `json:"key"`
	DaemonID      Bytes      `json:"daemon_id"`
	PID           uint32     `json:"pid"`
	DaemonVersion string     `json:"daemon_ver"`
}

// Endpoint is a TCP address.
type Endpoint struct {
	Host string `json:"host"`
	Port uint16 `json:"port"`
}

// ReadConnectionFile reads the file at path, which must be private to this user.
func ReadConnectionFile(path string) (*ConnectionFile, error) {
	data, err := readPrivate(path)
	if err != nil {
		return nil, fmt.Errorf("connection file: %w", err)
	}
	file, err := parseConnectionFile(data)
	if err != nil {
		return nil, fmt.Errorf("connection file %s: %w", path, err)
	}
	return file, nil
}

func readPrivate(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if err := checkPrivate(info); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return io.ReadAll(io.LimitReader(f, maxConnectionFile))
}

func parseConnectionFile(data []byte) (*ConnectionFile, error) {
	var file ConnectionFile
	if err := json.Unmarshal(data, &file); err != nil {
		return nil, err
	}
	switch {
	case file.Schema != connectionFileSchema:
		return nil, fmt.Errorf("schema %d, but this build reads %d", file.Schema, connectionFileSchema)
	case file.WireVersion != nil && *file.WireVersion != Version:
		return nil, fmt.Errorf("wire version %d, but this build speaks %d", *file.WireVersion, Version)
	case len(file.Endpoints) == 0:
		return nil, errors.New("it lists no endpoint")
	case len(file.Key) < minKeySize:
		return nil, fmt.Errorf("the key is shorter than %d bytes", minKeySize)
	case len(file.DaemonID) != DaemonIDSize:
		return nil, fmt.Errorf("daemon_id is not %d bytes", DaemonIDSize)
	}
	return &file, nil
}

// ConnectionFilePaths returns the places where a consumer looks for the
// connection file, in order.
func ConnectionFilePaths() []string {
	if path := os.Getenv("SUBC_CONNECTION_FILE"); path != "" {
		return []string{path}
	}
	const name = "subc-connection.json"
	var paths []string
	if dir := os.Getenv("XDG_RUNTIME_DIR"); dir != "" {
		paths = append(paths, filepath.Join(dir, name))
	}
	if home := os.Getenv("HOME"); home != "" {
		paths = append(paths, filepath.Join(home, ".local", "share", "cortexkit", "run", name))
	}
	return append(paths, filepath.Join(os.TempDir(), fmt.Sprintf("subc-%d.connection.json", os.Getuid())))
}

// FindConnectionFile returns the first usable file of ConnectionFilePaths. If
// there is none, the error gives each path's reason.
func FindConnectionFile() (*ConnectionFile, error) {
	var reasons []string
	for _, path := range ConnectionFilePaths() {
		file, err := ReadConnectionFile(path)
		if err == nil {
			return file, nil
		}
		reasons = append(reasons, err.Error())
	}
	return nil, errors.New(strings.Join(reasons, "; "))
}
