package cli

import (
	"bytes"
	"errors"
	"io"
	"os"
)

// createSecretFile makes a new private file, and never follows a link. No path gives no file.
func createSecretFile(path string) (*os.File, error) {
	if path == "" {
		return nil, nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, os.ErrExist) {
		return nil, endf(exitUsage, "cannot create secret file: %v; name a new one, as it may hold another job's secret", err)
	}
	if err != nil {
		return nil, endf(exitUsage, "cannot create secret file: %v", err)
	}
	return file, nil
}

func saveSecret(file *os.File, secret string) error {
	if _, err := file.WriteString(secret + "\n"); err != nil {
		return err
	}
	return file.Sync()
}

// readSecretFile gives the empty secret for a file that cannot be read, so that it is refused like any wrong one.
func readSecretFile(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	return readSecret(file)
}

// readSecret reads the first line and nothing after it, which may be meant for the next command of a script.
func readSecret(from io.Reader) string {
	const longest = 67
	var line []byte
	for one := make([]byte, 1); len(line) < longest; line = append(line, one[0]) {
		if _, err := io.ReadFull(from, one); err != nil || one[0] == '\n' {
			break
		}
	}
	return string(bytes.TrimSuffix(line, []byte("\r")))
}
